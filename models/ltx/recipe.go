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
	scheduled := func(steps int) ([]float64, error) {
		if !params.UsesDistilledSigmas() && params.ScheduleName() == ownSchedule {
			return schedule.Shifted(steps, math.Log(params.Shift()), terminalSigma), nil
		}
		return params.Scheduled(steps)
	}
	sigmas, err := params.FirstSigmas(scheduled)
	if err != nil {
		return models.Recipe{}, err
	}
	recipe := models.Recipe{Phases: []models.Phase{m.phase(params, inputs, params.Size, sigmas)}}
	startFromInit(&recipe.Phases[0], params, inputs)
	if params.Hires != nil {
		err = m.addHires(&recipe, params, inputs, scheduled)
	}
	m.setSamplers(&recipe, params)
	return recipe, err
}

// addHires plans the second stage. Dev weights run it distilled if they have the distilled LoRA for it.
func (m *model) addHires(recipe *models.Recipe, params models.Params, inputs []models.Input, scheduled models.Scheduler) error {
	h, isDev := params.Hires, params.Preset.WantsHiresLoRA
	upscaler, unused, err := bindUpscaler(h.Upscaler)
	if err != nil {
		return &models.FileError{Path: h.Upscaler.Path, Err: fmt.Errorf("%w; use the latent upscaler of %s", err, m.version)}
	}
	if len(unused) > 0 {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf("%s: %d of its tensors are not used, such as %q", h.Upscaler.Path, len(unused), unused[0]))
	}

	isDistilled := !isDev || h.HasLoRA
	sigmas := schedule.Resampled(distilledHiresSigmas, cmp.Or(h.Steps, len(distilledHiresSigmas)-1))
	if !isDistilled || h.Sigmas != nil || h.Strength != nil {
		sigmas, err = params.HiresSigmas(scheduled)
		if err != nil {
			return err
		}
	}
	if isDistilled {
		params.Guidance = []models.Guidance{models.Unguided, models.Unguided}
	} else if h.Sigmas == nil {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf(
			"no distilled LoRA is given for the hires stage, so it runs the last %d steps of a guided schedule, which is slower", len(sigmas)-1))
	}
	params.Control = h.Control
	phase := m.phase(params, inputs, h.Size, sigmas)
	phase.Hires, phase.Start, phase.KeepsAudio = true, models.Renoised, isDev
	phase.Upscale = func(latent *ggml.Tensor) *ggml.Tensor { return m.video.Upscale(upscaler, latent) }
	recipe.Phases = append(recipe.Phases, phase)
	return nil
}

func bindUpscaler(file *weights.Set) (upscaler *ltxvideo.Upscaler, unused []string, err error) {
	if up := file.Tensors["upsampler.0.weight"]; up == nil || len(up.Shape) != 4 {
		return nil, nil, errors.New("it is not the spatial x2 upscaler, the only one that reel runs")
	}
	upscaler, file = &ltxvideo.Upscaler{}, file.Copy()
	err = nn.Bind(file.Tensors, "", upscaler)
	return upscaler, file.Unused(), err
}
