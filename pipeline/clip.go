package pipeline

import (
	"context"
	"image"
	"slices"

	"github.com/reel/reel/media"
)

// Clip is a result. A program may also make or change one, and save that.
type Clip struct {
	Frames []image.Image
	FPS    float64
	Sound  *Sound // nil if there is none
}

// Sound is samples from -1 to 1, the channels of each instant side by side.
type Sound struct {
	SampleRate int
	Channels   int
	Samples    []float32
}

func (s *Sound) forMedia() *media.Sound {
	if s == nil {
		return nil
	}
	return &media.Sound{Rate: s.SampleRate, Channels: s.Channels, Samples: s.Samples}
}

// Save is SaveContext that cannot be cancelled.
func (c *Clip) Save(path string) error { return c.SaveContext(context.Background(), path) }

// SaveContext writes the clip in the format that the path's extension names:
//
//	clip.mp4        frames and sound; compressed if ffmpeg is on PATH
//	one.png, .jpg   a clip of one frame
//	frame_%04d.png  a file for each frame, counted from 0, and the sound in frame.wav
//	sound.wav       the sound
//
// Missing folders are made. A file appears, or replaces another, only when it is whole.
func (c *Clip) SaveContext(ctx context.Context, path string) error {
	if slices.Contains(c.Frames, nil) {
		return failf(ErrRequest, "a frame of the clip is nil")
	}
	if s := c.Sound; s != nil && (s.SampleRate < 1 || s.Channels < 1 || s.Channels > 8 || len(s.Samples) == 0 || len(s.Samples)%s.Channels != 0) {
		return failf(ErrRequest, "%d samples in %d channels at %d Hz are no sound", len(s.Samples), s.Channels, s.SampleRate)
	}
	clip := media.ClipOf(c.Frames, c.FPS, c.Sound.forMedia())
	output, err := media.ParseOutput(path)
	if err == nil {
		err = output.Save(ctx, clip)
	}
	return outputError(ctx, path, err)
}

func outputError(ctx context.Context, path string, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return failf(ErrOutput, "cannot write %s: %w", path, err)
}

// ResolveFor is Resolve for a clip that is to be saved at a path. It checks that saving will work, before the
// costly part, and fits the request to the file: one frame by default for a picture, no frames for a WAV.
func (p *Pipeline) ResolveFor(ctx context.Context, request Request, path string) (Request, error) {
	request, _, notice, err := p.resolveFor(ctx, request, path)
	if notice != "" {
		p.noticef("%s", notice)
	}
	return request, err
}

func (p *Pipeline) resolveFor(ctx context.Context, request Request, path string) (_ Request, _ *media.Output, notice string, _ error) {
	output, err := media.ParseOutput(path)
	if err != nil {
		return Request{}, nil, "", outputError(ctx, path, err)
	}
	if output.Kind == media.Picture && request.Frames == 0 {
		request.Frames = 1
	}
	request.NoFrames = request.NoFrames || output.Kind == media.Audio
	if request, err = p.Resolve(request); err != nil {
		return Request{}, nil, "", err
	}
	notice, err = output.Check(ctx, request.contents())
	return request, output, notice, outputError(ctx, path, err)
}

// contents describes the clip of a resolved request.
func (r *Request) contents() media.Contents {
	contents := media.Contents{Frames: r.Frames, Width: r.Width, Height: r.Height, Sound: !r.NoSound}
	if r.NoFrames {
		contents.Frames = 0
	}
	return contents
}
