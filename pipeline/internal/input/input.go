// Package input reads the images, audio and video that a request starts from, and hashes their files.
package input

import (
	"context"
	"errors"
	"image"
	"slices"
	"time"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// Origin is the file that an input was read from. It is zero for an input that a program made in memory.
type Origin struct {
	Path   string
	SHA256 string // in hex
}

// imageFile is an image that remembers its file.
type imageFile struct {
	image.Image
	origin Origin
}

// Unwrap returns the decoder's own image, whose type the fast paths of other packages look at, and its origin.
func Unwrap(m image.Image) (image.Image, Origin) {
	if file, ok := m.(*imageFile); ok {
		return file.Image, file.origin
	}
	return m, Origin{}
}

// Reader refuses an input that would take more than MaxBytes of memory, before it decodes it.
type Reader struct{ MaxBytes int }

// Image reads an image, whose origin Unwrap returns.
func (r Reader) Image(ctx context.Context, path string) (image.Image, error) {
	var m image.Image
	origin, err := r.read(ctx, path, func(reader media.Reader) (err error) {
		m, err = reader.Image(ctx, path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &imageFile{m, origin}, nil
}

// Audio reads the start of a file's audio.
func (r Reader) Audio(ctx context.Context, path string, atMost time.Duration) (audio *media.Audio, origin Origin, err error) {
	origin, err = r.read(ctx, path, func(reader media.Reader) (err error) {
		audio, err = reader.Audio(ctx, path, atMost)
		return err
	})
	return audio, origin, err
}

// VideoEnd reads a video's last frames, with their audio.
func (r Reader) VideoEnd(ctx context.Context, path string, frames int) (end *media.VideoEnd, origin Origin, err error) {
	origin, err = r.read(ctx, path, func(reader media.Reader) (err error) {
		end, err = reader.VideoEnd(ctx, path, frames)
		return err
	})
	return end, origin, err
}

// read hashes the file that decode reads.
func (r Reader) read(ctx context.Context, path string, decode func(media.Reader) error) (Origin, error) {
	sum, err := readHashed(ctx, path, func() error { return decode(media.Reader{MaxBytes: r.MaxBytes}) })
	if err != nil {
		return Origin{}, r.explain(ctx, err)
	}
	return Origin{path, sum}, nil
}

// explain gives a failure to read its kind.
func (r Reader) explain(ctx context.Context, err error) error {
	if _, tooLarge := errors.AsType[*media.MemoryError](err); tooLarge {
		return fault.Errorf(compiler.ErrOutOfMemory,
			"%w, and %d MiB of the host's memory are left; use smaller or fewer inputs, or allow more memory", err, max(r.MaxBytes, 0)>>20)
	}
	return Error(ctx, err)
}

// Error makes an ErrRequest of a failure to read or prepare an input, unless the context has ended.
func Error(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fault.Errorf(fault.ErrRequest, "%w", err)
}

// CheckImages refuses images whose pixels cannot all be read. They will be read on other goroutines than the caller's,
// where a panic would end the program.
func CheckImages(images ...image.Image) (err error) {
	const maxSide = 16384
	defer func() {
		if cause := recover(); cause != nil {
			err = fault.Errorf(fault.ErrRequest, "an image is nil or empty, or lacks pixels or colors (%v)", cause)
		}
	}()
	for _, m := range images {
		b := m.Bounds()
		if min(b.Dx(), b.Dy()) < 1 || max(b.Dx(), b.Dy()) > maxSide || b.Empty() {
			return fault.Errorf(fault.ErrRequest, "an image covers %v; use sides from 1 to %d", b, maxSide)
		}
		// An image from a file is known to be whole, and reading a pixel could make it keep all of them in memory.
		if _, fromFile := m.(*imageFile); !fromFile {
			touchPixels(m)
		}
	}
	return nil
}

// touchPixels panics if an image's buffer is too short for its bounds, or its palette for its indices.
func touchPixels(m image.Image) {
	b := m.Bounds()
	m.At(b.Min.X, b.Min.Y).RGBA()
	m.At(b.Max.X-1, b.Max.Y-1).RGBA()
	if paletted, ok := m.(*image.Paletted); ok {
		for y := b.Min.Y; y < b.Max.Y; y++ {
			row := paletted.Pix[paletted.PixOffset(b.Min.X, y):][:b.Dx()]
			paletted.Palette[slices.Max(row)].RGBA()
		}
	}
}
