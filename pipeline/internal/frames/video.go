package frames

import (
	"image"
	"image/color"
	"image/draw"
	"iter"
	"runtime"
	"slices"
	"sync"

	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/mask"
)

// Frames gives a video's frames in turn, and ends after an error.
type Frames = iter.Seq2[image.Image, error]

// Gather has prepare turn frames into values, several at once, and joins those. With a step above 1 it takes the first
// two frames, and then one in so many. count is how many that makes, and perFrame the number of values of each.
func Gather(source Frames, step, count, perFrame int, prepare func(image.Image) []float32) ([]float32, error) {
	const most = 16 // frames in memory, which may be large
	values := make([]float32, count*perFrame)
	turns := make(chan struct{}, min(runtime.GOMAXPROCS(0), most))
	var workers sync.WaitGroup
	defer workers.Wait()
	rest, number := values, -1
	for frame, err := range source {
		if err != nil {
			return nil, err
		}
		if number++; number > 0 && (number-1)%step != 0 {
			continue
		}
		place := rest[:perFrame]
		rest = rest[perFrame:]
		turns <- struct{}{}
		workers.Go(func() {
			copy(place, prepare(frame))
			<-turns
		})
	}
	return values, nil
}

// Spanned is the number of a source's frames that Gather reads to take count of them.
func Spanned(step, count int) int { return min(count, 2) + max(count-2, 0)*step }

// Grid says where the cells of a model that works at that size lie in a result's frames.
func (f Framing) Grid(size, cells image.Point) mask.Grid {
	grid := mask.Grid{Image: size, Content: size, Cell: size.X / cells.X, Cells: cells}
	if !f.IsZero() {
		grid.Image, grid.Content = f.Output, f.Content
	}
	return grid
}

// MaskCells is 1 for each cell of each latent frame that the mask selects in any of its frames. latentFrame says which
// one holds a frame, and there are count of them. A mask that ends early stays as it is in the rest.
func MaskCells(masks Frames, grid mask.Grid, count int, latentFrame func(int) int) (cells []float32, notices []string, err error) {
	perFrame := grid.Cells.X * grid.Cells.Y
	// In a video with a hole, a frame that has none selects nothing. That is known only once a hole is seen.
	opaque, cells := make([]float32, count*perFrame), make([]float32, count*perFrame)
	var last []float32
	frame, hasHole := 0, false
	for m, err := range masks {
		if err != nil {
			return nil, nil, err
		}
		selection, into := mask.Read(m), cells
		if selection.Kind == mask.White {
			into = opaque
		}
		last = make([]float32, perFrame)
		if !selection.IsClear() {
			last = selection.Cells(grid)
			hasHole = hasHole || selection.Kind == mask.Hole
			if reading := maskReadings[selection.Kind]; reading != "" && !slices.Contains(notices, reading) {
				notices = append(notices, reading)
			}
		}
		union(into[latentFrame(frame)*perFrame:], last)
		frame++
	}
	if !hasHole {
		union(cells, opaque)
	}
	for i := latentFrame(frame); i < count; i++ {
		union(cells[i*perFrame:], last)
	}
	return cells, notices, nil
}

func union(into, cells []float32) {
	for i, cell := range cells {
		into[i] = max(into[i], cell)
	}
}

// Opaque is a source's frame as one of a result of that size: over white, and scaled to cover it if it has another.
func Opaque(m image.Image, size image.Point) *image.RGBA {
	result := image.NewRGBA(image.Rectangle{Max: size})
	if m.Bounds().Size() == size {
		overWhite(result, m)
	} else {
		draw.Draw(result, result.Rect, image.White, image.Point{}, draw.Src) // Paint may leave the alpha as it is
		Paint([]*image.RGBA{result}, 0, media.CoverSmooth(m, size.X, size.Y))
	}
	return result
}

func overWhite(result draw.Image, m image.Image) draw.Image {
	draw.Draw(result, result.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(result, result.Bounds(), m, m.Bounds().Min, draw.Over)
	return result
}

// ClearCells makes an overlay transparent in the cells that are 1.
func ClearCells(overlay draw.Image, grid mask.Grid, cells []float32) {
	for y := range grid.Image.Y {
		for x := range grid.Image.X {
			if cells[grid.CellAt(x, y)] == 1 {
				overlay.Set(x, y, color.Transparent)
			}
		}
	}
}
