package film

import (
	"cmp"
	"context"
	"image"
	"image/color"
	"math"
	"slices"
	"strings"

	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"
	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline/internal/frames"
)

// Sizes of a sheet, in pixels.
const (
	gap           = 8
	narrowestCell = 176 // that has room for a label
	maxImageSide  = 8192
	// A video's limits are those of players' hardware decoders.
	maxVideoWidth, maxVideoHeight = 3840, 2160
)

const maxLabelLines = 4

var background = image.NewUniform(color.Gray{24})

// Cell has the fields of pipeline.SheetCell.
type Cell struct{ Path, Label string }

// Sheet lays the cells out in rows, each under its label. Videos play together, at the highest of their rates.
func Sheet(ctx context.Context, reader media.Reader, cells []Cell, columns int) (*Assembly, error) {
	a := &Assembly{}
	var sources []source
	var largest image.Point
	for _, cell := range cells {
		s, err := open(ctx, reader, Shot{Path: cell.Path, Overlap: new(0)})
		if err != nil {
			return nil, err
		}
		sources = append(sources, s)
		largest = image.Pt(max(largest.X, s.Size.X), max(largest.Y, s.Size.Y))
		a.FPS = max(a.FPS, s.fps)
		a.Inputs = append(a.Inputs, s.Files()...)
	}
	limit := image.Pt(maxImageSide, maxImageSide)
	a.Frames = 1
	for _, s := range sources {
		if s.Frames > 1 {
			a.Frames = max(a.Frames, s.lengthAt(a.FPS))
			limit = image.Pt(maxVideoWidth, maxVideoHeight)
		}
	}
	columns = min(cmp.Or(columns, int(math.Ceil(math.Sqrt(float64(len(cells)))))), len(cells))
	l, err := layOut(cells, columns, largest, limit)
	if err != nil {
		return nil, err
	}
	a.Size = l.page.Rect.Size()

	painters := make([]func(*image.RGBA) error, len(sources))
	for i, s := range sources {
		place := l.place(i, s.Size)
		next := a.pull(s.shown(ctx, a.FPS, a.Frames, func(frame image.Image) image.Image {
			return frames.Stretch(frame, frame.Bounds(), place.Size())
		}))
		painters[i] = func(page *image.RGBA) error {
			frame, err := next()
			if err == nil {
				draw.Draw(page, place, frame, image.Point{}, draw.Over)
			}
			return err
		}
	}
	a.Next = func() (image.Image, error) {
		page := *l.page
		page.Pix = slices.Clone(page.Pix)
		var painting errgroup.Group
		painting.SetLimit(4) // each holds a cell at its own size
		for _, paint := range painters {
			painting.Go(func() error { return paint(&page) })
		}
		return &page, painting.Wait()
	}
	return a, nil
}

// layout is a sheet with its labels and without its cells.
type layout struct {
	page    *image.RGBA
	columns int
	scale   float64     // of every cell, so that their sizes can be compared
	box     image.Point // the room for a cell
	label   int         // the height above each box
}

func layOut(cells []Cell, columns int, largest, limit image.Point) (*layout, error) {
	rows := (len(cells) + columns - 1) / columns
	room := image.Pt(max((limit.X-gap)/columns-gap, 1), max((limit.Y-gap)/rows-gap, 1)) // for a cell and its label
	l := &layout{columns: columns, scale: min(1, float64(room.X)/float64(largest.X), float64(room.Y)/float64(largest.Y))}
	l.box.X = max(l.scaled(largest).X, min(narrowestCell, room.X))

	typeface, err := opentype.Parse(goregular.TTF)
	if err != nil {
		return nil, err
	}
	face, err := opentype.NewFace(typeface, &opentype.FaceOptions{Size: float64(max(l.box.X/28, 13)), DPI: 72, Hinting: font.HintingFull})
	if err != nil {
		return nil, err
	}
	lineHeight := face.Metrics().Height.Ceil()
	labels := make([][]string, len(cells))
	for i, cell := range cells {
		for line := range strings.Lines(cell.Label) {
			labels[i] = append(labels[i], wrap(face, line, l.box.X)...)
		}
		labels[i] = labels[i][:min(len(labels[i]), 2*maxLabelLines)]
		l.label = max(l.label, len(labels[i])*lineHeight+gap/2)
	}
	l.scale = min(l.scale, float64(max(room.Y-l.label, room.Y/2))/float64(largest.Y))
	l.box.Y = l.scaled(largest).Y

	l.page = image.NewRGBA(image.Rectangle{Max: frames.Even(image.Pt(columns*(l.box.X+gap)+gap, rows*(l.label+l.box.Y+gap)+gap))})
	draw.Draw(l.page, l.page.Rect, background, image.Point{}, draw.Src)
	pen := font.Drawer{Dst: l.page, Src: image.White, Face: face}
	for i, lines := range labels {
		corner := l.corner(i)
		for row, line := range lines {
			pen.Dot = fixed.P(corner.X, corner.Y+row*lineHeight+face.Metrics().Ascent.Ceil())
			pen.DrawString(line)
		}
	}
	return l, nil
}

func (l *layout) scaled(size image.Point) image.Point {
	return image.Pt(max(int(float64(size.X)*l.scale), 1), max(int(float64(size.Y)*l.scale), 1))
}

// corner is where a cell's label starts.
func (l *layout) corner(cell int) image.Point {
	return image.Pt(gap+cell%l.columns*(l.box.X+gap), gap+cell/l.columns*(l.label+l.box.Y+gap))
}

// place is where a cell of that size is drawn.
func (l *layout) place(cell int, size image.Point) image.Rectangle {
	corner := l.corner(cell).Add(image.Pt(0, l.label))
	return image.Rectangle{corner, corner.Add(l.scaled(size))}
}

// wrap breaks text into lines of up to that width, at spaces if it can. Of too many it keeps the start and the end, where
// prompts most often differ.
func wrap(face font.Face, text string, width int) (lines []string) {
	rest := []rune(strings.Join(strings.Fields(text), " "))
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && font.MeasureString(face, string(rest[:n+1])+"…").Ceil() <= width {
			n++
		}
		for space := n; space > n/2 && n < len(rest); space-- {
			if rest[space] == ' ' {
				n = space + 1
				break
			}
		}
		lines = append(lines, strings.TrimSpace(string(rest[:n])))
		rest = rest[n:]
	}
	if len(lines) > maxLabelLines {
		lines = slices.Delete(lines, maxLabelLines/2, len(lines)-maxLabelLines/2)
		lines[maxLabelLines/2-1] += "…"
	}
	return lines
}
