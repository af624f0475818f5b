// Package frames has the pixel work on either side of the VAE: fitting inputs to the model's size, and turning decoded
// values into a result's frames. Pixels as values are [height, width, 3] in 0..1.
package frames

import (
	"image"
	"sync"

	"golang.org/x/image/draw"

	"github.com/reel/reel/ggml"
)

// Blank makes opaque frames in the background, and returns a function that waits for them. Touching that much new
// memory takes about as long as decoding it does on a fast GPU.
func Blank(count, width, height int) func() []*image.RGBA {
	frames := make([]*image.RGBA, count)
	var makers sync.WaitGroup
	for i := range frames {
		makers.Go(func() {
			frames[i] = image.NewRGBA(image.Rect(0, 0, width, height))
			pixels := ggml.Reinterpret[[4]byte](frames[i].Pix)
			for at := range pixels {
				pixels[at][3] = 255
			}
		})
	}
	return func() []*image.RGBA {
		makers.Wait()
		return frames
	}
}

// Paint rounds values to 8 bits. They are those of [frames, height, width, 3] from number `at` on.
func Paint(frames []*image.RGBA, at int, values []float32) {
	perFrame := len(frames[0].Pix) / 4 * 3
	for len(values) > 0 {
		start := at % perFrame
		pixels := ggml.Reinterpret[[4]byte](frames[at/perFrame].Pix)[start/3:]
		n := min(len(values), perFrame-start)
		if start%3 != 0 || n < 3 { // a pixel that is shared with other values
			n = 1
			pixels[0][start%3] = toByte(values[0])
		} else {
			n -= n % 3
			for i, rgb := range ggml.Reinterpret[[3]float32](values[:n]) {
				pixels[i] = [4]byte{toByte(rgb[0]), toByte(rgb[1]), toByte(rgb[2]), 255}
			}
		}
		at += n
		values = values[n:]
	}
}

func toByte(value float32) byte { return byte(value*255 + 0.5) }

// Thumbnail is one frame's values as an image whose sides are at most longest.
func Thumbnail(values []float32, width, height, longest int) *image.RGBA {
	frame := Blank(1, width, height)()
	Paint(frame, 0, values)
	factor := (max(width, height) + longest - 1) / longest
	small := image.NewRGBA(image.Rect(0, 0, max(width/factor, 1), max(height/factor, 1)))
	draw.ApproxBiLinear.Scale(small, small.Rect, frame[0], frame[0].Rect, draw.Src, nil) // the next step waits for this
	return small
}
