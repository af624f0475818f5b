package pipeline

import (
	"image"
	"sync"

	"github.com/reel/reel/ggml"
)

// blankFrames makes opaque frames in the background. Touching that much new memory takes about as long as decoding
// it does on a fast GPU.
func blankFrames(count, width, height int) func() []*image.RGBA {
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

// paint rounds values in 0..1 to 8 bits. They are those of [frames, height, width, 3] from number `at` on.
func paint(frames []*image.RGBA, at int, values []float32) {
	perFrame := len(frames[0].Pix) / 4 * 3
	for len(values) > 0 {
		start := at % perFrame
		pixels := ggml.Reinterpret[[4]byte](frames[at/perFrame].Pix)[start/3:]
		n := min(len(values), perFrame-start)
		if start%3 != 0 || n < 3 { // a pixel that is shared with other values
			pixels[0][start%3], n = byte(values[0]*255+0.5), 1
		} else {
			n -= n % 3
			for i, rgb := range ggml.Reinterpret[[3]float32](values[:n]) {
				pixels[i] = [4]byte{byte(rgb[0]*255 + 0.5), byte(rgb[1]*255 + 0.5), byte(rgb[2]*255 + 0.5), 255}
			}
		}
		at, values = at+n, values[n:]
	}
}
