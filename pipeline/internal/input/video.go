package input

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"image"
	"iter"
	"math"
	"os"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// Video is an input video. That of a file is decoded again for each use, so its length costs no memory.
type Video struct {
	Origin   Origin
	Size     image.Point
	FPS      float64 // 0 if it has no rate of its own
	Frames   int
	HasAudio bool

	file   *media.VideoFile
	stamps []os.FileInfo // of its files, when they were hashed

	images []image.Image // of one in memory
	audio  *media.Audio
}

// Video opens a file, or a folder or pattern of frames.
func (r Reader) Video(ctx context.Context, path string) (*Video, error) {
	file, err := media.Reader{MaxBytes: r.MaxBytes}.Video(ctx, path)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	v := &Video{Size: file.Size, FPS: file.FPS, Frames: file.Frames, HasAudio: file.HasAudio, file: file}
	for _, name := range file.Files() {
		info, err := os.Stat(name)
		if err != nil {
			return nil, Error(ctx, err)
		}
		v.stamps = append(v.stamps, info)
	}
	sum, err := hashFiles(ctx, path, file.Files())
	if err != nil {
		return nil, Error(ctx, err)
	}
	v.Origin = Origin{path, sum}
	return v, v.checkUnchanged()
}

// hashFiles gives a file's own hash, and for a sequence the hash of the lines of its files' hashes.
func hashFiles(ctx context.Context, path string, files []string) (string, error) {
	if len(files) == 1 && files[0] == path {
		return hashFile(ctx, path)
	}
	list := sha256.New()
	for _, name := range files {
		if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() { // opening a pipe would wait for ever
			return "", fmt.Errorf("%s: it is not an ordinary file", name)
		}
		sum, err := hashFile(ctx, name)
		if err != nil {
			return "", err
		}
		list.Write([]byte(sum + "\n"))
	}
	return hex.EncodeToString(list.Sum(nil)), nil
}

// VideoOf takes frames that are in memory. audio may be nil.
func VideoOf(images []image.Image, fps float64, audio *media.Audio) (*Video, error) {
	if err := CheckImages(images...); err != nil {
		return nil, err
	}
	differs := func(m image.Image) bool { return m.Bounds().Size() != images[0].Bounds().Size() }
	if len(images) == 0 || slices.ContainsFunc(images, differs) || !(fps == 0 || fps >= 0.01 && fps <= 1000) {
		return nil, fault.Errorf(fault.ErrRequest, "a video needs frames of one size, and a rate of 0.01 to 1000, or 0 for none")
	}
	return &Video{Size: images[0].Bounds().Size(), FPS: fps, Frames: len(images), HasAudio: audio != nil, images: slices.Clone(images), audio: audio}, nil
}

// Files lists those that the video is read from. It takes nil.
func (v *Video) Files() []string {
	if v == nil || v.file == nil {
		return nil
	}
	return v.file.Files()
}

// checkUnchanged keeps a result from being made of other contents than its settings say.
func (v *Video) checkUnchanged() error {
	for i, name := range v.Files() {
		now, err := os.Stat(name)
		if then := v.stamps[i]; err != nil || !os.SameFile(then, now) || then.Size() != now.Size() || !then.ModTime().Equal(now.ModTime()) {
			return fault.Errorf(fault.ErrRequest, "%s has changed or gone since it was opened; start again when it is complete", name)
		}
	}
	return nil
}

// FramesAt is the number of frames that the video has at a rate.
func (v *Video) FramesAt(fps float64) int { return media.FramesAtRate(v.Frames, v.FPS, fps) }

// ReadFrames is that of media.VideoFile. Its errors have their kind.
func (v *Video) ReadFrames(ctx context.Context, fps float64, first, count int) iter.Seq2[image.Image, error] {
	return func(yield func(image.Image, error) bool) {
		if v.file == nil {
			for i := first; i < first+count; i++ {
				if !yield(v.imageAt(i, fps), nil) {
					return
				}
			}
			return
		}
		if err := v.checkUnchanged(); err != nil {
			yield(nil, err)
			return
		}
		for frame, err := range v.file.ReadFrames(ctx, fps, first, count) {
			if err != nil {
				err = Error(ctx, err)
			}
			if deep, ok := frame.(*image.RGBA64); ok && v.file.Deep && v.FPS != 0 { // ffmpeg's alpha is not premultiplied
				frame = (*image.NRGBA64)(deep)
			}
			if !yield(frame, err) {
				return
			}
		}
	}
}

// Deep is the same video, read with 16 bits a value.
func (v *Video) Deep() *Video {
	deep := *v
	if v.file != nil {
		deep.file = new(*v.file)
		deep.file.Deep = true
	}
	return &deep
}

// imageAt picks as ffmpeg does: the last frame whose time, rounded to the new rate, has come.
func (v *Video) imageAt(frame int, fps float64) image.Image {
	if v.FPS != 0 {
		frame = int(math.Ceil((float64(frame)+0.5)*v.FPS/fps)) - 1
	}
	m, _ := Unwrap(v.images[min(frame, v.Frames-1)])
	return m
}

// VideoAudio reads at least that many seconds of a video's audio, if it has so much. It gives nil for none.
func (r Reader) VideoAudio(ctx context.Context, v *Video, seconds float64) (*media.Audio, error) {
	if v.file == nil {
		return v.audio, nil
	}
	audio, err := v.file.ReadAudio(ctx, r.MaxBytes, seconds)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	return audio, v.checkUnchanged()
}
