package pipeline

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
)

func (p *Pipeline) resolveHires(j *job) error {
	if j.Hires == nil {
		return nil
	}
	h := new(*j.Hires)
	j.Hires, h.Scale = h, cmp.Or(h.Scale, 2)
	switch name := p.files.Family.Name; {
	case p.animator != nil && h.Scale != 2:
		return fault.Errorf(ErrRequest, "the second stage's scale is %v; the upscaler of %s doubles the size, so leave it out", h.Scale, name)
	case p.animator == nil && h.Upscaler != "":
		return fault.Errorf(ErrRequest, "reel enlarges the latent of %s itself, and runs no upscaler such as %q; leave it out", name, h.Upscaler)
	}
	err := cmp.Or(checkRange("the second stage's scale", &h.Scale, 1, 8), checkRange("the second stage's strength", h.Strength, 0.01, 1),
		checkRange("the number of the second stage's steps", new(float64(cmp.Or(h.Steps, 1))), 1, maxSteps))
	if err != nil {
		return err
	}
	return checkSize(p.resultSize(&j.Request))
}

// resultSize is that of a resolved request's frames.
func (p *Pipeline) resultSize(r *Request) models.Size {
	size := r.size()
	if r.Hires != nil {
		size.Width, size.Height = int(math.Round(float64(size.Width)*r.Hires.Scale)), int(math.Round(float64(size.Height)*r.Hires.Scale))
	}
	return p.model.Fit(size)
}

func (p *Pipeline) addSecondRound(ctx context.Context, j *job) (err error) {
	h, first := j.Hires, j.rounds[0]
	if p.animator != nil {
		if err := p.openUpscaler(ctx, j); err != nil {
			return err
		}
	}
	loras, needsLoRA := h.LoRAs, j.preset.Refining != nil && !j.preset.Distilled
	if needsLoRA && len(loras) == 0 {
		if loras, err = p.refiningLoRAs(ctx, j); err != nil {
			return err
		}
	}
	changes, err := p.openLoRAs(j, loras)
	if err != nil {
		return err
	}
	second := &round{
		stage: StageRefine, guidance: first.guidance, changes: slices.Concat(first.changes, changes), dropsSound: needsLoRA,
		layout: p.layOut(j, p.resultSize(&j.Request), false),
	}
	j.rounds = append(j.rounds, second)
	distilled := j.preset.Refining != nil && (!needsLoRA || len(loras) > 0)
	if distilled {
		second.guidance = slices.Repeat([]models.Guidance{models.Unguided}, len(first.guidance))
	}
	switch {
	case len(h.Sigmas) > 0:
		second.sigmas, err = j.checkedSigmas(h.Sigmas)
	case distilled && h.Strength == nil:
		second.sigmas = schedule.Resampled(j.preset.Refining, cmp.Or(h.Steps, len(j.preset.Refining)-1))
	default:
		second.sigmas, err = j.hiresSigmas(cmp.Or(h.Steps, j.Steps), *cmp.Or(h.Strength, new(0.7)))
		if err == nil && needsLoRA && !distilled {
			j.noticef("no distilled LoRA is given for the second stage, so it runs the last %d steps of a guided schedule, "+
				"which is slower", len(second.sigmas)-1)
		}
	}
	return err
}

// refiningLoRAs gives the distilled LoRA for a second stage that names none, if there is one. That stage keeps the
// first one's LoRAs, so one that is already there is only brought up to a weight of 1.
func (p *Pipeline) refiningLoRAs(ctx context.Context, j *job) ([]LoRA, error) {
	if first := j.distillation; first != nil {
		return []LoRA{{first.Path, new(max(1-first.weight(), 0))}}, nil
	}
	path, err := p.onDemand(ctx, models.HiresLoRA)
	if path == "" {
		return nil, err
	}
	return []LoRA{{Path: path}}, nil
}

func (p *Pipeline) openUpscaler(ctx context.Context, j *job) (err error) {
	path := j.Hires.Upscaler
	if path == "" {
		if path, err = p.onDemand(ctx, models.Upscaler); path == "" {
			return cmp.Or[error](err, &PartError{Part: PartUpscaler})
		}
	}
	mapped, err := p.openExtra(j, path)
	if err != nil {
		return err
	}
	set := mapped.Copy()
	p.files.NoteTensors(set)
	if j.upscale, err = p.animator.LoadUpscaler(set); err != nil {
		return fault.Errorf(ErrModel, "%s: %w; use the latent upscaler of %s", set.Path, err, p.files.Family.Name)
	}
	p.files.ReportUnused(set.Path, set.Unused())
	return nil
}

func (p *Pipeline) planUpscale(j *job) (*graph, error) {
	from, to := j.rounds[0].streams[videoStream], j.last().streams[videoStream]
	return p.compile(j, stageSpec{stage: StageUpscale, slot: "upscaler", precision: p.precision}, func(g *graph) {
		g.inputs = []*ggml.Tensor{ggml.Input("", ggml.F32, from.Grid...)}
		if j.upscale != nil {
			g.outputs = []*ggml.Tensor{j.upscale(g.inputs[0])}
			return
		}
		g.outputs = []*ggml.Tensor{interpolated(interpolated(g.inputs[0], 1, to.Grid[1]), 2, to.Grid[2])}
	})
}

// interpolated resizes an axis of [frames, rows, columns, channels] linearly, with half-pixel centres.
func interpolated(x *ggml.Tensor, axis, size int) *ggml.Tensor {
	n := x.Dim(axis)
	before, after, share := make([]int32, size), make([]int32, size), make([]float32, size)
	for i := range size {
		at, fraction := math.Modf(max(0, (float64(i)+0.5)*float64(n)/float64(size)-0.5))
		before[i], after[i], share[i] = int32(at), int32(min(int(at)+1, n-1)), float32(fraction)
	}
	order := []int{0, 1, 2, 3}
	order[0], order[axis] = axis, 0
	x = x.Permute(order...)
	pick := func(index []int32) *ggml.Tensor {
		return x.Reshape(n, -1).Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), size))
	}
	low := pick(before)
	return pick(after).Sub(low).Mul(ggml.Const(share, size, 1)).Add(low).Reshape(size, x.Dim(1), x.Dim(2), x.Dim(3)).Permute(order...)
}
