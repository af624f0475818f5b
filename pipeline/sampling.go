package pipeline

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/pipeline/internal/noise"
	"github.com/reel/reel/pipeline/internal/sampler"
	"github.com/reel/reel/pipeline/internal/settings"
)

// This file resolves a request's sampling options into models.Params.

const maxScale = 1000

// Samplers lists the values of Request.Sampler. Their names in ComfyUI and AUTOMATIC1111 are taken too.
func Samplers() []string { return sampler.Names() }

// Schedules lists the values of Request.Schedule that every model takes. A model may have one of its own too, and
// Stable Diffusion has "ays".
func Schedules() []string { return schedule.Names() }

// resolvePreset takes the preset that is asked for, else that of a distillation LoRA, else the checkpoint's.
func (p *Pipeline) resolvePreset(j *job) (err error) {
	presets := map[string]models.Preset{}
	var names []string
	for _, preset := range p.model.Presets() {
		presets[preset.Name] = preset
		names = append(names, preset.Name)
	}
	suggested := presets[names[0]]
	p.addEntryLoRAs(j, suggested.Name)
	if preset, lora := p.distillationOf(j); preset != nil {
		if j.Preset == "" && (suggested.Name != preset.Name || suggested.Guessed) {
			j.noticef("%s distills the model for few steps, so the preset is %s", filepath.Base(lora.Path), preset.Name)
		}
		suggested = *preset
		presets[preset.Name] = *preset
		j.distillation = &lora
	}
	setsSampling := j.Steps != 0 || len(j.Sigmas) > 0 || j.Guidance != Guidance{} || j.AudioGuidance != Guidance{}
	isGuided := func(preset models.Preset) bool { return preset.Video.CFG > 1 }
	if !isGuided(suggested) && slices.ContainsFunc(p.model.Presets(), isGuided) && j.distillation == nil {
		// Few steps, or no guidance, would ruin the result of a model that is not distilled after all.
		setsSampling = (j.Steps != 0 || len(j.Sigmas) > 0) && j.Guidance.CFG != nil
	}
	if j.Preset == "" && suggested.Guessed && !setsSampling {
		return fault.Errorf(ErrRequest, "nothing in %s or its name says whether it is %s, and the wrong settings ruin the result; add --preset %s",
			p.files.Parts[models.Diffusion].Path, strings.Join(names, " or "), strings.Join(names, " or --preset "))
	}
	j.Preset, err = choice("preset", cmp.Or(j.Preset, suggested.Name), names)
	j.params.Preset = presets[j.Preset]
	if size := &j.params.Preset.Size; p.files.Demo {
		size.Width, size.Height, size.Frames = assets.DemoSide, assets.DemoSide, assets.DemoFrames
	}
	return err
}

// distillationOf finds the first stage's LoRA that distills the model, and its preset. Weights of one kind add up,
// and of several kinds the heaviest counts. A negative weight takes distillation away, and so asks for no preset.
func (p *Pipeline) distillationOf(j *job) (preset *models.Preset, lora LoRA) {
	_, tagged, _ := cutLoRATags(j.Prompt, j.LoRAFolder) // resolvePrompts reports a bad tag
	loras := slices.Concat(j.LoRAs, tagged)
	loras = loras[:min(len(loras), settings.MaxLoRAs)]
	presets, totals := make([]*models.Preset, len(loras)), map[string]float64{}
	for i, l := range loras {
		if l.weight() == 0 {
			continue
		}
		presets[i] = p.loraPresets.Of(p.model, l.Path)
		if presets[i] != nil {
			totals[presets[i].Name] += l.weight()
		}
	}
	heaviest := 0.0
	for i, candidate := range presets {
		if candidate != nil && totals[candidate.Name] > heaviest {
			heaviest = totals[candidate.Name]
			preset, lora = candidate, LoRA{loras[i].Path, new(heaviest)}
		}
	}
	return preset, lora
}

func (g Guidance) or(preset models.Guidance) Guidance {
	return Guidance{
		cmp.Or(g.CFG, &preset.CFG), cmp.Or(g.STG, &preset.STG), cmp.Or(g.Modality, &preset.Modality), cmp.Or(g.Rescale, &preset.Rescale),
	}
}

// resolveExperts comes before the steps and the guidance are filled in, since it follows those that the user has set.
func (p *Pipeline) resolveExperts(j *job) (err error) {
	h, preset := &j.HighNoise, j.params.Preset
	if !p.spec.Has(models.Experts) {
		if *h != (HighNoise{}) {
			return p.refuse(models.Experts)
		}
		return nil
	}
	name, _ := splitSampler(j.Sampler)
	if sampler.CFGPlusPlus(name) {
		preset.HighNoiseCFG = 1
	}
	if h.Sampler != "" {
		if h.Sampler, err = choice("sampler", cmp.Or(sampler.Named(h.Sampler), h.Sampler), sampler.Names()); err != nil {
			return err
		}
		if sampler.CFGPlusPlus(h.Sampler) != sampler.CFGPlusPlus(name) {
			return fault.Errorf(ErrRequest, "only one expert has a CFG++ sampler; give one to both, or to neither")
		}
	}
	if h.Steps > 0 {
		j.Steps = cmp.Or(j.Steps, max(preset.Steps-h.Steps, 1))
	}
	h.CFG, h.Boundary = cmp.Or(h.CFG, j.Guidance.CFG, &preset.HighNoiseCFG), cmp.Or(h.Boundary, &preset.Boundary)
	j.params.HighNoise = models.HighNoiseParams{Steps: h.Steps, Boundary: *h.Boundary, CFG: *h.CFG, Sampler: h.Sampler}
	return cmp.Or(
		checkScale(h.CFG),
		checkRange("the boundary between the experts", h.Boundary, 0, 1),
		checkRange("the number of high-noise steps", new(float64(cmp.Or(h.Steps, 1))), 1, models.MaxSteps),
	)
}

func (p *Pipeline) resolveGuidance(j *job) error {
	preset := j.params.Preset
	if name, _ := splitSampler(j.Sampler); sampler.CFGPlusPlus(name) {
		if !p.spec.Has(models.CFG) {
			return fault.Errorf(ErrRequest, "the sampler %s needs CFG, which this model does not take; use euler or euler_a", name)
		}
		if j.Guidance.CFG == nil && preset.Video.CFG != 1 {
			j.noticef("CFG++ guides strongly by itself, so the CFG scale is 1 and not the preset's %v; usual values are 0.5 to 2", preset.Video.CFG)
		}
		preset.Video.CFG, preset.Audio.CFG = 1, 1
	}
	j.Guidance, j.AudioGuidance = j.Guidance.or(preset.Video), j.AudioGuidance.or(preset.Audio)
	for _, g := range []Guidance{j.Guidance, j.AudioGuidance}[:len(p.spec.Streams)] {
		if err := cmp.Or(p.checkGuidance(g), checkScale(j.EmbeddedGuidance)); err != nil {
			return err
		}
		j.params.Guidance = append(j.params.Guidance, models.Guidance{CFG: *g.CFG, STG: *g.STG, Modality: *g.Modality, Rescale: *g.Rescale})
	}

	if preset.Embedded != 0 {
		j.EmbeddedGuidance = cmp.Or(j.EmbeddedGuidance, new(preset.Embedded))
		j.params.Embedded = *j.EmbeddedGuidance
	} else if j.EmbeddedGuidance != nil {
		j.noticef("this model takes no embedded guidance, so that has no effect; the CFG scale is what guides it")
	}

	if len(j.STGBlocks) == 0 {
		j.STGBlocks = slices.Clone(preset.STGBlocks)
	}
	switch {
	case len(j.STGBlocks) == 0:
	case !p.spec.Has(models.STG):
		return p.refuse(models.STG)
	case slices.Min(j.STGBlocks) < 0 || slices.Max(j.STGBlocks) >= p.spec.Blocks:
		return fault.Errorf(ErrRequest, "the STG blocks are %v; this model has blocks 0 to %d", j.STGBlocks, p.spec.Blocks-1)
	}
	return nil
}

func (p *Pipeline) checkGuidance(g Guidance) error {
	err := cmp.Or(checkScale(g.CFG), checkScale(g.STG), checkScale(g.Modality), checkRange("the guidance rescale", g.Rescale, 0, 1))
	switch {
	case err != nil:
		return err
	case *g.CFG != models.Unguided.CFG && !p.spec.Has(models.CFG):
		return p.refuse(models.CFG)
	case *g.STG != models.Unguided.STG && !p.spec.Has(models.STG):
		return p.refuse(models.STG)
	case *g.Modality != models.Unguided.Modality && !p.spec.Has(models.Modality):
		return p.refuse(models.Modality)
	}
	return nil
}

func checkScale(scale *float64) error {
	if scale != nil && !(math.Abs(*scale) <= maxScale) {
		return fault.Errorf(ErrRequest, "a guidance scale is %v; usual values are 0 to 10", *scale)
	}
	return nil
}

func (p *Pipeline) resolveSampler(j *job) (err error) {
	if j.ClipSkip != 0 && !p.spec.Has(models.ClipSkip) {
		return p.refuse(models.ClipSkip)
	}
	err = cmp.Or(
		checkRange("the CLIP skip", new(float64(cmp.Or(j.ClipSkip, 1))), 1, float64(max(p.spec.MaxClipSkip, 1))),
		checkRange("eta", j.Eta, 0, 1),
		checkRange("the step cache's threshold", &j.StepCache, 0, 1),
		checkRange("the interval between previews", new(float64(j.PreviewInterval)), 0, models.MaxSteps),
	)
	if err != nil {
		return err
	}
	if j.RNG, err = choice("random generator", cmp.Or(j.RNG, "cuda"), noise.Kinds()); err != nil {
		return err
	}
	if j.SamplerRNG != "" {
		if j.SamplerRNG, err = choice("random generator", j.SamplerRNG, noise.Kinds()); err != nil {
			return err
		}
	}

	name, itsSchedule := splitSampler(cmp.Or(j.Sampler, j.params.Preset.Sampler))
	if j.Sampler, err = choice("sampler", name, sampler.Names()); err != nil {
		return err
	}
	j.params.Sampler = j.Sampler
	if itsSchedule != "" && j.Schedule != "" && !strings.EqualFold(j.Schedule, itsSchedule) {
		return fault.Errorf(ErrRequest, "the sampler's name has the schedule %s in it, and the schedule is %q; leave one out", itsSchedule, j.Schedule)
	}
	j.Schedule = cmp.Or(j.Schedule, itsSchedule)
	if j.Eta != nil && !sampler.UsesEta(j.Sampler) {
		j.noticef("eta has no effect on the sampler %s", j.Sampler)
	}
	return nil
}

// splitSampler reads a sampler's name or alias. AUTOMATIC1111 may add the schedule to it, as in "DPM++ 2M Karras".
// A name that is not known comes back as it is.
func splitSampler(text string) (name, itsSchedule string) {
	for _, suffix := range []string{"", "karras", "exponential"} {
		if rest, ok := strings.CutSuffix(strings.ToLower(strings.TrimSpace(text)), suffix); ok && sampler.Named(rest) != "" {
			return sampler.Named(rest), suffix
		}
	}
	return text, ""
}

// scheduleAliases are the names in ComfyUI and AUTOMATIC1111 that differ from reel's.
var scheduleAliases = map[string]string{"normal": "discrete", "uniform": "discrete", "align_your_steps": schedule.AYS}

func (p *Pipeline) resolveSchedule(j *job) (err error) {
	preset := j.params.Preset
	if j.Schedule != "" {
		known := slices.Compact(slices.Sorted(slices.Values(append(Schedules(), preset.Schedule, schedule.AYS))))
		name := cmp.Or(scheduleAliases[separators.Replace(strings.ToLower(strings.TrimSpace(j.Schedule)))], j.Schedule)
		if j.Schedule, err = choice("schedule", name, known); err != nil {
			return err
		}
		if j.Schedule == schedule.AYS && preset.Aligned == nil {
			return fault.Errorf(ErrRequest, "Align Your Steps has published no schedule for %s; leave it out, or use beta", p.files.Family.Name)
		}
	}
	if err := checkRange("the flow shift", new(cmp.Or(j.FlowShift, 1)), 0.01, 1000); err != nil {
		return err
	}
	if j.FlowShift != 0 && !p.spec.Has(models.FlowShift) {
		return p.refuse(models.FlowShift)
	}
	if j.params.Sigmas, err = checkedSigmas(j.Sigmas, preset); err != nil {
		return err
	}
	if j.params.Sigmas != nil {
		j.Steps = len(j.params.Sigmas) - 1
	}
	j.Steps = cmp.Or(j.Steps, preset.Steps)
	if j.Steps < 1 || j.Steps > models.MaxSteps {
		return fault.Errorf(ErrRequest, "the number of steps is %d; use 1 to %d", j.Steps, models.MaxSteps)
	}
	j.params.Steps, j.params.Schedule, j.params.FlowShift = j.Steps, j.Schedule, j.FlowShift
	return nil
}

// checkedSigmas adds the final 0 if that is left out. It gives nil for none.
func checkedSigmas(given []float64, preset models.Preset) ([]float64, error) {
	if len(given) == 0 {
		return nil, nil
	}
	sigmas, highest := slices.Clone(given), float64(maxScale)
	if preset.Flow() {
		highest = 1
	}
	if len(sigmas) == 1 || sigmas[len(sigmas)-1] != 0 {
		sigmas = append(sigmas, 0)
	}
	if len(sigmas) > models.MaxSteps+1 {
		return nil, fault.Errorf(ErrRequest, "there are %d sigmas; use up to %d steps", len(given), models.MaxSteps)
	}
	for i, sigma := range sigmas[:len(sigmas)-1] {
		if !(sigma > sigmas[i+1] && sigma >= 1e-6 && sigma <= highest) {
			return nil, fault.Errorf(ErrRequest, "sigma %d is %v and the next %v; for this model they fall from at most %v to 0",
				i+1, sigma, sigmas[i+1], highest)
		}
	}
	return sigmas, nil
}

// resolveHires works on the copy of Hires that findLoRAs has made.
func (p *Pipeline) resolveHires(j *job) error {
	h := j.Hires
	if h == nil {
		return nil
	}
	h.Scale = cmp.Or(h.Scale, p.spec.HiresScale, 2)
	switch name := p.files.Family.Name; {
	case !p.spec.Has(models.Hires):
		return p.refuse(models.Hires)
	case p.spec.HiresScale != 0 && h.Scale != p.spec.HiresScale:
		return fault.Errorf(ErrRequest, "the hires scale is %v; the upscaler of %s has the scale %v, so leave it out", h.Scale, name, p.spec.HiresScale)
	case h.Upscaler != "" && !p.spec.Has(models.Upscaler):
		return fault.Errorf(ErrRequest, "reel upscales the latent of %s itself, and runs no upscaler such as %q; leave it out", name, h.Upscaler)
	}
	sigmas, err := checkedSigmas(h.Sigmas, j.params.Preset)
	j.params.Hires = &models.HiresParams{Steps: h.Steps, Strength: h.Strength, Sigmas: sigmas}
	return cmp.Or(
		checkRange("the hires scale", &h.Scale, 1, 8),
		checkRange("the hires strength", h.Strength, 0.01, 1),
		checkRange("the number of hires steps", new(float64(cmp.Or(h.Steps, 1))), 1, models.MaxSteps),
		err,
	)
}
