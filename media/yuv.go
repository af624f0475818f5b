package media

import (
	"image"
	"image/draw"
	"sync"
)

// toYUV converts a frame with even sides to planar 4:2:0, with the BT.709 matrix and the limited range.
func toYUV(frame image.Image) []byte {
	rgba, ok := frame.(*image.RGBA)
	if !ok {
		rgba = image.NewRGBA(frame.Bounds())
		draw.Draw(rgba, rgba.Rect, frame, rgba.Rect.Min, draw.Src)
	}
	width, height := rgba.Rect.Dx(), rgba.Rect.Dy()
	planes := make([]byte, width*height*3/2)
	luma, cb, cr := planes, planes[width*height:], planes[width*height*5/4:]
	convert := func(y int) { // and the row below
		for x := 0; x < width; x += 2 {
			var red, green, blue int // of four pixels; the factors below are times 65536
			for i := range 4 {
				pixel := rgba.Pix[(y+i>>1)*rgba.Stride+(x+i&1)*4:][:3]
				r, g, b := int(pixel[0]), int(pixel[1]), int(pixel[2])
				luma[(y+i>>1)*width+x+i&1] = byte(16 + (11966*r+40254*g+4064*b+1<<15)>>16)
				red, green, blue = red+r, green+g, blue+b
			}
			cb[(y*width/2+x)/2] = byte(128 + (-6596*red-22188*green+28784*blue+1<<17)>>18)
			cr[(y*width/2+x)/2] = byte(128 + (28784*red-26145*green-2639*blue+1<<17)>>18)
		}
	}
	var workers sync.WaitGroup
	const band = 64 // rows
	for top := 0; top < height; top += band {
		workers.Go(func() {
			for y := top; y < min(top+band, height); y += 2 {
				convert(y)
			}
		})
	}
	workers.Wait()
	return planes
}
