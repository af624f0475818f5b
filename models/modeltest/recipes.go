package modeltest

import (
	"slices"

	"github.com/reel/reel/models"
)

// planner makes a fake's recipe of the phase that a plain text-to-video model would run.
type planner func(m *fake, plain models.Phase, inputs []models.Input) models.Recipe

// imageCondition encodes an input as one frame of about that size.
func imageCondition(m *fake, input int, size models.Size, use models.Use) models.Condition {
	size.Frames = 1
	size = m.Fit(size)
	return models.Condition{Excerpt: models.Excerpt{Input: input, Size: size}, Use: use, Tokens: m.Streams(size)[models.VideoStream].Tokens}
}

// planSilentVideo holds the first frame in the latent.
func planSilentVideo(m *fake, phase models.Phase, inputs []models.Input) models.Recipe {
	for i, input := range inputs {
		condition := imageCondition(m, i, phase.Size, models.Hold)
		condition.NoiseFraction = float32(1 - input.Strength)
		phase.Conditions = append(phase.Conditions, condition)
	}
	return models.Recipe{Phases: []models.Phase{phase}}
}

// planTwoExperts hands the latent over where sigma falls below a boundary. Both experts attend to the first frame.
func planTwoExperts(m *fake, low models.Phase, inputs []models.Input) models.Recipe {
	const boundary = 0.875
	for i := range inputs {
		low.Conditions = append(low.Conditions, imageCondition(m, i, low.Size, models.Attend))
	}
	sigmas := low.Sigmas[models.VideoStream]
	switchAt := slices.IndexFunc(sigmas, func(sigma float64) bool { return sigma < boundary })
	if switchAt == 0 {
		return models.Recipe{Phases: []models.Phase{low}}
	}
	high := low
	high.Part, high.Denoise, high.Sigmas = HighNoiseExpert, m.highNoise.denoise, [][]float64{sigmas[:switchAt+1]}
	if switchAt == len(sigmas)-1 {
		return models.Recipe{Phases: []models.Phase{high}}
	}
	low.Start, low.Sigmas, low.Guidance = models.Continued, [][]float64{sigmas[switchAt:]}, []models.Guidance{models.Unguided}
	return models.Recipe{Phases: []models.Phase{high, low}}
}

// planEditor shows each reference to the text encoder as a thumbnail, and to the network in its own size.
func planEditor(m *fake, phase models.Phase, inputs []models.Input) models.Recipe {
	const largestSide = 64
	var recipe models.Recipe
	for i, input := range inputs {
		thumbnail := models.Size{Width: cell, Height: cell, Frames: 1}
		recipe.PromptImages = append(recipe.PromptImages, models.Excerpt{Input: i, Size: thumbnail, Antialias: true})
		size := models.Size{Width: min(input.Size.Width, largestSide), Height: min(input.Size.Height, largestSide)}
		phase.Conditions = append(phase.Conditions, imageCondition(m, i, size, models.Attend))
	}
	recipe.Phases = []models.Phase{phase}
	return recipe
}

// planTwoStreams gives the audio lower sigmas than the video.
func planTwoStreams(_ *fake, phase models.Phase, _ []models.Input) models.Recipe {
	const shift = 0.25
	var audio []float64
	for _, sigma := range phase.Sigmas[models.VideoStream] {
		audio = append(audio, shift*sigma/(1+(shift-1)*sigma))
	}
	phase.Sigmas = append(phase.Sigmas, audio)
	return models.Recipe{Phases: []models.Phase{phase}}
}
