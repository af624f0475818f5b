package wan

import (
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// ownSchedule is that of diffusers' UniPC: a shifted line from 1 towards 0.001, whose timesteps are whole numbers.
const ownSchedule = "wan"

func (m *model) Plan(params models.Params, inputs []models.Input) (recipe models.Recipe, err error) {
	own := params.Sigmas == nil && params.ScheduleName() == ownSchedule
	if params.Sigmas == nil {
		params.Steps += params.HighNoise.Steps
	}
	sigmas, err := params.FirstSigmas(params.Scheduled)
	if own {
		sigmas, err = ownSigmas(params.Steps, params.Shift()), nil
	}
	if err != nil {
		return recipe, err
	}
	lowSteps := len(sigmas) - 1 - params.HighNoise.Steps
	if lowSteps < 0 {
		return recipe, fmt.Errorf("there are %d high-noise steps, and the sigmas have only %d steps", params.HighNoise.Steps, len(sigmas)-1)
	}
	phase := models.Phase{
		Part: models.Diffusion, Size: params.Size, Streams: m.Streams(params.Size), Guidance: params.Guidance,
		LatentFactor: func(float64) float32 { return 1 },
		Timestep: func(sigmas []float64) []float32 { // the sinusoids, and then sigma
			timestep := 1000 * sigmas[0]
			if own {
				timestep = math.Floor(timestep)
			}
			return append(sinusoids(timestep), float32(sigmas[0]))
		},
	}
	if i := models.IndexOf(inputs, models.RoleInitVideo); i >= 0 {
		sigmas, phase.FirstStep = params.InitSigmas(sigmas, inputs[i].Strength)
	}
	m.addInit(&phase, inputs)
	given, err := m.addFrames(&phase, inputs)
	phase.Inpaints = m.kind != heldFrame && phase.NoiseFractions()[0] != nil // only the 5B has a timestep for each token
	if models.HasWeakFrames(inputs) {
		recipe.Notices = append(recipe.Notices, "Wan follows its input frames fully, so the strength has no effect")
	}
	if usual := params.Preset.Size.Frames; params.Size.Frames > usual*3/2 {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf(
			"this model was trained on %d frames, and a much longer window is slow and tends to loop; lower --window-frames", usual))
	}

	highSteps := 0
	if h := params.HighNoise; m.high != nil && h.Steps > 0 {
		highSteps = max(len(sigmas)-1-lowSteps, 0)
	} else if m.high != nil {
		highSteps = slices.IndexFunc(sigmas, func(sigma float64) bool { return sigma < h.Boundary || sigma == 0 })
	}
	if highSteps > 0 {
		high := phase
		high.Part, high.Denoise, high.Sigmas = highNoisePart, m.denoiser(m.high, given), [][]float64{sigmas[:highSteps+1]}
		high.Sampler, high.Guidance = params.HighNoise.Sampler, slices.Clone(params.Guidance)
		high.Guidance[0].CFG = params.HighNoise.CFG
		recipe.Phases = append(recipe.Phases, high)
		phase.Start, phase.FirstStep = models.Continued, 0
	}
	if highSteps == 0 || highSteps < len(sigmas)-1 {
		phase.Denoise, phase.Sigmas = m.denoiser(m.low, given), [][]float64{sigmas[highSteps:]}
		recipe.Phases = append(recipe.Phases, phase)
	}
	return recipe, err
}

func ownSigmas(steps int, shift float64) []float64 {
	sigmas := make([]float64, steps+1)
	for i := range steps {
		t := 1 - 0.999*float64(i)/float64(steps)
		sigmas[i] = shift * t / (1 + (shift-1)*t)
	}
	sigmas[0] -= 1e-6 // so the first timestep is 999
	return sigmas
}

func (m *model) denoiser(e *expert, given givenFrames) func(models.Step) [][]*ggml.Tensor {
	return func(step models.Step) (estimates [][]*ggml.Tensor) {
		latent, grid := step.Latents[0], m.Streams(step.Size)[0].Grid
		input := latent.Reshape(grid...)
		var held []bool
		switch m.kind {
		case joined:
			frames := latent.Scale(0) // only models.Probe plans a job without any
			if len(step.Conditions) > 0 {
				frames = step.Conditions[0]
			}
			input = ggml.Concat(3, input, given.mask(grid[0]).Broadcast(grid[0], grid[1], grid[2], frameRatio), frames.Reshape(grid...))
		case heldFrame:
			held = models.HeldPatches(step.NoiseFractions[0], grid, patch)
		case textOnly:
		}
		var prompts []*ggml.Tensor
		for _, pass := range step.Passes {
			prompts = append(prompts, pass.Embeddings[0])
		}
		timestep, sigma := step.Timestep.Slice(0, 0, 2*frequencies), step.Timestep.Slice(0, 2*frequencies, 2*frequencies+1)
		for _, velocity := range e.velocities(input, timestep, held, prompts) {
			estimates = append(estimates, []*ggml.Tensor{velocity.Reshape(latent.Shape...).Mul(sigma.Scale(-1)).Add(latent)})
		}
		return estimates
	}
}
