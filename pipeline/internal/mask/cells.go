package mask

import (
	"image"
	"math"
)

// Grid says where the latent's cells lie in an image.
type Grid struct {
	Image   image.Point // the image's size. The mask is scaled to cover it, and its center is kept, as in media.Cover
	Content image.Point // the size to which the image is scaled for the model; the rest of the cells are padding
	Cell    int         // the side of a cell, in pixels of Content
	Cells   image.Point // columns and rows
}

// CellAt is the index of the cell that holds the center of one of the image's pixels.
func (g Grid) CellAt(x, y int) int {
	column := (2*x + 1) * g.Content.X / (2 * g.Image.X * g.Cell)
	row := (2*y + 1) * g.Content.Y / (2 * g.Image.Y * g.Cell)
	return row*g.Cells.X + column
}

// Cells is 1 for each cell that a selected pixel overlaps, however little, and 0 for the others, as [rows, columns].
func (m Mask) Cells(g Grid) []float32 {
	size := m.image.Bounds().Size()
	scale := max(float64(g.Image.X)/float64(size.X), float64(g.Image.Y)/float64(size.Y))
	columns := spans(size.X, scale, g.Image.X, g.Content.X, g.Cell, g.Cells.X)
	rows := spans(size.Y, scale, g.Image.Y, g.Content.Y, g.Cell, g.Cells.Y)
	cells := make([]float32, g.Cells.X*g.Cells.Y)
	for at, c := range pixels(m.image) {
		if !m.selects(c) {
			continue
		}
		for row := rows[at.Y].first; row < rows[at.Y].end; row++ {
			for column := columns[at.X].first; column < columns[at.X].end; column++ {
				cells[row*g.Cells.X+column] = 1
			}
		}
	}
	return cells
}

type span struct{ first, end int }

// spans gives the cells that each of the mask's pixels overlaps along one axis. Positions are whole numbers of
// 1/maskSide image pixels, so that no rounding lets a pixel reach into the next cell.
func spans(maskSide int, scale float64, imageSide, contentSide, cell, cells int) []span {
	scaled := int(math.Ceil(float64(maskSide) * scale))
	cropped := (scaled - imageSide) / 2 * maskSide
	length := imageSide * maskSide
	all := make([]span, maskSide)
	for i := range all {
		from, to := max(i*scaled-cropped, 0), min((i+1)*scaled-cropped, length)
		if from >= to {
			continue
		}
		all[i] = span{from * contentSide / (length * cell), (to*contentSide-1)/(length*cell) + 1}
		if to == length { // the padding repeats the edge
			all[i].end = cells
		}
	}
	return all
}
