package h3

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/schedule"
)

const (
	conditionSigma = 0.001 // the noise that the model was trained to see in its images
	longestTrained = 362   // frames: 15 s, rounded up
	maxAspect      = 4     // of a reference image
)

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

	l := m.layoutOf(params.Size)
	var seenSizes []models.Size
	for i, in := range inputs {
		size, anchor := params.Size, firstFrame
		switch in.Role {
		case models.RoleLastFrame:
			anchor = lastFrame
		case models.RoleReference:
			size, anchor = m.referenceSize(in.Size), reference
		}
		size.Frames = 1
		g := m.gridOf(size)
		l.conditions = append(l.conditions, condition{g, anchor})
		phase.Conditions = append(phase.Conditions, models.Condition{
			Excerpt: models.Excerpt{Input: i, Size: size, Antialias: true}, Use: models.Attend, Tokens: g.rows * g.columns, Sigma: conditionSigma,
		})
		size.Width, size.Height = m.qwen.ImageSize(size.Width, size.Height)
		recipe.PromptImages = append(recipe.PromptImages, models.Excerpt{Input: i, Size: size, Antialias: true})
		seenSizes = append(seenSizes, size)
	}
	_, l.imageSpans = m.present(seenSizes)
	phase.Denoise = func(step models.Step) [][]*ggml.Tensor { return m.denoise(&l, step) }
	recipe.Phases = []models.Phase{phase}
	return recipe, nil
}

// checkInputs refuses images that the model was not trained for.
func (m *model) checkInputs(inputs []models.Input) error {
	references := 0
	for _, in := range inputs {
		if in.Role != models.RoleReference {
			continue
		}
		references++
		if s := in.Size; max(s.Width, s.Height) > maxAspect*min(s.Width, s.Height) {
			return fmt.Errorf("a reference image is %dx%d; crop it so that one side is at most %d times the other", s.Width, s.Height, maxAspect)
		}
	}
	switch {
	case references > 0 && references < len(inputs):
		return errors.New("MiniMax-H3 takes a first and a last frame, or reference images, but not both; leave one kind out")
	case len(inputs) > 0 && !m.qwen.HasVision():
		return models.MissingPart{Part: visionPart}
	}
	return nil
}

// referenceSize keeps an image's shape, in whole tokens.
func (m *model) referenceSize(own models.Size) models.Size {
	scale, side := float64(m.referenceSide)/float64(min(own.Width, own.Height)), m.tokenSide()
	scaled := func(pixels int) int { return max(int(math.RoundToEven(float64(pixels)*scale/float64(side))), 1) * side }
	return models.Size{Width: scaled(own.Width), Height: scaled(own.Height), FPS: fps}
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

// timestep is each stream's sigma, and then the features of the three timesteps.
func (m *model) timestep(sigmas []float64) []float32 {
	video, audio := sigmas[models.VideoStream], sigmas[models.AudioStream]
	values := []float32{float32(video), float32(audio)}
	for _, sigma := range [timesteps]float64{videoTime: video, audioTime: audio, conditionTime: min(video, conditionSigma)} {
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
