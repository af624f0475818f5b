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

// QueuedFrames is how far decoding may run ahead of saving, in frames of 8 bits.
const QueuedFrames = 256

// Save writes one result.
func Save(ctx context.Context, files Files, video media.Video, protected Protected) error {
	files.Count = 1
	r, err := Prepare(ctx, files, video.Contents(), protected)
	if err != nil {
		return err
	}
	return r.write(ctx, 0, video)
}

// SaveNext writes the next result while decode is still producing its frames. decode runs on the caller's goroutine, as
// pipeline promises of its callbacks, and passes each frame to emit. audio may be nil.
func (r *Results) SaveNext(ctx context.Context, audio *media.Audio, parameters string, decode func(emit func(image.Image) error) error) error {
	result := r.saved
	queued := QueuedFrames
	if r.outputs[result].IsDeep() {
		queued /= 2
	}
	frames := make(chan image.Image, min(r.Contents.Frames, queued))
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
	send := func() {
		select {
		case frames <- held:
		case <-saving.Done():
		}
	}
	err := decode(func(frame image.Image) error {
		if held != nil {
			send()
		}
		held = frame
		return saving.Err()
	})
	if err != nil && !errors.Is(err, saving.Err()) {
		return err
	}
	if err == nil && held != nil {
		send()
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
