package frames

import (
	"image"
	"image/draw"
	"slices"

	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/mask"
)

// Inpainting is what a mask comes to.
type Inpainting struct {
	Cells []float32 // 1 for each latent cell that is painted, and 0 for each that is kept
	// Overlay goes over the decoded image, because the VAE does not give pixels back exactly. It is the init image at
	// the output's size, and transparent in the painted cells.
	Overlay *image.RGBA
	Notices []string // say how the mask was read

	columns int // of Cells
}

var maskReadings = map[mask.Kind]string{
	mask.Strokes:      "the mask is strokes on a clear layer, so the strokes are painted",
	mask.Hole:         "the mask is an image with a hole, so what is transparent is painted",
	mask.WhiteAndHole: "the mask is black with white and transparent areas, so both are painted",
}

// Inpaint lays a mask over the latent cells of a model that works at that size. With alpha, the overlay keeps the
// source's transparency, and is otherwise laid over white.
func (f Framing) Inpaint(source, maskImage image.Image, size, cells image.Point, alpha bool) Inpainting {
	grid, selection := f.Grid(size, cells), mask.Read(maskImage)
	result := Inpainting{Cells: selection.Cells(grid), columns: cells.X}
	if alpha {
		result.Overlay = withAlpha(source, grid.Image)
	} else {
		result.Overlay = Opaque(source, grid.Image)
	}
	if reading := maskReadings[selection.Kind]; reading != "" {
		result.Notices = append(result.Notices, reading)
	}
	if !slices.Contains(result.Cells, 1) {
		result.Notices = append(result.Notices, "the mask selects nothing, so the image stays as it is; make it white where to paint")
	}
	ClearCells(result.Overlay, grid, result.Cells)
	return result
}

// withAlpha is Opaque without the white.
func withAlpha(m image.Image, size image.Point) *image.RGBA {
	if m.Bounds().Size() != size {
		scaled := NewChunk([]int{1, size.Y, size.X, 4}, false)
		scaled.Paint(0, media.Resize(m, size.X, size.Y, media.Resizing{Alpha: true}))
		m = scaled.withAlpha
	}
	result := image.NewRGBA(image.Rectangle{Max: size})
	draw.Draw(result, result.Rect, m, m.Bounds().Min, draw.Src)
	return result
}

// CellPixels is the mask as an image [rows, columns, 3] with one pixel for each cell.
func (in Inpainting) CellPixels() (pixels []float32) {
	for _, painted := range in.Cells {
		pixels = append(pixels, painted, painted, painted)
	}
	return pixels
}

// GrayOut makes the painted cells mid-gray in pixels [height, width, 3] of the size that the model works at.
func (in Inpainting) GrayOut(pixels []float32, size image.Point) {
	side := size.X / in.columns
	for i := range pixels {
		x, y := i/3%size.X, i/3/size.X
		if in.Cells[y/side*in.columns+x/side] == 1 {
			pixels[i] = 0.5
		}
	}
}
