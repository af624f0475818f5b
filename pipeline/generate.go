package pipeline

import (
	"context"
	"errors"
	"image"
	"slices"

	"github.com/reel/reel/internal/fault"
)

// Generate makes a clip. It plans every stage before it runs the first, so a job that cannot finish fails at once.
// Cancelling the context ends it within a fraction of a step. If decoding fails or is canceled, the error is an
// UnfinishedError. With ErrSoundLost there is a clip too.
func (p *Pipeline) Generate(ctx context.Context, request Request) (*Clip, error) {
	return withJob(ctx, p, request, func(j *job) (*Clip, error) {
		all, latents, err := p.planAndSample(ctx, j, 1)
		if err != nil {
			return nil, err
		}
		return p.decodeClip(ctx, j, all, latents[0])
	})
}

// planAndSample makes a number of takes, all of which go through a stage while its weights are on the device.
func (p *Pipeline) planAndSample(ctx context.Context, j *job, count int) (decoders, []*Latents, error) {
	all, err := p.planAll(j)
	if err != nil {
		return decoders{}, nil, err
	}
	latents, err := p.sample(ctx, j, &all, count)
	return all.decoders, latents, err
}

// decodeFunc runs the last stage, and gives keep each frame.
type decodeFunc func(keep func(image.Image) error) error

// finish decodes takes and hands each on. A take whose sound alone is not finite goes on without it.
func (p *Pipeline) finish(ctx context.Context, j *job, all decoders, latents []*Latents, use func(take int, sound *Sound, decode decodeFunc) error) error {
	var err, soundLost error
	sounds := make([]*Sound, len(latents))
	for i := 0; i < len(latents) && err == nil && !j.NoSound; i++ {
		if sounds[i], err = p.decodeAudio(ctx, j, all.audio, latents[i]); errors.Is(err, ErrNotFinite) && !j.NoFrames {
			soundLost, err = fault.Errorf(ErrSoundLost, "the picture is kept, but without sound: %s", err.Error()), nil
		}
	}
	done := 0
	for ; done < len(latents) && err == nil; done++ {
		err = use(done, sounds[done], func(keep func(image.Image) error) error {
			if j.NoFrames {
				return nil
			}
			return p.decodeVideo(ctx, j, all.video, latents[done], keep)
		})
	}
	if err != nil {
		return &UnfinishedError{Err: err, Latents: latents[max(done-1, 0):]}
	}
	return soundLost
}

func (p *Pipeline) decodeClip(ctx context.Context, j *job, all decoders, latents *Latents) (*Clip, error) {
	clip := &Clip{FPS: j.FPS, Parameters: p.decodedParameters(latents), inputs: slices.Concat(latents.inputs, p.inputsOf(j))}
	j.Trace.protect(clip.inputs)
	err := p.finish(ctx, j, all, []*Latents{latents}, func(_ int, sound *Sound, decode decodeFunc) error {
		clip.Sound = sound
		return decode(func(frame image.Image) error {
			clip.Frames = append(clip.Frames, frame)
			return nil
		})
	})
	if err != nil && !errors.Is(err, ErrSoundLost) {
		return nil, err
	}
	return clip, err
}
