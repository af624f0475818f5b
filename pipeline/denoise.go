package pipeline

import (
	"cmp"
	"context"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/sampler"
	"github.com/reel/reel/pipeline/internal/stepcache"
)

// Denoise encodes what is given and runs the diffusion model, in two stages if the request has Hires. The encoding
// stands for the request's prompts, as Request.Encoding does.
func (p *Pipeline) Denoise(ctx context.Context, request Request, encoding *Encoding) (*Latents, error) {
	request.Encoding = cmp.Or(encoding, &Encoding{}) // which check refuses
	return withJob(ctx, p, request, func(j *job) (_ *Latents, err error) {
		var all jobPlan
		var contexts [][]*ggml.Tensor
		if j.Encoding != nil {
			contexts, err = j.Encoding.contexts, j.Encoding.check(p, j)
		} else if all.text, err = p.planText(j); err == nil {
			contexts = all.text.contextsOf(0, all.text.outputs)
		}
		if err == nil {
			err = p.planSampling(j, &all, contexts)
		}
		if err != nil {
			return nil, err
		}
		latents, err := p.sample(ctx, j, &all, 1)
		if err != nil {
			return nil, err
		}
		return latents[0], nil
	})
}

// denoising is the graph of a round's step. Its inputs are the latents, the noise level and the contexts; its outputs
// are, stream after stream, the estimate of each pass.
type denoising struct {
	*graph
	round   *round
	guide   *guidance.Plan
	noise   [][]float32 // from a file, or nil
	preview *graph      // may be nil
}

func (p *Pipeline) levelInput(preset string) *ggml.Tensor {
	return ggml.Input("", ggml.F32, len(p.model.Level(preset, 1)))
}

// planDenoise uses only the shapes of the contexts.
func (p *Pipeline) planDenoise(j *job, r *round, contexts [][]*ggml.Tensor) (d denoising, err error) {
	d.round = r
	spec := stageSpec{stage: r.stage, slot: "step", precision: p.precision, changes: r.changes, reused: len(r.sigmas) > 2, allowsFP8: true}
	if j.OnPreview != nil {
		if d.preview, err = p.planPreview(j, r); err != nil {
			return d, err
		}
		spec.reserved = d.preview.memory
	}
	d.graph, err = p.compile(j, spec, func(g *graph) {
		g.skipsFiniteCheck = true // estimate checks each stream by itself
		step := models.Step{Size: r.size, Preset: j.Preset, Level: p.levelInput(j.Preset), Keyframes: r.keyframes, Masks: r.masks()}
		if j.EmbeddedGuidance != nil {
			step.Embedded = *j.EmbeddedGuidance
		}
		for s, stream := range r.streams {
			step.Latents = append(step.Latents, ggml.Input("", ggml.F32, r.tokens[s], stream.Channels))
		}
		var prompts [2][]*ggml.Tensor
		for i, context := range contexts {
			for _, c := range context {
				prompts[i] = append(prompts[i], ggml.Input("", ggml.F32, c.Shape...))
			}
		}
		g.inputs = slices.Concat(step.Latents, []*ggml.Tensor{step.Level}, prompts[0], prompts[1])
		d.guide = guidance.New(r.guidance, j.STGBlocks, prompts[0], prompts[1])
		step.Passes = d.guide.Passes
		estimates := p.model.Denoise(step)
		for s := range r.streams {
			for _, pass := range estimates {
				g.outputs = append(g.outputs, pass[s])
			}
		}
	})
	if err == nil {
		d.following = d.preview
		d.noise, err = j.fileNoise(r)
	}
	return d, err
}

// denoise takes a take through a round.
func (p *Pipeline) denoise(ctx context.Context, j *job, d denoising, t *take) error {
	r := d.round
	w := &walk{pipeline: p, job: j, denoising: d, canvases: p.start(j, r, t, d.noise), steps: len(r.sigmas) - 1}
	for _, c := range slices.Concat(j.Encoding.contexts...) {
		w.contexts = append(w.contexts, ggml.Reinterpret[float32](c.Data))
	}
	var latents [][]float32
	for _, c := range w.canvases {
		latents = append(latents, c.free)
	}
	estimate, skipped := sampler.Denoiser(func(step int, latents [][]float32, sigma float64) ([][]float32, error) {
		return w.estimate(ctx, step, latents, sigma)
	}), 0
	if j.StepCache > 0 {
		estimate = stepcache.Wrap(estimate, j.StepCache, w.steps, func() { skipped++ })
	}
	options := sampler.Options{Flow: j.flows(), Eta: j.Eta, Noise: func(s int) []float32 {
		return drawNoise(t.samplerSource, r.streams[s], r.tokens[s])
	}}
	if r.stage == StageDenoise {
		options.FirstStep = j.firstStep
	}
	err := p.withLoaded(ctx, j, d.graph, func() error {
		err := sampler.Run(j.Sampler, latents, r.sigmas, options, estimate)
		if err == nil {
			w.report(w.steps, 0)
		}
		return err
	})
	if err != nil {
		return err
	}
	if j.StepCache > 0 {
		j.noticef("the step cache saved %d of the model's runs in %d steps", skipped, w.steps)
	}
	for s, stream := range r.streams {
		if latents[s] = w.canvases[s].blend(latents[s], 0)[:stream.Tokens*stream.Channels]; s == audioStream && r.dropsSound {
			latents[s] = t.latents[s]
		}
	}
	t.latents = latents
	if w.audioLost && j.Audio == nil && !r.dropsSound {
		t.audioLost = true
	}
	return nil
}

// walk is the state of a round between the sampler's calls.
type walk struct {
	pipeline *Pipeline
	job      *job
	denoising
	canvases []*canvas
	contexts [][]float32 // until they are on the device, where they stay
	steps    int

	estimates, guided [][]float32
	done              float64
	previewed         int // steps
	audioLost         bool
}

// report never goes back, though a sampler may run the model twice in a step.
func (w *walk) report(step int, fraction float64) {
	w.done = max(w.done, (float64(step)+fraction)/float64(w.steps))
	w.job.report(Progress{Stage: w.stage, Step: step, Steps: w.steps, Fraction: w.done})
}

func (w *walk) estimate(ctx context.Context, step int, free [][]float32, sigma float64) ([][]float32, error) {
	p, j, first := w.pipeline, w.job, w.estimates == nil
	if first {
		w.estimates, w.guided = make([][]float32, len(w.outputs)), make([][]float32, len(free))
	}
	w.report(step, 0)
	inputs := slices.Clone(free)
	for s, c := range w.canvases {
		if !first || c.noise == nil { // inpainting starts from the noise as it is
			inputs[s] = c.blend(free[s], sigma)
		}
	}
	inputs, w.contexts = append(append(inputs, p.model.Level(j.Preset, sigma)), w.contexts...), nil
	err := p.run(ctx, w.graph, inputs, func(i int, values []float32) error {
		w.estimates[i] = append(w.estimates[i][:0], values...)
		return nil
	}, func(fraction float64) { w.report(step, fraction) })
	if err != nil {
		return nil, err
	}
	var latentFactor float32
	if predictor, ok := p.model.(models.Predictor); ok {
		latentFactor = predictor.LatentFactor(j.Preset, sigma)
	}
	passes := len(w.guide.Passes)
	for s, stream := range w.round.streams {
		w.guided[s] = slices.Grow(w.guided[s][:0], len(free[s]))[:len(free[s])]
		w.guide.Combine(w.guided[s], s, w.estimates[s*passes:][:passes], inputs[s], latentFactor)
		if err := checkFinite(w.stage, w.guided[s]); err != nil {
			if s != audioStream || j.NoFrames {
				return nil, err
			}
			// The video attends to the audio latent, so that has to stay finite for the video to finish.
			clear(w.guided[s])
			w.audioLost = true
			j.noticef("the model's estimate of the audio is not finite; the video goes on without it")
		}
		if first && w.stage == StageDenoise {
			j.Trace.add("x0."+stream.Name, w.guided[s], []int{w.round.tokens[s], stream.Channels}, nil)
		}
	}
	if w.preview != nil && step+1 >= w.previewed+cmp.Or(j.PreviewInterval, 1) {
		w.previewed = step + 1
		err = p.preview(ctx, j, w.preview, w.canvases[videoStream].blend(w.guided[videoStream], 0))
	}
	return w.guided, err
}
