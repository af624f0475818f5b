package h3

import (
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
)

const longestTrained = 362 // frames: 15 s, rounded up

func (m *model) Plan(params models.Params, inputs []models.Input) (recipe models.Recipe, err error) {
	if params.Size.FPS != fps {
		return recipe, fmt.Errorf("MiniMax-H3 makes video at %d frames a second, not %v; leave the frame rate out", fps, params.Size.FPS)
	}
	if err := m.checkInputs(inputs); err != nil {
		return recipe, err
	}
	if params.Size.Frames > longestTrained {
		recipe.Notices = append(recipe.Notices, fmt.Sprintf("MiniMax-H3 was trained on up to %d frames, and a longer video may fall apart", longestTrained))
	}
	if slices.ContainsFunc(inputs, func(in models.Input) bool { return in.Strength != 1 }) {
		recipe.Notices = append(recipe.Notices, "MiniMax-H3 takes its images as they are, so the strength has no effect")
	}
	phase := models.Phase{
		Part: models.Diffusion, Size: params.Size, Streams: m.Streams(params.Size), Guidance: params.Guidance, Timestep: m.timestep,
	}
	if phase.Sigmas, err = m.sigmas(params); err != nil {
		return recipe, err
	}

	c := m.conditioningOf(params.Size, inputs)
	phase.Conditions = c.conditions
	phase.Denoise = func(step models.Step) [][]*ggml.Tensor { return m.denoise(&c.layout, step) }
	recipe.Phases, recipe.PromptImages = []models.Phase{phase}, c.promptImages
	recipe.EncodePrompt = func(prompt models.Prompt) []*ggml.Tensor { return m.encodePrompt(c.presentation, prompt) }
	return recipe, nil
}

// sigmas gives the video's schedule, and for the audio the same times under its own shift.
func (m *model) sigmas(params models.Params) ([][]float64, error) {
	video, err := params.FirstSigmas(func(steps int) ([]float64, error) {
		if params.ScheduleName() == linearSchedule {
			return schedule.Shifted(steps, math.Log(params.Shift()), 0), nil
		}
		return params.Scheduled(steps)
	})
	ratio := m.audioShift / params.Shift()
	audio := make([]float64, len(video))
	for i, sigma := range video {
		audio[i] = ratio * sigma / (ratio*sigma + (1 - sigma))
	}
	return [][]float64{video, audio}, err
}

// timestep is each stream's sigma, and then the features of the timesteps.
func (m *model) timestep(sigmas []float64) []float32 {
	video, audio := sigmas[models.VideoStream], sigmas[models.AudioStream]
	values := []float32{float32(video), float32(audio)}
	for _, sigma := range [timesteps]float64{videoTime: video, audioTime: audio, conditionTime: min(video, conditionSigma), cleanTime: 0} {
		values = append(values, m.transformer.timeFeatures(1-sigma)...)
	}
	return values
}

func (m *model) denoise(l *layout, step models.Step) (estimates [][]*ggml.Tensor) {
	video, audio := step.Latents[models.VideoStream], step.Latents[models.AudioStream]
	features := step.Timestep.Slice(0, 2, step.Timestep.Len()).Reshape(timesteps, -1)
	for _, pass := range step.Passes {
		ofVideo, ofAudio := m.transformer.velocities(l, pass.Embeddings[0], video, audio, features, step.Conditions)
		estimates = append(estimates, []*ggml.Tensor{
			ofVideo.Mul(step.Timestep.Slice(0, 0, 1)).Add(video), ofAudio.Mul(step.Timestep.Slice(0, 1, 2)).Add(audio),
		})
	}
	return estimates
}
