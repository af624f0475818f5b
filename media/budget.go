package media

import (
	"fmt"
	"image"
	"image/color"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Reader reads inputs within a budget of memory.
type Reader struct {
	MaxBytes int // the peak memory that reading one input may take
}

// MemoryError says that reading an input would take more bytes than the Reader may use.
type MemoryError struct{ Need int }

func (e *MemoryError) Error() string {
	return fmt.Sprintf("reading it takes %d MiB", (e.Need+1<<20-1)>>20)
}

func (r Reader) check(need int) error {
	if need > r.MaxBytes {
		return &MemoryError{need}
	}
	return nil
}

// reclaim returns garbage to the system after work that allocated many bytes. Otherwise the collector would let the
// heap double first.
func reclaim(bytes int) {
	if bytes > 32<<20 {
		debug.FreeOSMemory()
	}
}

// compressedImage is a large image that is kept as its file's bytes, so that many photos take little memory. This
// package decodes it for each use. Calling At decodes it, and keeps the pixels.
type compressedImage struct {
	bounds      image.Rectangle
	fileBytes   int
	pixelBytes  int
	decodeBytes int
	decode      func() image.RGBA64Image

	once   sync.Once
	pixels image.RGBA64Image
	pinned atomic.Bool // pixels is set
}

func (c *compressedImage) pin() image.RGBA64Image {
	c.once.Do(func() {
		c.pixels = c.decode()
		c.pinned.Store(true)
		reclaim(c.decodeBytes)
	})
	return c.pixels
}

func (c *compressedImage) Bounds() image.Rectangle        { return c.bounds }
func (c *compressedImage) ColorModel() color.Model        { return color.RGBA64Model }
func (c *compressedImage) At(x, y int) color.Color        { return c.RGBA64At(x, y) }
func (c *compressedImage) RGBA64At(x, y int) color.RGBA64 { return c.pin().RGBA64At(x, y) }

// withPixels calls use with an image that is quick to read.
func withPixels(m image.Image, use func(image.Image)) {
	c, ok := m.(*compressedImage)
	switch {
	case !ok:
		use(m)
	case c.pinned.Load():
		use(c.pixels)
	default:
		use(c.decode())
		reclaim(c.decodeBytes)
	}
}

// Footprint is the memory of an image, in bytes.
type Footprint struct {
	Held int
	// These are 0 unless the image is kept compressed.
	Decoded int // the extra memory that it holds once At has been called
	Peak    int // the extra memory that it takes while it is decoded
}

// FootprintOf returns the memory of an image. It counts an unknown image type as 8-bit RGBA.
func FootprintOf(m image.Image) Footprint {
	pixelBytes := 4
	switch m := m.(type) {
	case *compressedImage:
		if m.pinned.Load() {
			return Footprint{Held: m.fileBytes + m.pixelBytes}
		}
		return Footprint{Held: m.fileBytes, Decoded: m.pixelBytes, Peak: m.decodeBytes}
	case upright:
		return FootprintOf(m.stored)
	case *image.Gray, *image.Paletted:
		pixelBytes = 1
	case *image.Gray16:
		pixelBytes = 2
	case *image.RGBA64, *image.NRGBA64:
		pixelBytes = 8
	}
	return Footprint{Held: pixelBytes * m.Bounds().Dx() * m.Bounds().Dy()}
}
