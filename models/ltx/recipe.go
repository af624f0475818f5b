package ltx

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/ltxvideo"
	"github.com/reel/reel/weights"
)

// ownSchedule is the shifted line of sigmas, stretched so that its last step starts at terminalSigma.
const (
	ownSchedule   = "ltx2"
	terminalSigma = 0.1
)

// distilledHiresSigmas is the unguided schedule that distilled weights refine an upscaled latent with.
var distilledHiresSigmas = []float64{0.909375, 0.725, 0.421875, 0}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	if params.TemporalUpscale {
		return m.planTemporal(params, inputs)
	}
	sigmas, err := params.FirstSigmas(schedulerOf(params))
	if err != nil {
		return models.Recipe{}, err
	}
	recipe := models.Recipe{Phases: []models.Phase{m.phase(params, inputs, params.Size, sigmas)}}
	startFromInit(&recipe.Phases[0], params, inputs)
	if params.Hires != nil {
		err = m.addHires(&recipe, params, inputs)
	}
	m.setSamplers(&recipe, params)
	return recipe, err
}

func schedulerOf(params models.Params) models.Scheduler {
	return func(steps int) ([]float64, error) {
		if !params.UsesDistilledSigmas() && params.ScheduleName() == ownSchedule {
			return schedule.Shifted(steps, math.Log(params.Shift()), terminalSigma), nil
		}
		return params.Scheduled(steps)
	}
}

func (m *model) addHires(recipe *models.Recipe, params models.Params, inputs []models.Input) error {
	h := params.Hires
	upscaler, unused, err := bindUpscaler(h.Upscaler, models.Upscaler)
	if err != nil {
		return &models.FileError{Path: h.Upscaler.Path, Err: fmt.Errorf("%w; use the latent upscaler of %s", err, m.version)}
	}
	if len(unused) > 0 {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf("%s: %d of its tensors are not used, such as %q", h.Upscaler.Path, len(unused), unused[0]))
	}
	phase, err := m.refinement(recipe, params, inputs)
	phase.KeepsAudio = params.Preset.WantsHiresLoRA
	phase.Upscale = func(latent *ggml.Tensor) *ggml.Tensor { return m.video.Upscale(upscaler, latent) }
	recipe.Phases = append(recipe.Phases, phase)
	return err
}

// refinement plans a phase of the second stage. Dev weights run it distilled if they have the distilled LoRA for it.
func (m *model) refinement(recipe *models.Recipe, params models.Params, inputs []models.Input) (phase models.Phase, err error) {
	h := params.Hires
	isDistilled := !params.Preset.WantsHiresLoRA || h.HasLoRA
	sigmas := schedule.Resampled(distilledHiresSigmas, cmp.Or(h.Steps, len(distilledHiresSigmas)-1))
	if !isDistilled || h.Sigmas != nil || h.Strength != nil {
		sigmas, err = params.HiresSigmas(schedulerOf(params))
		if err != nil {
			return phase, err
		}
	}
	if isDistilled {
		params.Guidance = []models.Guidance{models.Unguided, models.Unguided}
	} else if h.Sigmas == nil {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf(
			"no distilled LoRA is given for the hires stage, so it runs the last %d steps of a guided schedule, which is slower", len(sigmas)-1))
	}
	params.Control = h.Control
	phase = m.phase(params, inputs, h.Size, sigmas)
	phase.Hires, phase.Start = true, models.Renoised
	return phase, nil
}

func bindUpscaler(file *weights.Set, part models.Part) (upscaler *ltxvideo.Upscaler, unused []string, err error) {
	prefix, kind := upscalerOf(file)
	switch {
	case kind == temporalPart && part != kind:
		return nil, nil, errors.New("it is not the spatial x2 upscaler but the temporal one, for --temporal-upscaler")
	case kind != part:
		return nil, nil, fmt.Errorf("it is not the %s x2 upscaler", map[models.Part]string{models.Upscaler: "spatial", temporalPart: "temporal"}[part])
	}
	upscaler, file = &ltxvideo.Upscaler{}, file.Copy()
	err = nn.Bind(file.Tensors, prefix, upscaler)
	return upscaler, file.Unused(), err
}
