package frames

import (
	"context"
	"image"

	"github.com/reel/reel/media"
)

// An image of more pixels than a 13-megapixel photo is shrunk to those of 4K video before its H.264 pass, which bounds
// that pass's time and memory.
const maxH264Pixels, shrunkH264Pixels = 4160 * 3120, 3840 * 2160

// ThroughH264 makes an image look like a frame of a video of that quality.
func ThroughH264(ctx context.Context, m image.Image, crf int) (image.Image, error) {
	return media.H264RoundTrip(ctx, shrinkForH264(m), crf)
}

func shrinkForH264(m image.Image) image.Image {
	if m.Bounds().Dx()*m.Bounds().Dy() <= maxH264Pixels {
		return m
	}
	return media.Shrink(m, shrunkH264Pixels)
}

// H264Bytes bounds the memory that ThroughH264 takes.
func H264Bytes(m image.Image) int {
	const pixelBytes = 28 // measured: ffmpeg with x264 takes 16, and the frame is in reel up to three times
	pixels := m.Bounds().Dx() * m.Bounds().Dy()
	if pixels > maxH264Pixels {
		pixels = shrunkH264Pixels
	}
	return max(pixelBytes*pixels, media.FootprintOf(m).Peak+4*pixels)
}
