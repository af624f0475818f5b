package models

import (
	"slices"

	"github.com/reel/reel/weights"
)

// Preset is the settings that a checkpoint was trained or tuned for.
type Preset struct {
	Name string
	// Guessed is set on the first preset if nothing in the files speaks for it, and another is as likely.
	Guessed bool

	Size    Size
	Steps   int
	Sampler string

	// Schedule names the usual schedule, which may be one that only the family knows. Sigmas, unless nil, is the one
	// that the model was distilled to, and is used in its place while the user asks for no other.
	Schedule string
	Sigmas   []float64
	// Trained is the rising sigmas of a model whose latent is x0 + σ·noise. It is nil for a flow model, whose latent is
	// (1-σ)·x0 + σ·noise, and whose sigmas are the line t bent to Shift·t / (1 + (Shift-1)·t).
	Trained []float64
	Shift   float64
	// Aligned, unless nil, is what schedule.Aligned takes.
	Aligned []float64

	Video, Audio   Guidance
	STGBlocks      []int
	NegativePrompt string
	Embedded       float64 // the guidance scale that the model takes as an input; 0 if it takes none

	HighNoiseCFG, Boundary float64 // with the setting Experts; see HighNoiseParams

	ImageCRF int // with the setting ImageCRF: the H.264 quality of the frames that the model was trained on
	// WantsHiresLoRA says that the hires stage is meant to run with the HiresLoRA, which distills these weights.
	WantsHiresLoRA bool
}

// Flow reports whether the model is a flow model; see Trained.
func (p *Preset) Flow() bool { return p.Trained == nil }

// Guidance is one stream's scales for the differences between the passes.
type Guidance struct {
	CFG      float64 // against the negative prompt; 1 is off
	STG      float64 // against a pass without self-attention in some blocks; 0 is off
	Modality float64 // against a pass in which the streams do not see each other; 1 is off
	Rescale  float64 // how far the result's deviation is drawn back to that of the plain pass; 0 is off
}

// Unguided needs one pass.
var Unguided = Guidance{CFG: 1, Modality: 1}

// DistilledBy is Model.PresetWith for a model whose preset of that name is for few steps, as many as the LoRA's name says.
func DistilledBy(lora *weights.Set, presets []Preset, name string) *Preset {
	steps := DistilledSteps(lora)
	if steps == 0 {
		return nil
	}
	preset := presets[slices.IndexFunc(presets, func(p Preset) bool { return p.Name == name })]
	preset.Steps, preset.Guessed = steps, false
	return &preset
}
