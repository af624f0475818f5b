package pipeline

import (
	"image"
	"image/color"
	"image/draw"
	"slices"

	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/mask"
)

// inpainting is what a job's mask comes to.
type inpainting struct {
	cells []float32 // 1 for each latent cell that is painted, and 0 for each that is kept
	// overlay goes over the decoded image, because the VAE does not give pixels back exactly. It is the input image at
	// the output's size, and transparent in the painted cells.
	overlay *image.RGBA
}

var maskReadings = map[mask.Kind]string{
	mask.Strokes:      "the mask is strokes on a clear layer, so the strokes are painted",
	mask.Hole:         "the mask is an image with a hole, so what is transparent is painted",
	mask.WhiteAndHole: "the mask is black with white and transparent areas, so both are painted",
}

func (j *job) newInpainting() inpainting {
	r := j.last()
	size, shape := image.Pt(r.size.Width, r.size.Height), r.streams[videoStream].Grid
	grid := mask.Grid{Image: size, Content: size, Cell: size.X / shape[2], Cells: image.Pt(shape[2], shape[1])}
	if j.framing != (framing{}) {
		grid.Image, grid.Content = j.framing.output, j.framing.content
	}
	maskImage, _ := input.Unwrap(j.Mask)
	selection := mask.Read(maskImage)
	if reading := maskReadings[selection.Kind]; reading != "" {
		j.noticef("%s", reading)
	}
	cells := selection.Cells(grid)
	if !slices.Contains(cells, 1) {
		j.noticef("the mask selects nothing, so the image stays as it is; make it white where to paint")
	}

	source, _ := input.Unwrap(j.Image)
	overlay := opaqueAt(source, grid.Image)
	for y := range grid.Image.Y {
		for x := range grid.Image.X {
			if cells[grid.CellAt(x, y)] == 1 {
				overlay.SetRGBA(x, y, color.RGBA{})
			}
		}
	}
	return inpainting{cells, overlay}
}

// opaqueAt copies an image over white, scaled to cover a size if it has another.
func opaqueAt(m image.Image, size image.Point) *image.RGBA {
	result := image.NewRGBA(image.Rectangle{Max: size})
	draw.Draw(result, result.Rect, image.White, image.Point{}, draw.Src)
	if m.Bounds().Size() == size {
		draw.Draw(result, result.Rect, m, m.Bounds().Min, draw.Over)
	} else {
		paint([]*image.RGBA{result}, 0, media.CoverSmooth(m, size.X, size.Y))
	}
	return result
}
