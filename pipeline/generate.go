package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Generate makes an image or a video. It plans every stage before it runs the first, so a job that cannot finish fails
// at once. Canceling the context ends it within a fraction of a step. If decoding fails or is canceled, the error is an
// UnfinishedError. With ErrSoundLost there is a result too.
func (p *Pipeline) Generate(ctx context.Context, request Request) (*Clip, error) {
	return withJob(ctx, p, request, func(j *job) (*Clip, error) {
		j.holdsFrames = true
		graphs, err := p.compileAll(j, p.newPreloader(ctx, j))
		if err != nil {
			return nil, err
		}
		latents, err := p.sample(ctx, j, graphs, 1)
		if err != nil {
			return nil, err
		}
		return p.decodeClip(ctx, j, graphs.decoders, latents[0])
	})
}

// Denoise encodes the request's inputs and runs the diffusion model, in two stages if the request has Hires. The
// encoding stands for the request's prompts, as Request.Encoding does.
func (p *Pipeline) Denoise(ctx context.Context, request Request, encoding *Encoding) (*Latents, error) {
	request.Encoding = cmp.Or(encoding, &Encoding{}) // which its check refuses
	return withJob(ctx, p, request, func(j *job) (*Latents, error) {
		graphs, preload := &jobGraphs{}, p.newPreloader(ctx, j)
		embeddings, err := p.compilePrompts(j, graphs, preload)
		if err != nil {
			return nil, err
		}
		if err := p.compileSampling(j, graphs, embeddings, preload); err != nil {
			return nil, err
		}
		latents, err := p.sample(ctx, j, graphs, 1)
		if err != nil {
			return nil, err
		}
		return latents[0], nil
	})
}

// condition runs the stages before denoising.
func (p *Pipeline) condition(ctx context.Context, j *job, graphs *jobGraphs) (c conditioning, err error) {
	c.inpainting = j.inpainting()
	if c.latents, err = p.encodeConditions(ctx, j, graphs.encoders, c.inpainting); err != nil {
		return c, err
	}
	if err := p.encodePrompts(ctx, j, graphs); err != nil {
		return c, err
	}
	c.embeddings = j.Encoding.embeddings
	return c, nil
}

// encodePrompts gives a job its encoding, unless it has one.
func (p *Pipeline) encodePrompts(ctx context.Context, j *job, graphs *jobGraphs) error {
	if j.Encoding != nil {
		return nil
	}
	encodings, err := p.encodeText(ctx, graphs.text)
	if err == nil {
		j.Encoding = encodings[0]
	}
	return err
}

// sample runs the stages before decoding for a batch of count items, all of which go through a phase while its weights
// are on the device. If it fails after it has finished some, the error is an UnfinishedError.
func (p *Pipeline) sample(ctx context.Context, j *job, graphs *jobGraphs, count int) ([]*Latents, error) {
	c, err := p.condition(ctx, j, graphs)
	if err != nil {
		return nil, err
	}
	items := make([]*denoise.Item, count)
	for i := range items {
		if items[i], err = denoise.NewItem(j.Seed+int64(i), j.RNG, j.SamplerRNG); err != nil {
			return nil, err
		}
	}
	// Of the items that have finished them: the results of the last phase, and those of the stage before hires.
	var results, drafts []*Latents
	phases, chained := graphs.phases[0], len(j.windows) > 1
	for from, to := 0, 1; from < len(phases); from, to = to, to+1 {
		// The next window needs this one's result, so there a whole stage's phases run in turn.
		for chained && to < len(phases) && phases[to].Hires == phases[from].Hires {
			to++
		}
		if !chained {
			if err := p.upscale(ctx, j, phases[from], items); err != nil {
				return nil, unfinishedSampling(ctx, j, results, drafts, err)
			}
		}
		for i, item := range items {
			c.item, c.items = i, count
			if chained {
				err = p.runWindows(ctx, j, graphs, from, to, c, item)
			} else {
				err = p.runPhase(ctx, j, phases[from], c, item)
			}
			if err != nil {
				return nil, unfinishedSampling(ctx, j, results, drafts, err)
			}
			if to == len(phases) {
				results = append(results, p.latentsOf(j, i, item, c))
			} else if !phases[from].Hires && phases[to].Hires && phases[from].Steps() > 0 && !j.TemporalUpscale {
				drafts = append(drafts, p.latentsOf(j.withoutHires(), i, item, c))
			}
		}
	}
	j.Trace.addSampling(j.recipe, results[count-1])
	if err := p.executor.Retire(); err != nil {
		return nil, unfinishedSampling(ctx, j, results, drafts, err)
	}
	return results, nil
}

func (p *Pipeline) upscale(ctx context.Context, j *job, phase phaseGraphs, items []*denoise.Item) error {
	if phase.upscale == nil {
		return nil
	}
	for _, item := range items {
		upscaled, err := p.compute(ctx, j, phase.upscale, [][]float32{item.Latents[models.VideoStream]})
		if err != nil {
			return err
		}
		item.Latents[models.VideoStream] = upscaled[0]
	}
	return nil
}

// withoutHires is the job that ends with this one's first stage, and so has the settings of that stage's result.
func (j *job) withoutHires() *job {
	shorter := *j
	shorter.Hires, shorter.lastSize = nil, j.params.Size
	if !j.framing.IsZero() {
		content := frames.Even(j.framing.ContentIn(sidesOf(j.size()), sidesOf(j.lastSize)))
		shorter.framing = frames.Framing{Content: content, Output: content}
		shorter.sizing.asked = content
	}
	return &shorter
}

// latentsOf is the result of a batch item that has finished the job's last phase.
func (p *Pipeline) latentsOf(j *job, index int, item *denoise.Item, c conditioning) *Latents {
	l := &Latents{
		family: p.files.Family.Name, size: j.lastSize, parameters: settings.WithCustom(p.parameters(j, index), j.customParts(item)...),
		layout: p.model.Streams(j.lastSize), streams: slices.Clone(item.Latents), inputs: p.inputsOf(j),
		framing: j.framing, overlay: c.inpainting.Overlay, frames: j.Frames, splice: j.splice,
	}
	if item.AudioLost {
		l.streams[models.AudioStream] = slices.Repeat([]float32{float32(math.NaN())}, len(item.Latents[models.AudioStream]))
	}
	if j.sound != nil {
		l.sound = j.sound.during(0, j.Frames, j.FPS)
	}
	if j.splice != nil {
		l.source = j.InitVideo
	}
	return l
}

// customParts names what a program has put into a batch item's result that no option can say.
func (j *job) customParts(item *denoise.Item) (parts []string) {
	if j.Encoding.custom {
		parts = append(parts, settings.CustomEmbeddings)
	}
	if j.InitLatents != nil || item.Changed {
		parts = append(parts, settings.CustomLatents)
	}
	if j.CustomSampler != nil {
		parts = append(parts, settings.CustomSampler)
	}
	return parts
}

// unfinishedSampling adds to an error the results that are worth keeping. Drafts lack the hires stage, and are kept
// only on cancellation: a caller that answers a failure by decoding the latents expects the size that it asked for.
func unfinishedSampling(ctx context.Context, j *job, results, drafts []*Latents, err error) error {
	if ctx.Err() != nil && len(drafts) > len(results) {
		size := j.framing.ContentIn(sidesOf(j.size()), sidesOf(j.lastSize))
		err = fmt.Errorf("%w before the second stage ended; %d of the kept latents are the first stage's, at %dx%d",
			err, len(drafts)-len(results), size.X, size.Y)
		results = append(results, drafts[len(results):]...)
	}
	if len(results) == 0 {
		return err
	}
	return &UnfinishedError{Err: err, Latents: results}
}
