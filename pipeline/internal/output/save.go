package output

import (
	"context"
	"errors"
	"image"
	"os"
	"path/filepath"
	"sync"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// Save writes a result that is whole in memory.
func Save(ctx context.Context, path string, video media.Video, protected Protected) error {
	r, err := Prepare(ctx, Files{Path: path}, video.Contents(), protected)
	if err != nil {
		return err
	}
	return r.write(ctx, 0, video)
}

// SaveNext writes the next result while decode is still producing its frames. decode runs on the caller's goroutine, as
// pipeline promises of its callbacks, and passes each frame to emit. audio may be nil.
func (r *Results) SaveNext(ctx context.Context, audio *media.Audio, parameters string, decode func(emit func(image.Image) error) error) error {
	result := r.saved
	frames := make(chan image.Image, r.Contents.Frames)
	written := make(chan error, 1)
	saving, abandon := context.WithCancel(ctx)
	var writer sync.WaitGroup
	defer writer.Wait() // until it has removed its temporary file, also if a callback panics
	defer abandon()

	video := media.Video{
		Frames: r.Contents.Frames, Size: image.Pt(r.Contents.Width, r.Contents.Height), FPS: r.Contents.FPS,
		Audio: audio, Parameters: parameters,
	}
	video.Next = func() (image.Image, error) {
		select {
		case frame := <-frames:
			return frame, nil
		case <-saving.Done():
			return nil, saving.Err()
		}
	}
	writer.Go(func() {
		written <- r.write(saving, result, video)
		abandon() // so that a failed write stops the decoding
	})

	// The last frame is held back, so that no file appears unless all of the decoding succeeds.
	var held image.Image
	err := decode(func(frame image.Image) error {
		if held != nil {
			frames <- held
		}
		held = frame
		return saving.Err()
	})
	if err != nil && !errors.Is(err, saving.Err()) {
		return err
	}
	if err == nil && held != nil {
		frames <- held
	}
	if err := <-written; err != nil {
		return writeError(ctx, r.paths[result], err)
	}
	r.saved++
	return nil
}

// write applies the rules again just before the files get their names, since the job may have taken hours.
func (r *Results) write(ctx context.Context, result int, video media.Video) error {
	var stale []string
	output := r.outputs[result]
	output.BeforeCommit = func() (err error) {
		stale, err = r.check(result, video.Contents())
		return err
	}
	if err := output.Save(ctx, video); err != nil {
		return writeError(ctx, r.paths[result], err)
	}
	defer r.storeRecord()
	r.noteWritten(result, output.Paths(video.Contents()))
	for _, path := range stale {
		err := os.Remove(path)
		if err != nil && !os.IsNotExist(err) {
			return fault.Errorf(fault.ErrOutput, "%s is written, but an older file of it remains: %w", r.paths[result], err)
		}
		delete(r.earlier, filepath.Base(path))
	}
	return nil
}
