package pipeline

import (
	"context"
	"fmt"
	"image"
	"math"
	"slices"
)

// sample runs the stages before decoding, for a batch of count items. If it fails after it has finished some, the
// error is an UnfinishedError.
func (p *Pipeline) sample(ctx context.Context, j *job, all *jobPlan, count int) ([]*Latents, error) {
	if j.Mask != nil {
		j.inpainting = j.newInpainting()
	}
	for _, e := range all.encoders {
		if err := p.runEncoder(ctx, j, e); err != nil {
			return nil, err
		}
	}
	if j.Encoding == nil {
		encodings, err := p.encodeText(ctx, all.text)
		if err != nil {
			return nil, err
		}
		j.Encoding = encodings[0]
	}
	items := make([]*take, count)
	for i := range items {
		items[i] = j.newTake(i)
	}
	var results []*Latents // of each item, from the last phase that it has finished
	for phase, d := range all.steps {
		if phase > 0 {
			if err := p.upscale(ctx, j, all.upscale, items); err != nil {
				return nil, unfinishedSampling(ctx, j, results, 0, err)
			}
		}
		for i, item := range items {
			if err := p.denoise(ctx, j, d, item); err != nil {
				complete := 0
				if d.round == j.last() {
					complete = i
				}
				return nil, unfinishedSampling(ctx, j, results, complete, err)
			}
			latents := p.latentsOf(j.through(phase), i, item)
			if phase == 0 {
				results = append(results, latents)
			} else {
				results[i] = latents
			}
		}
	}
	for s, stream := range j.last().streams {
		j.Trace.add("latent."+stream.Name, results[count-1].streams[s], stream.Grid, stream.Order)
	}
	j.Trace.addSigmas(j.rounds[0].sigmas)
	j.Trace.protect(results[0].inputs)
	return results, nil
}

func (p *Pipeline) upscale(ctx context.Context, j *job, upscaler *graph, items []*take) error {
	for _, item := range items {
		err := p.runOnce(ctx, j, upscaler, item.latents[:1], func(_ int, values []float32) error {
			item.latents[videoStream] = slices.Clone(values)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// through is the job that ends with a phase of this one, and so has the settings of that phase's result.
func (j *job) through(phase int) *job {
	if phase == len(j.rounds)-1 {
		return j
	}
	shorter := *j
	shorter.Hires = nil
	shorter.rounds = j.rounds[:phase+1]
	if j.framing != (framing{}) {
		content := even(j.contentIn(image.Pt(j.Width, j.Height)))
		shorter.framing, shorter.sizing.asked = framing{content, content}, content
	}
	return &shorter
}

// latentsOf is the result of a batch item that has finished the job's last phase.
func (p *Pipeline) latentsOf(j *job, index int, item *take) *Latents {
	l := &Latents{
		family: p.files.Family.Name, size: j.last().size, parameters: p.parameters(j, index),
		layout: j.last().streams, streams: slices.Clone(item.latents), inputs: p.inputsOf(j),
		framing: j.framing, overlay: j.inpainting.overlay,
	}
	if item.audioLost {
		l.streams[audioStream] = slices.Repeat([]float32{float32(math.NaN())}, len(item.latents[audioStream]))
	}
	if j.Audio != nil {
		l.sound = j.Audio.during(0, j.Frames, j.FPS)
	}
	return l
}

// unfinishedSampling adds to an error the results that are worth keeping. The first complete of them have finished
// every phase. The others lack the hires phase, and are kept only on cancellation: a caller that answers a failure by
// decoding the latents expects the size that it asked for.
func unfinishedSampling(ctx context.Context, j *job, results []*Latents, complete int, err error) error {
	if ctx.Err() == nil {
		results = results[:complete]
	}
	if len(results) == 0 {
		return err
	}
	if len(results) > complete {
		size := j.contentIn(image.Pt(j.Width, j.Height))
		err = fmt.Errorf("%w before the second stage ended; %d of the kept latents are the first stage's, at %dx%d",
			err, len(results)-complete, size.X, size.Y)
	}
	return &UnfinishedError{Err: err, Latents: results}
}
