package media

import (
	"image"
	"image/draw"
	"sync"
)

func asRGBA(frame image.Image) *image.RGBA {
	rgba, ok := frame.(*image.RGBA)
	if !ok {
		rgba = image.NewRGBA(frame.Bounds())
		draw.Draw(rgba, rgba.Rect, frame, rgba.Rect.Min, draw.Src)
	}
	return rgba
}

// toYUV converts a frame with even sides to planar 4:2:0, with the BT.709 matrix and the limited range.
func toYUV(frame image.Image) []byte {
	rgba := asRGBA(frame)
	width, height := rgba.Rect.Dx(), rgba.Rect.Dy()
	planes := make([]byte, width*height*3/2)
	luma, cb, cr := planes, planes[width*height:], planes[width*height*5/4:]
	convert := func(y int) { // and the row below
		above, below := rgba.Pix[y*rgba.Stride:], rgba.Pix[(y+1)*rgba.Stride:]
		lumaAbove, lumaBelow := luma[y*width:], luma[(y+1)*width:]
		cb, cr := cb[y*width/4:][:width/2], cr[y*width/4:][:width/2]
		for x := range cb {
			a, b := (*[8]byte)(above[8*x:]), (*[8]byte)(below[8*x:])
			*(*[2]byte)(lumaAbove[2*x:]) = [2]byte{lumaOf(a[0], a[1], a[2]), lumaOf(a[4], a[5], a[6])}
			*(*[2]byte)(lumaBelow[2*x:]) = [2]byte{lumaOf(b[0], b[1], b[2]), lumaOf(b[4], b[5], b[6])}
			sum := func(channel int) int {
				return int(a[channel]) + int(a[4+channel]) + int(b[channel]) + int(b[4+channel])
			}
			red, green, blue := sum(0), sum(1), sum(2)
			cb[x] = byte(128 + (-6596*red-22188*green+28784*blue+1<<17)>>18)
			cr[x] = byte(128 + (28784*red-26145*green-2639*blue+1<<17)>>18)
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

// toDeepYUV converts a frame to planar 4:4:4 of 10 bits in little-endian words, with toYUV's matrix and range.
func toDeepYUV(frame image.Image) []byte {
	const redWeight, blueWeight = 0.2126, 0.0722
	pixels := asRGBA64(frame).Pix
	plane := len(pixels) / 4
	planes := make([]byte, 3*plane)
	for at := 0; at < plane; at += 2 {
		channel := func(c int) float32 { return float32(be.Uint16(pixels[4*at+2*c:])) / 0xffff }
		red, green, blue := channel(0), channel(1), channel(2)
		luma := redWeight*red + (1-redWeight-blueWeight)*green + blueWeight*blue
		le.PutUint16(planes[at:], uint16(64.5+876*luma))
		le.PutUint16(planes[plane+at:], uint16(512.5+448/(1-blueWeight)*(blue-luma)))
		le.PutUint16(planes[2*plane+at:], uint16(512.5+448/(1-redWeight)*(red-luma)))
	}
	return planes
}

// lumaOf has its factors times 65536, as toYUV has those of the chroma.
func lumaOf(r, g, b byte) byte { return byte(16 + (11966*int(r)+40254*int(g)+4064*int(b)+1<<15)>>16) }

// fromYCbCr converts with the BT.601 matrix, and interpolates the chroma as libjpeg and libwebp do. The corner is at
// 0,0, and there may be no alpha.
func fromYCbCr(m *image.NYCbCrA, limitedRange bool) *image.NRGBA {
	black, lumaGain, chromaGain := float32(0), float32(1), float32(1)
	if limitedRange {
		black, lumaGain, chromaGain = 16, 255.0/219, 255.0/224
	}
	// beside returns a pixel of the second nearest chroma sample, along an axis that is subsampled by 2.
	beside := func(i, size int) int { return min(max(i+i%2*2-1, 0), size-1) }
	toByte := func(v float32) byte { return byte(min(max(v+0.5, 0), 255)) }
	out := image.NewNRGBA(m.Rect)
	width, height := m.Rect.Dx(), m.Rect.Dy()
	halvedDown := m.SubsampleRatio == image.YCbCrSubsampleRatio420 || m.SubsampleRatio == image.YCbCrSubsampleRatio440
	halvedAcross := m.SubsampleRatio == image.YCbCrSubsampleRatio420 || m.SubsampleRatio == image.YCbCrSubsampleRatio422
	for y := range height {
		near, far := m.COffset(0, y), m.COffset(0, y)
		if halvedDown {
			far = m.COffset(0, beside(y, height))
		}
		for x := range width {
			a, b := m.COffset(x, 0), m.COffset(x, 0)
			if halvedAcross {
				b = beside(x, width) / 2
			}
			chroma := func(p []byte) float32 {
				return chromaGain * (float32(9*int(p[near+a])+3*int(p[near+b])+3*int(p[far+a])+int(p[far+b]))/16 - 128)
			}
			luma := lumaGain * (float32(m.Y[y*m.YStride+x]) - black)
			cb, cr := chroma(m.Cb), chroma(m.Cr)
			pixel := out.Pix[y*out.Stride+4*x:][:4]
			pixel[0] = toByte(luma + 1.402*cr)
			pixel[1] = toByte(luma - 0.344136*cb - 0.714136*cr)
			pixel[2] = toByte(luma + 1.772*cb)
			pixel[3] = 255
			if m.A != nil {
				pixel[3] = m.A[y*m.AStride+x]
			}
		}
	}
	return out
}
