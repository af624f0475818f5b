package pipeline

import (
	"cmp"
	"context"
	"errors"
	"image"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
)

// Clip is a result. A program may also make or change one, and save that.
type Clip struct {
	Frames []image.Image
	FPS    float64
	Sound  *Sound // nil if there is none
	// Parameters is saved in the file, for ReadSettings and for other programs. Generate fills it in.
	Parameters string

	path   string     // that it was read from
	sha256 string     // of that file, in hex
	inputs inputFiles // that it was made from
}

// Save is SaveContext that cannot be cancelled.
func (c *Clip) Save(path string) error { return c.SaveContext(context.Background(), path) }

// SaveContext writes the clip in the format that the path's extension names:
//
//	clip.mp4, .webm, .avi   frames and sound; an MP4 is compressed only if ffmpeg is on PATH
//	clip.gif, .webp         frames, and the sound in clip.wav
//	one.png, .jpg           a clip of one frame
//	frame_%04d.png          a file for each frame, counted from 0, and the sound in frame.wav
//	sound.wav               the sound
//
// Missing folders are made. A file appears, or replaces another, only when it is whole. It never replaces a file that
// the clip was made from. A WAV or a frame replaces only what an earlier save to the same path wrote, and the frames
// that the earlier one had beyond these are removed.
func (c *Clip) SaveContext(ctx context.Context, path string) error {
	if c == nil {
		return fault.Errorf(ErrRequest, "the clip is nil")
	}
	if err := cmp.Or(ended(ctx), checkImages(c.Frames...), c.Sound.check()); err != nil {
		return err
	}
	clip := media.VideoOf(c.Frames, c.FPS, c.Sound.forMedia())
	clip.Parameters = c.Parameters
	inputs := append(newInputFiles(c.path), c.inputs...)
	out, err := newOutputs(ctx, Files{Path: path}, clip.Contents(), inputs)
	if err != nil {
		return err
	}
	return out.save(ctx, 0, clip)
}

func outputError(ctx context.Context, path string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, ErrOutput):
		return err
	}
	return fault.Errorf(ErrOutput, "cannot write %s: %w", path, err)
}
