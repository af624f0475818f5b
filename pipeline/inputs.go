package pipeline

import (
	"context"
	"errors"
	"image"
	"slices"
	"time"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// What is read here remembers its path and the SHA-256 of its file, for the Settings of the results that are made from it.

type pictureFile struct {
	image.Image
	path   string
	sha256 string // in hex
}

// InputReader reads the inputs of one request within a cap on memory, which it checks before it decodes each.
// The zero value is held only to what the system or the container has available.
type InputReader struct {
	MaxRAM int64 // as in Config

	held int // bytes of the inputs so far
}

// ReadPicture is InputReader.Image with no cap.
func ReadPicture(path string) (image.Image, error) {
	return new(InputReader).Image(context.Background(), path)
}

// Image reads a PNG, JPEG, WebP, AVIF, HEIC, BMP, TIFF or GIF, whatever its extension, upright and in sRGB.
// HEIC needs ffmpeg, and so does AVIF unless the program was built with the tag nodynamic.
func (r *InputReader) Image(ctx context.Context, path string) (image.Image, error) {
	m, sum, err := readInput(ctx, r, path, func(reader media.Reader) (image.Image, error) { return reader.Image(ctx, path) })
	if err != nil {
		return nil, err
	}
	r.held += media.FootprintOf(m).Held
	return &pictureFile{m, path, sum}, nil
}

// readInput gives read the memory that is left, and returns the file's SHA-256 too.
func readInput[T any](ctx context.Context, r *InputReader, path string, read func(media.Reader) (T, error)) (none T, sum string, err error) {
	if err := ended(ctx); err != nil {
		return none, "", err
	}
	left, err := availableHostMemory()
	if err != nil {
		return none, "", fault.Errorf(ErrDevice, "the host's free memory cannot be told: %w", err)
	}
	left -= slackBytes / 2 // a job that runs meanwhile may leave only the slack
	if r.MaxRAM > 0 {
		left = min(left, int(r.MaxRAM)-idleBytes-r.held)
	}
	result, sum, err := readHashed(ctx, path, func() (T, error) { return read(media.Reader{MaxBytes: left}) })
	if _, tooLarge := errors.AsType[*media.MemoryError](err); tooLarge {
		return none, "", fault.Errorf(ErrOutOfMemory, "%w, and %d MiB of the host's memory are left; use smaller or fewer inputs, or allow more memory",
			err, max(left, 0)>>20)
	} else if err != nil {
		return none, "", inputError(ctx, err)
	}
	return result, sum, nil
}

func unwrapped(picture image.Image) (_ image.Image, path string) {
	if file, ok := picture.(*pictureFile); ok {
		return file.Image, file.path
	}
	return picture, ""
}

// imageSHA256 is "" for an image that ReadPicture did not return.
func imageSHA256(m image.Image) string {
	if file, ok := m.(*pictureFile); ok {
		return file.sha256
	}
	return ""
}

// checkImages refuses pictures whose pixels cannot all be read. Others than the caller's goroutine will read them,
// where a panic would end the program.
func checkImages(pictures ...image.Image) (err error) {
	const maxSide = 16384
	defer func() {
		if cause := recover(); cause != nil {
			err = fault.Errorf(ErrRequest, "a picture is nil or empty, or lacks pixels or colours (%v)", cause)
		}
	}()
	for _, m := range pictures {
		b := m.Bounds()
		if min(b.Dx(), b.Dy()) < 1 || max(b.Dx(), b.Dy()) > maxSide || b.Empty() {
			return fault.Errorf(ErrRequest, "a picture covers %v; use sides from 1 to %d", b, maxSide)
		}
		if _, ok := m.(*pictureFile); ok { // it is whole, and At might decode it for good
			continue
		}
		m.At(b.Min.X, b.Min.Y).RGBA()
		m.At(b.Max.X-1, b.Max.Y-1).RGBA()
		if indexed, ok := m.(*image.Paletted); ok {
			for y := b.Min.Y; y < b.Max.Y; y++ {
				indexed.Palette[slices.Max(indexed.Pix[indexed.PixOffset(b.Min.X, y):][:b.Dx()])].RGBA()
			}
		}
	}
	return nil
}

const maxAudioSeconds = 300

// ReadSound reads up to the first five minutes of a file's sound. All but WAV needs ffmpeg.
func ReadSound(ctx context.Context, path string) (*Sound, error) {
	return new(InputReader).Audio(ctx, path, maxAudioSeconds)
}

// Audio is ReadSound for up to that many seconds, of five minutes at most.
func (r *InputReader) Audio(ctx context.Context, path string, seconds float64) (*Sound, error) {
	if !(seconds > 0) {
		return nil, fault.Errorf(ErrRequest, "%v seconds of audio cannot be read; use a positive number", seconds)
	}
	atMost := time.Duration(min(seconds, maxAudioSeconds) * float64(time.Second))
	sound, sum, err := readInput(ctx, r, path, func(reader media.Reader) (*media.Audio, error) { return reader.Audio(ctx, path, atMost) })
	if err != nil {
		return nil, err
	}
	result := soundOf(sound)
	result.path, result.sha256 = path, sum
	r.held += result.bytes()
	return result, nil
}

// ReadClipEnd reads up to that many of a clip's last frames, with their sound, for Request.Continue. It needs ffmpeg.
func ReadClipEnd(ctx context.Context, path string, frames int) (*Clip, error) {
	return new(InputReader).VideoEnd(ctx, path, frames)
}

// VideoEnd is ReadClipEnd within the cap.
func (r *InputReader) VideoEnd(ctx context.Context, path string, frames int) (*Clip, error) {
	if frames < 1 || frames >= maxFrames {
		return nil, fault.Errorf(ErrRequest, "the number of frames to continue from is %d; use 1 to %d", frames, maxFrames-1)
	}
	end, sum, err := readInput(ctx, r, path, func(reader media.Reader) (*media.VideoEnd, error) { return reader.VideoEnd(ctx, path, frames) })
	if err != nil {
		return nil, err
	}
	clip := &Clip{Frames: end.Frames, FPS: end.FPS, Sound: soundOf(end.Audio), path: path, sha256: sum}
	r.held += len(clip.Frames)*media.FootprintOf(clip.Frames[0]).Held + clip.Sound.bytes()
	return clip, nil
}

func inputError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fault.Errorf(ErrRequest, "%w", err)
}
