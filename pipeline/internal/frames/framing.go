package frames

import (
	"image"
	"image/color"

	"golang.org/x/image/draw"
)

// Framing lets a result have its source's size where the model cannot work at that size. The source is scaled to
// Content, and padded on the right and below to the model's size. Each decoded frame is cropped to Content again, and
// scaled to Output. With the zero value the result is the decoded frames.
type Framing struct{ Content, Output image.Point }

// IsZero reports whether the framing changes nothing.
func (f Framing) IsZero() bool { return f == Framing{} }

// ContentIn is the part of a frame of that size that is not padding. last is the size at which the model ends.
func (f Framing) ContentIn(size, last image.Point) image.Point {
	if f.IsZero() {
		return size
	}
	return image.Pt(max(f.Content.X*size.X/last.X, 1), max(f.Content.Y*size.Y/last.Y, 1))
}

// Finish turns a decoded frame into one of the result. The pixels of overlay, which may be nil, replace the frame's
// unless they are wholly transparent.
func (f Framing) Finish(frame draw.Image, overlay *image.RGBA) draw.Image {
	if !f.IsZero() {
		frame = Stretch(frame, image.Rectangle{Max: f.Content}, f.Output)
	}
	if overlay != nil {
		for at := 3; at < len(overlay.Pix); at += 4 {
			if alpha := overlay.Pix[at]; alpha > 0 && alpha < 255 {
				frame.Set(at%overlay.Stride/4, at/overlay.Stride, color.Transparent)
			}
		}
		draw.Draw(frame, frame.Bounds(), overlay, image.Point{}, draw.Over)
	}
	return frame
}

// Even rounds sides up to what video encoders take.
func Even(sides image.Point) image.Point {
	return image.Pt(sides.X+sides.X%2, sides.Y+sides.Y%2)
}

// Pad extends pixels to a larger size, by repeating their last column and row.
func Pad(pixels []float32, from, to image.Point) []float32 {
	if from == to {
		return pixels
	}
	channels := len(pixels) / (from.X * from.Y)
	result := make([]float32, 0, channels*to.X*to.Y)
	for y := range to.Y {
		row := pixels[channels*from.X*min(y, from.Y-1):][:channels*from.X]
		result = append(result, row...)
		for range to.X - from.X {
			result = append(result, row[len(row)-channels:]...)
		}
	}
	return result
}

// Stretch scales a part of an image to a size, without a crop: the pixels must line up again when it is scaled back.
// An *image.RGBA64 keeps its depth, and so does an *image.NRGBA64 with transparency.
func Stretch(m image.Image, part image.Rectangle, size image.Point) draw.Image {
	var result draw.Image
	_, deep := m.(*image.RGBA64)
	if straight, ok := m.(*image.NRGBA64); deep || (ok && !straight.Opaque()) {
		result = image.NewRGBA64(image.Rectangle{Max: size})
	} else {
		result = image.NewRGBA(image.Rectangle{Max: size})
	}
	if part.Size() == size {
		draw.Draw(result, result.Bounds(), m, part.Min, draw.Src)
	} else {
		draw.CatmullRom.Scale(result, result.Bounds(), m, part, draw.Src, nil)
	}
	return result
}
