package h3

import (
	"fmt"
	"math"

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
		recipe.Notices = append(recipe.Notices, fmt.Sprintf("MiniMax-H3 was trained on up to %d frames, and a longer window may fall apart", longestTrained))
	}
	if models.HasWeakFrames(inputs) {
		recipe.Notices = append(recipe.Notices, "MiniMax-H3 takes its images as they are, so the strength has no effect")
	}
	phase := models.Phase{
		Part: models.Diffusion, Size: params.Size, Streams: m.Streams(params.Size), Guidance: params.Guidance, Timestep: m.timestep,
	}
	sigmas, err := params.FirstSigmas(schedulerOf(params))
	if err != nil {
		return recipe, err
	}
	if i := models.IndexOf(inputs, models.RoleInitVideo); i >= 0 {
		sigmas, phase.FirstStep = params.InitSigmas(sigmas, inputs[i].Strength)
	}
	phase.Sigmas = [][]float64{sigmas, m.audioSigmas(sigmas, params.Shift())}

	c := m.conditioningOf(params.Size, inputs)
	phase.Conditions = c.conditions
	m.addHeld(&phase, inputs)
	phase.Denoise = func(step models.Step) [][]*ggml.Tensor { return m.denoise(c, step) }
	recipe.Phases, recipe.PromptImages = []models.Phase{phase}, c.promptImages
	recipe.EncodePrompt = c.encodePrompt
	return recipe, nil
}

func schedulerOf(params models.Params) models.Scheduler {
	return func(steps int) ([]float64, error) {
		if params.ScheduleName() == linearSchedule {
			return schedule.Shifted(steps, math.Log(params.Shift()), 0), nil
		}
		return params.Scheduled(steps)
	}
}

// audioSigmas are the times of the video's, which have that shift, under the audio's own.
func (m *model) audioSigmas(video []float64, shift float64) []float64 {
	ratio, audio := m.audioShift/shift, make([]float64, len(video))
	for i, sigma := range video {
		audio[i] = ratio * sigma / (ratio*sigma + (1 - sigma))
	}
	return audio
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

func (m *model) denoise(c *conditioning, step models.Step) (estimates [][]*ggml.Tensor) {
	l := c.layout
	l.video.held = models.HeldPatches(step.NoiseFractions[models.VideoStream], m.Streams(step.Size)[models.VideoStream].Grid, patch)
	for _, fraction := range step.NoiseFractions[models.AudioStream] {
		l.audio.held = append(l.audio.held, fraction == 0)
	}
	video, audio := step.Latents[models.VideoStream], step.Latents[models.AudioStream]
	features := step.Timestep.Slice(0, 2, step.Timestep.Len()).Reshape(timesteps, -1)
	for _, pass := range step.Passes {
		ofVideo, ofAudio := m.transformer.velocities(&l, c.embeddingsOf(pass), video, audio, features, step.Conditions)
		estimates = append(estimates, []*ggml.Tensor{
			ofVideo.Mul(step.Timestep.Slice(0, 0, 1)).Add(video), ofAudio.Mul(step.Timestep.Slice(0, 1, 2)).Add(audio),
		})
	}
	return estimates
}
