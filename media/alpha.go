package media

import (
	"image"
	"image/color"
	"image/draw"
)

// hasAlpha reports whether some pixel may be transparent.
func hasAlpha(m image.Image) bool {
	known, ok := m.(interface{ Opaque() bool })
	return ok && !known.Opaque()
}

// asNRGBA gives an image whose rows follow each other without a gap.
func asNRGBA(m image.Image) *image.NRGBA {
	straight, ok := m.(*image.NRGBA)
	if !ok || len(straight.Pix) != 4*straight.Rect.Dx()*straight.Rect.Dy() {
		straight = image.NewNRGBA(m.Bounds())
		draw.Draw(straight, straight.Rect, m, straight.Rect.Min, draw.Src)
	}
	return straight
}

// appendStraight adds an image's values as [height, width, 4]. As in Pillow, transparent pixels keep their colors.
func appendStraight(values []float32, m image.Image) []float32 {
	bounds := m.Bounds()
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			pixel := m.At(x, y)
			if c, ok := pixel.(color.NRGBA); ok { // converting it would premultiply
				values = append(values, float32(c.R)/0xff, float32(c.G)/0xff, float32(c.B)/0xff, float32(c.A)/0xff)
				continue
			}
			c := color.NRGBA64Model.Convert(pixel).(color.NRGBA64)
			values = append(values, float32(c.R)/0xffff, float32(c.G)/0xffff, float32(c.B)/0xffff, float32(c.A)/0xffff)
		}
	}
	return values
}

// keepsAlpha reports whether files of that many frames each store transparency.
func (o *Output) keepsAlpha(frames int) bool {
	return o.extension() == ".png" || (o.extension() == ".webp" && frames == 1)
}

// flattened lays each frame that has transparency over white.
func flattened(next func() (image.Image, error)) func() (image.Image, error) {
	return func() (image.Image, error) {
		frame, err := next()
		if err != nil || !hasAlpha(frame) {
			return frame, err
		}
		flat := image.NewRGBA(frame.Bounds())
		overWhite(flat, frame, flat.Rect.Min)
		return flat, nil
	}
}
