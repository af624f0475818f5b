package pipeline

import "context"

// Generate makes a clip. It plans every stage before it runs the first, so a job that cannot finish fails at once.
// Cancelling the context ends it within a fraction of a step.
func (p *Pipeline) Generate(ctx context.Context, request Request) (*Clip, error) {
	return withJob(ctx, p, request, func(j *job) (*Clip, error) {
		text, err := p.planText(j)
		if err != nil {
			return nil, err
		}
		step, err := p.planDenoise(j, text.outputs)
		var video, audio *graph
		if err == nil && !j.NoFrames {
			video, err = p.planVideo(j)
		}
		if err == nil && !j.NoSound {
			audio, err = p.planAudio(j)
		}
		if err != nil {
			return nil, err
		}

		encoding, err := p.encode(ctx, j, text)
		if err != nil {
			return nil, err
		}
		latents, err := p.denoise(ctx, j, step, encoding)
		clip := &Clip{FPS: j.FPS}
		if err == nil && video != nil {
			clip.Frames, err = p.decodeVideo(ctx, j, video, latents, true)
		}
		if err == nil && audio != nil {
			clip.Sound, err = p.decodeAudio(ctx, j, audio, latents)
		}
		if err != nil {
			return nil, err
		}
		return clip, nil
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
