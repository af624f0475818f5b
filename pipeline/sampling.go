package pipeline

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/noise"
	"github.com/reel/reel/pipeline/internal/sampler"
)

const (
	maxSteps = 1000
	maxScale = 1000
)

// Samplers lists the values of Request.Sampler.
func Samplers() []string { return sampler.Names() }

// Schedules lists the values of Request.Schedule that every model takes. A model may have one of its own too.
func Schedules() []string { return schedule.Names() }

func (g Guidance) or(preset models.Guidance) Guidance {
	return Guidance{
		cmp.Or(g.CFG, &preset.CFG), cmp.Or(g.STG, &preset.STG), cmp.Or(g.Modality, &preset.Modality), cmp.Or(g.Rescale, &preset.Rescale),
	}
}

func (p *Pipeline) resolveGuidance(j *job) error {
	first := j.rounds[0]
	j.Guidance, j.AudioGuidance = j.Guidance.or(j.preset.Video), j.AudioGuidance.or(j.preset.Audio)
	for _, g := range []Guidance{j.Guidance, j.AudioGuidance}[:len(p.model.Streams(j.size()))] {
		for _, scale := range []*float64{g.CFG, g.STG, g.Modality, j.EmbeddedGuidance} {
			if scale != nil && !(math.Abs(*scale) <= maxScale) {
				return fault.Errorf(ErrRequest, "a guidance scale is %v; usual values are 0 to 10", *scale)
			}
		}
		if err := checkRange("the guidance rescale", g.Rescale, 0, 1); err != nil {
			return err
		}
		first.guidance = append(first.guidance, models.Guidance{CFG: *g.CFG, STG: *g.STG, Modality: *g.Modality, Rescale: *g.Rescale})
	}
	if j.Audio != nil {
		first.guidance[audioStream] = models.Unguided
	}
	if negative := *j.NegativePrompt; negative != "" && negative != j.preset.NegativePrompt && !guidance.NeedsNegative(first.guidance) {
		j.noticef("the negative prompt has no effect at a CFG scale of 1")
	}
	if j.preset.Embedded != 0 {
		j.EmbeddedGuidance = cmp.Or(j.EmbeddedGuidance, new(j.preset.Embedded))
	} else if j.EmbeddedGuidance != nil {
		j.noticef("this model takes no embedded guidance, so that has no effect; the CFG scale is what guides it")
	}
	if len(j.STGBlocks) == 0 {
		j.STGBlocks = slices.Clone(j.preset.STGBlocks)
	}
	switch video := first.guidance[videoStream]; {
	case p.animator == nil && (video.STG != 0 || video.Modality != 1 || j.STGBlocks != nil):
		return fault.Errorf(ErrRequest, "%s has no STG and no modality guidance; leave them out", p.files.Family.Name)
	case p.animator != nil && (slices.Min(j.STGBlocks) < 0 || slices.Max(j.STGBlocks) >= p.animator.Blocks()):
		return fault.Errorf(ErrRequest, "the STG blocks are %v; this model has blocks 0 to %d", j.STGBlocks, p.animator.Blocks()-1)
	}
	return nil
}

func (p *Pipeline) resolveSampling(j *job) (err error) {
	if skipper, ok := p.model.(models.Skipper); ok {
		err = checkRange("the CLIP skip", new(float64(cmp.Or(j.ClipSkip, 1))), 1, float64(skipper.MostClipSkip()))
	} else if j.ClipSkip != 0 {
		err = fault.Errorf(ErrRequest, "%s has no CLIP text encoder whose layers could be skipped; leave that out", p.files.Family.Name)
	}
	err = cmp.Or(err, checkRange("eta", j.Eta, 0, 1), checkRange("the step cache's threshold", &j.StepCache, 0, 1),
		checkRange("the flow shift", new(cmp.Or(j.FlowShift, 1)), 0.01, 1000),
		checkRange("the interval between previews", new(float64(j.PreviewInterval)), 0, maxSteps))
	if err == nil {
		j.RNG, err = choice("random generator", cmp.Or(j.RNG, "cuda"), noise.Kinds())
	}
	if err == nil && j.SamplerRNG != "" {
		j.SamplerRNG, err = choice("random generator", j.SamplerRNG, noise.Kinds())
	}
	if err == nil {
		j.Sampler, err = choice("sampler", cmp.Or(j.Sampler, j.preset.Sampler), sampler.Names())
	}
	if err == nil && j.Schedule != "" {
		j.Schedule, err = choice("schedule", j.Schedule, slices.Compact(slices.Sorted(slices.Values(append(Schedules(), j.preset.Schedule)))))
	}
	switch {
	case err != nil:
		return err
	case j.FlowShift != 0 && !j.flows():
		return fault.Errorf(ErrRequest, "%s is no flow model, so it has no flow shift; leave that out", p.files.Family.Name)
	case j.Eta != nil && !sampler.UsesEta(j.Sampler):
		j.noticef("eta has no effect on the sampler %s", j.Sampler)
	}
	first := j.rounds[0]
	if len(j.Sigmas) > 0 {
		first.sigmas, err = j.checkedSigmas(j.Sigmas)
		j.Steps = len(first.sigmas) - 1
		return err
	}
	j.Steps = cmp.Or(j.Steps, j.preset.Steps)
	if first.sigmas, err = j.scheduled(j.Steps); err == nil && j.Image != nil && p.animator == nil {
		first.sigmas, j.firstStep = j.img2imgSigmas(first.sigmas)
	}
	return err
}

func (j *job) flows() bool { return j.preset.Trained == nil }

// samplersSchedules are those that a sampler brings with it, to a model that was trained on a table of levels.
var samplersSchedules = map[string]string{"lcm": "lcm", "ddim_trailing": "trailing"}

// scheduleName is the schedule that the request names, or that its sampler brings, or else the preset's.
func (j *job) scheduleName() string {
	if j.flows() || j.Sampler == j.preset.Sampler {
		return cmp.Or(j.Schedule, j.preset.Schedule)
	}
	return cmp.Or(j.Schedule, samplersSchedules[j.Sampler], j.preset.Schedule)
}

func (j *job) sigmaTable() schedule.Table {
	if j.flows() {
		return schedule.FlowTable(cmp.Or(j.FlowShift, j.preset.Shift))
	}
	return j.preset.Trained
}

// scheduled gives the request's schedule for a number of steps.
func (j *job) scheduled(steps int) (sigmas []float64, err error) {
	if steps < 1 || steps > maxSteps {
		return nil, fault.Errorf(ErrRequest, "the number of steps is %d; use 1 to %d", steps, maxSteps)
	}
	own, shift := j.preset.Schedule, cmp.Or(j.FlowShift, j.preset.Shift)
	switch {
	case j.preset.Sigmas != nil && j.Schedule == "" && j.FlowShift == 0:
		return schedule.Resampled(j.preset.Sigmas, steps), nil
	case j.preset.Terminal > 0 && cmp.Or(j.Schedule, own) == own:
		return schedule.Shifted(steps, math.Log(shift), j.preset.Terminal), nil
	}
	sigmas, err = schedule.Named(j.scheduleName(), j.sigmaTable(), steps)
	if err != nil {
		return nil, fault.Errorf(ErrRequest, "%w", err)
	}
	return sigmas, nil
}

// checkedSigmas adds the final 0 if that is left out.
func (j *job) checkedSigmas(given []float64) ([]float64, error) {
	sigmas, highest := slices.Clone(given), float64(maxScale)
	if j.flows() {
		highest = 1
	}
	if len(sigmas) == 1 || sigmas[len(sigmas)-1] != 0 {
		sigmas = append(sigmas, 0)
	}
	if len(sigmas) > maxSteps+1 {
		return nil, fault.Errorf(ErrRequest, "there are %d sigmas; use up to %d steps", len(given), maxSteps)
	}
	for i, sigma := range sigmas[:len(sigmas)-1] {
		if !(sigma > sigmas[i+1] && sigma >= 1e-6 && sigma <= highest) {
			return nil, fault.Errorf(ErrRequest, "sigma %d is %v and the next %v; for this model they fall from at most %v to 0",
				i+1, sigma, sigmas[i+1], highest)
		}
	}
	return sigmas, nil
}
