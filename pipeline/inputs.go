package pipeline

import (
	"context"
	"image"
	"slices"
	"time"

	"github.com/reel/reel/media"
)

// What is read here remembers its path and the SHA-256 of its file, for the Settings of the results that are made from it.

type pictureFile struct {
	image.Image
	path   string
	sha256 string // in hex
}

// ReadPicture reads a PNG, JPEG, WebP, BMP, TIFF or GIF, whatever its extension, and turns it upright.
func ReadPicture(path string) (image.Image, error) {
	picture, sum, err := readHashed(context.Background(), path, func() (image.Image, error) { return media.ReadPicture(path) })
	if err != nil {
		return nil, failf(ErrRequest, "%w", err)
	}
	return &pictureFile{picture, path, sum}, nil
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
			err = failf(ErrRequest, "a picture is nil or empty, or lacks pixels or colours (%v)", cause)
		}
	}()
	for _, m := range pictures {
		b := m.Bounds()
		if min(b.Dx(), b.Dy()) < 1 || max(b.Dx(), b.Dy()) > maxSide || b.Empty() {
			return failf(ErrRequest, "a picture covers %v; use sides from 1 to %d", b, maxSide)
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

// ReadSound reads up to the first five minutes of a file's sound. All but WAV needs ffmpeg.
func ReadSound(ctx context.Context, path string) (*Sound, error) {
	if err := ended(ctx); err != nil {
		return nil, err
	}
	sound, sum, err := readHashed(ctx, path, func() (*media.Sound, error) { return media.ReadSound(ctx, path, 5*time.Minute) })
	if err != nil {
		return nil, inputError(ctx, err)
	}
	result := soundOf(sound)
	result.path, result.sha256 = path, sum
	return result, nil
}

// ReadClipEnd reads up to that many of a clip's last frames, with their sound, for Request.Continue. It needs ffmpeg.
func ReadClipEnd(ctx context.Context, path string, frames int) (*Clip, error) {
	if err := ended(ctx); err != nil {
		return nil, err
	}
	if frames < 1 || frames >= maxFrames {
		return nil, failf(ErrRequest, "the number of frames to continue from is %d; use 1 to %d", frames, maxFrames-1)
	}
	end, sum, err := readHashed(ctx, path, func() (*media.ClipEnd, error) { return media.ReadClipEnd(ctx, path, frames) })
	if err != nil {
		return nil, inputError(ctx, err)
	}
	return &Clip{Frames: end.Frames, FPS: end.FPS, Sound: soundOf(end.Sound), path: path, sha256: sum}, nil
}

func inputError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return failf(ErrRequest, "%w", err)
}
