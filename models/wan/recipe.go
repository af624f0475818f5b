package wan

import (
	"errors"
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
		excerpt := models.Excerpt{Input: i, Size: params.Size, Antialias: true}
		phase.Conditions = []models.Condition{{Excerpt: excerpt, Use: models.Init, Tokens: phase.Streams[0].Tokens}}
		phase.Start = models.FromInit
		sigmas, phase.FirstStep = params.InitSigmas(sigmas, inputs[i].Strength)
	}
	given, err := m.addFrames(&phase, inputs)
	if slices.ContainsFunc(inputs, func(in models.Input) bool { return in.Role != models.RoleInitVideo && in.Strength != 1 }) {
		recipe.Notices = append(recipe.Notices, "Wan follows its input frames fully, so the strength has no effect")
	}
	if usual := params.Preset.Size.Frames; params.Size.Frames > usual*3/2 {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf(
			"this model was trained on %d frames, and a much longer video is slow and tends to loop; a model that takes --continue chains shorter ones", usual))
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

// givenFrames counts those at the start and at the end of the video that the user's inputs decide.
type givenFrames struct{ first, last int }

// addFrames adds the condition for a first frame or a video to continue, and a last frame.
func (m *model) addFrames(phase *models.Phase, inputs []models.Input) (given givenFrames, err error) {
	first := max(models.IndexOf(inputs, models.RoleFirstFrame), models.IndexOf(inputs, models.RoleContinue))
	last := models.IndexOf(inputs, models.RoleLastFrame)
	if first < 0 && last < 0 {
		return given, nil
	}
	c := models.Condition{Excerpt: models.Excerpt{Input: last, Size: phase.Size, Antialias: true}}
	c.Size.Frames = 1
	if first >= 0 {
		given.first = m.Fit(models.Size{Frames: min(inputs[first].Size.Frames, phase.Size.Frames)}).Frames
		c.Input, c.Size.Frames, c.FirstFrame = first, given.first, inputs[first].Size.Frames-given.first
	}
	if last >= 0 {
		given.last = 1
	}
	if given.first+given.last > phase.Size.Frames {
		return given, errors.New("the first frames leave no room for a last one; ask for a longer video")
	}
	if m.kind == heldFrame {
		c.Use, c.Tokens = models.Hold, m.Streams(c.Size)[0].Tokens
	} else {
		c.Use, c.Tokens = models.Attend, phase.Streams[0].Tokens
		c.Gap = models.Gap{Frames: phase.Size.Frames - given.first - given.last, Before: first < 0}
		if first >= 0 && last >= 0 {
			c.Gap.Closed, c.Gap.Last = true, last
		}
	}
	phase.Conditions = append(phase.Conditions, c)
	return given, nil
}

// mask has a channel for each of a latent frame's video frames, which is 1 if that is given. The first latent frame has
// only one video frame, which fills all its channels.
func (g givenFrames) mask(latentFrames int) *ggml.Tensor {
	values := make([]float32, latentFrames*frameRatio)
	frames := len(values) - (frameRatio - 1)
	for i := range values {
		if frame := max(i-(frameRatio-1), 0); frame < g.first || frame >= frames-g.last {
			values[i] = 1
		}
	}
	return ggml.Const(values, latentFrames, 1, 1, frameRatio)
}

func (m *model) denoiser(e *expert, given givenFrames) func(models.Step) [][]*ggml.Tensor {
	return func(step models.Step) (estimates [][]*ggml.Tensor) {
		latent, grid := step.Latents[0], m.Streams(step.Size)[0].Grid
		input, clean := latent.Reshape(grid...), 0
		if m.kind == joined {
			frames := latent.Scale(0) // only models.Probe plans a job without any
			if len(step.Conditions) > 0 {
				frames = step.Conditions[0]
			}
			input = ggml.Concat(3, input, given.mask(grid[0]).Broadcast(grid[0], grid[1], grid[2], frameRatio), frames.Reshape(grid...))
		} else if given.first > 0 {
			clean = (given.first-1)/frameRatio + 1
		}
		var prompts []*ggml.Tensor
		for _, pass := range step.Passes {
			prompts = append(prompts, pass.Embeddings[0])
		}
		timestep, sigma := step.Timestep.Slice(0, 0, 2*frequencies), step.Timestep.Slice(0, 2*frequencies, 2*frequencies+1)
		for _, velocity := range e.velocities(input, timestep, clean, prompts) {
			estimates = append(estimates, []*ggml.Tensor{velocity.Reshape(latent.Shape...).Mul(sigma.Scale(-1)).Add(latent)})
		}
		return estimates
	}
}
