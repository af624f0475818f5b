package models

import "github.com/reel/reel/weights"

// Expert is one of the two networks of a model with the setting Experts.
type Expert string

// The experts, as a LoRA's tag names them.
const (
	HighNoise Expert = "high_noise" // takes the first steps
	LowNoise  Expert = "low_noise"
)

// Mixture is a Model that may have two experts. Its Layers are those of both.
type Mixture interface {
	// ExpertOf gives the expert that a LoRA is for, or "" if it does not say. Only the file's header may be read.
	ExpertOf(lora *weights.Set) Expert
	LayersOf(Expert) []Layer
}

// HighNoiseParams describes the steps of the high-noise expert.
type HighNoiseParams struct {
	// Steps, unless 0, come before Params.Steps, or are the first of Params.Sigmas. Otherwise the expert takes those of
	// Params.Steps that start at a sigma of Boundary or more.
	Steps    int
	Boundary float64
	CFG      float64
	Sampler  string // "" for Params.Sampler
}
