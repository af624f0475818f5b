package mask

import (
	"image"
	"image/color"
	"image/draw"
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/media"
)

var (
	black, white = color.NRGBA{A: 255}, color.NRGBA{255, 255, 255, 255}
	square       = image.Rect(16, 16, 32, 32)
	grid64       = Grid{Image: image.Pt(64, 64), Content: image.Pt(64, 64), Cell: 8, Cells: image.Pt(8, 8)}
)

func filled(m *image.NRGBA, area image.Rectangle, c color.Color) *image.NRGBA {
	draw.Draw(m, area, image.NewUniform(c), image.Point{}, draw.Src)
	return m
}

func sheet(c color.Color) *image.NRGBA {
	m := image.NewNRGBA(image.Rect(0, 0, 64, 64))
	return filled(m, m.Rect, c)
}

func photo() *image.NRGBA {
	m := sheet(white)
	for i := range 64 * 40 {
		m.SetNRGBA(i%64, i/64, color.NRGBA{uint8(4 * i), uint8(i / 10), 200, 255})
	}
	return m
}

// checkCells wants the cells whose corner is in one of the areas.
func checkCells(t *testing.T, name string, cells []float32, areas ...image.Rectangle) {
	t.Helper()
	for i, got := range cells {
		want := false
		for _, area := range areas {
			want = want || image.Pt(i%8*8, i/8*8).In(area)
		}
		if (got == 1) != want {
			t.Errorf("%s: cell %d is %v", name, i, got)
			return
		}
	}
}

func TestEachKindOfMaskSelectsWhatWasMarked(t *testing.T) {
	top, corner := image.Rect(0, 0, 64, 40), image.Rect(48, 48, 64, 64)
	for name, c := range map[string]struct {
		mask image.Image
		want []image.Rectangle
	}{
		"white on black":             {filled(sheet(black), square, white), []image.Rectangle{square}},
		"nearly opaque":              {filled(sheet(color.NRGBA{A: 250}), square, white), []image.Rectangle{square}},
		"dark gray":                  {sheet(color.Gray{Y: 127}), nil},
		"white strokes":              {filled(sheet(color.Transparent), square, white), []image.Rectangle{square}},
		"strokes over most":          {filled(sheet(color.Transparent), top, white), []image.Rectangle{top}},
		"strokes on clear white":     {filled(sheet(color.NRGBA{255, 255, 255, 0}), square, white), []image.Rectangle{square}},
		"translucent strokes":        {filled(sheet(color.Transparent), square, color.NRGBA{255, 255, 255, 90}), []image.Rectangle{square}},
		"red strokes":                {filled(sheet(color.Transparent), square, color.NRGBA{R: 255, A: 255}), []image.Rectangle{square}},
		"strokes with a correction":  {filled(filled(sheet(color.Transparent), top, white), image.Rect(0, 32, 64, 40), black), []image.Rectangle{image.Rect(0, 0, 64, 32)}},
		"a hole in a photo":          {filled(photo(), square, color.Transparent), []image.Rectangle{square}},
		"half of a photo erased":     {filled(photo(), image.Rect(32, 0, 64, 64), color.Transparent), []image.Rectangle{image.Rect(32, 0, 64, 64)}},
		"a hole in black":            {filled(sheet(black), top, color.Transparent), []image.Rectangle{top}},
		"a hole in white":            {filled(sheet(white), square, color.Transparent), []image.Rectangle{square}},
		"a corner erased from white": {filled(sheet(white), corner, color.Transparent), []image.Rectangle{corner}},
		"half of a color erased":     {filled(sheet(color.NRGBA{200, 90, 40, 255}), top, color.Transparent), []image.Rectangle{top}},
		"white and a hole in black":  {filled(filled(sheet(black), square, white), corner, color.Transparent), []image.Rectangle{square, corner}},
		"all clear":                  {sheet(color.Transparent), []image.Rectangle{image.Rect(0, 0, 64, 64)}},
	} {
		checkCells(t, name, Read(c.mask).Cells(grid64), c.want...)
	}
}

func TestOnePixelSelectsItsCellAtAnyScale(t *testing.T) {
	for _, side := range []int{64, 128, 1024} {
		m := image.NewGray(image.Rect(-5, 7, side-5, side+7))
		m.SetGray(side/2-1-5, side/4+7, color.Gray{Y: 255}) // the last column and first row of a cell
		checkCells(t, "one pixel", Read(m).Cells(grid64), image.Rect(24, 16, 32, 24))
	}
}

// The mask must be placed as media.CoverSmooth places the image.
func TestCellsHoldEveryPixelThatTheScaledMaskCovers(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	side := func() int { return 9 + random.IntN(120) }
	for range 100 {
		m := image.NewGray(image.Rect(0, 0, side(), side()))
		at := image.Pt(random.IntN(m.Rect.Dx()), random.IntN(m.Rect.Dy()))
		draw.Draw(m, image.Rectangle{at, at.Add(image.Pt(3, 3))}, image.White, image.Point{}, draw.Src)
		g := Grid{Image: image.Pt(side(), side()), Content: image.Pt(side(), side()), Cell: 8}
		g.Cells = g.Content.Add(image.Pt(15, 15)).Div(16).Mul(2)
		cells, scaled := Read(m).Cells(g), media.CoverSmooth(m, g.Image.X, g.Image.Y)
		for i := range g.Image.X * g.Image.Y {
			if scaled[3*i] > 0.8 && cells[g.CellAt(i%g.Image.X, i/g.Image.X)] != 1 {
				t.Fatalf("a mask of %v, white at %v, misses pixel %d of %+v", m.Rect, at, i, g)
			}
		}
	}
}
