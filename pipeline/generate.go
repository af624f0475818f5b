package pipeline

import (
	"context"
	"errors"
	"image"

	"github.com/reel/reel/media"
)

// Generate makes a clip. It plans every stage before it runs the first, so a job that cannot finish fails at once.
// Cancelling the context ends it within a fraction of a step.
func (p *Pipeline) Generate(ctx context.Context, request Request) (*Clip, error) {
	return withJob(ctx, p, request, func(j *job) (clip *Clip, err error) {
		clip = &Clip{FPS: j.FPS}
		err = p.generate(ctx, j, func(sound *Sound, decode func(keep func(image.Image) error) error) error {
			clip.Sound = sound
			return decode(func(frame image.Image) error {
				clip.Frames = append(clip.Frames, frame)
				return nil
			})
		})
		if err != nil {
			return nil, err
		}
		return clip, nil
	})
}

// GenerateFile makes a clip and saves it as Clip.SaveContext does, writing frames while later ones decode.
// It fits the request to the file as ResolveFor does, which alone gives notice of an uncompressed MP4.
func (p *Pipeline) GenerateFile(ctx context.Context, request Request, path string) error {
	request, output, _, err := p.resolveFor(ctx, request, path)
	if err != nil {
		return err
	}
	_, err = withJob(ctx, p, request, func(j *job) (any, error) {
		return nil, p.generate(ctx, j, func(sound *Sound, decode func(keep func(image.Image) error) error) error {
			return saveWhileDecoding(ctx, output, path, j, sound, decode)
		})
	})
	return err
}

// saveWhileDecoding decodes on the caller's goroutine, which callbacks are promised, and saves on another.
func saveWhileDecoding(ctx context.Context, output *media.Output, path string, j *job, sound *Sound, decode func(func(image.Image) error) error) error {
	contents := j.contents()
	frames, saved := make(chan image.Image, contents.Frames), make(chan error, 1)
	saving, abandon := context.WithCancel(ctx)
	defer abandon()
	clip := media.Clip{Frames: contents.Frames, Size: image.Pt(j.Width, j.Height), FPS: j.FPS, Sound: sound.forMedia()}
	clip.Next = func() (image.Image, error) {
		select {
		case frame := <-frames:
			return frame, nil
		case <-saving.Done():
			return nil, saving.Err()
		}
	}
	go func() {
		saved <- output.Save(saving, clip)
		abandon()
	}()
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
		abandon()
		<-saved
		return err
	}
	if err == nil && held != nil {
		frames <- held
	}
	return outputError(ctx, path, <-saved)
}

// generate runs all stages but the last, which finish starts by calling decode.
func (p *Pipeline) generate(ctx context.Context, j *job, finish func(sound *Sound, decode func(keep func(image.Image) error) error) error) (err error) {
	all, err := p.planAll(j)
	if err != nil {
		return err
	}
	if all.fitTogether { // the diffusion model then arrives while the text encoder runs
		all.text.following = all.step.graph
		defer func() { err = errors.Join(err, all.step.unload()) }()
	}
	encoding, err := p.encode(ctx, j, all.text)
	if err != nil {
		return err
	}
	latents, err := p.denoise(ctx, j, all.step, encoding)
	var sound *Sound
	if err == nil && all.audio != nil {
		sound, err = p.decodeAudio(ctx, j, all.audio, latents)
	}
	if err != nil {
		return err
	}
	return finish(sound, func(keep func(image.Image) error) error {
		if all.video == nil {
			return nil
		}
		return p.decodeVideo(ctx, j, all.video, latents, keep)
	})
}

// withJob resolves a request and does the work when it is this call's turn on the device.
func withJob[T any](ctx context.Context, p *Pipeline, request Request, work func(*job) (T, error)) (none T, err error) {
	j, err := p.resolve(request)
	if err != nil {
		return none, err
	}
	if err := p.acquire(ctx); err != nil {
		return none, err
	}
	defer p.release()
	return work(j)
}
