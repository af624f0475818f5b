// Package mask reads which pixels an inpainting mask selects, and which latent cells those touch.
package mask

import (
	"image"
	"image/color"
	"image/draw"
	"iter"
	"slices"
)

// Kind is the way in which a mask marks the area to paint.
type Kind int

// The kinds.
const (
	White        Kind = iota // an opaque mask: what is nearer to white than to black
	Strokes                  // strokes of one color on a clear layer
	Hole                     // what has been erased from an image
	WhiteAndHole             // a black mask with both
)

// Mask is an image, and how it is to be read.
type Mask struct {
	Kind  Kind
	image image.Image
	// opaque is the highest alpha in the image. Alpha counts relative to it, since a layer may be translucent as a whole.
	opaque int
}

// Read works out a mask's kind.
func Read(m image.Image) Mask {
	mask := Mask{image: m}
	lowest := 255
	for _, c := range pixels(m) {
		lowest = min(lowest, int(c.A))
		mask.opaque = max(mask.opaque, int(c.A))
	}
	if mask.clear(color.RGBA{A: uint8(lowest)}) {
		mask.Kind = mask.transparentKind()
	}
	return mask
}

// IsClear reports whether the whole image is transparent.
func (m Mask) IsClear() bool { return m.opaque == 0 }

// pixels gives each premultiplied color at its place counted from the image's corner.
func pixels(m image.Image) iter.Seq2[image.Point, color.RGBA] {
	return func(yield func(image.Point, color.RGBA) bool) {
		bounds := m.Bounds()
		row := image.NewRGBA(image.Rect(0, 0, bounds.Dx(), 1))
		for y := range bounds.Dy() {
			draw.Draw(row, row.Rect, m, bounds.Min.Add(image.Pt(0, y)), draw.Src)
			for x := range bounds.Dx() {
				if !yield(image.Pt(x, y), row.RGBAAt(x, 0)) {
					return
				}
			}
		}
	}
}

func (m Mask) clear(c color.RGBA) bool { return 2*int(c.A) <= m.opaque }

// A color's bin has the top two bits of each channel.
const (
	blackBin = 0
	whiteBin = 63
)

func bin(c color.RGBA) int {
	top := func(v uint8) int { return min(4*int(v)/int(c.A), 3) }
	return top(c.R)<<4 | top(c.G)<<2 | top(c.B)
}

// transparentKind tells strokes on a clear layer from an image with a hole. Strokes have one color, apart from
// corrections in black, and leave part of the border clear: a quarter if they are white, and else three quarters.
func (m Mask) transparentKind() Kind {
	var bins [whiteBin + 1]int
	var visible, border, clearBorder int
	inner := image.Rectangle{Max: m.image.Bounds().Size()}.Inset(1)
	for at, c := range pixels(m.image) {
		if !at.In(inner) {
			border++
		}
		if !m.clear(c) {
			bins[bin(c)]++
			visible++
		} else if !at.In(inner) {
			clearBorder++
		}
	}
	black, white, ink := bins[blackBin], bins[whiteBin], slices.Max(bins[blackBin+1:])
	if ink == 0 || 100*(black+ink) < 95*visible { // the 5% are for anti-aliased edges
		return Hole
	}
	clearQuarters := 4 * clearBorder / border
	switch {
	case ink > black && (clearQuarters >= 3 || (ink == white && clearQuarters >= 1)):
		return Strokes
	case ink == white && black >= white:
		return WhiteAndHole
	}
	return Hole
}

func (m Mask) selects(c color.RGBA) bool {
	if m.clear(c) {
		return m.Kind != Strokes
	}
	switch m.Kind {
	case Strokes:
		return bin(c) != blackBin
	case Hole:
		return false
	default:
		luma := 299*int(c.R) + 587*int(c.G) + 114*int(c.B)
		return luma >= 500*int(c.A)
	}
}
