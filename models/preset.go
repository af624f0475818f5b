package models

// Preset is the settings that a checkpoint was trained or tuned for.
type Preset struct {
	Name string
	// Guessed is set on the first preset if nothing in the files speaks for it, and another is as likely.
	Guessed bool

	Size    Size
	Steps   int
	Sampler string

	// Schedule names the usual schedule. Sigmas, unless nil, is the one that the model was distilled to, and is
	// used in its place while the user asks for no other.
	Schedule string
	Sigmas   []float64
	// Trained is the rising noise levels of a model whose latent is clean + σ·noise. It is nil for a flow model,
	// whose latent is (1-σ)·clean + σ·noise, and whose levels are the line t bent to Shift·t / (1 + (Shift-1)·t).
	Trained []float64
	Shift   float64
	// Terminal, unless 0, makes Schedule the model's own: that line, stretched so that its last step starts here.
	Terminal float64

	// Refining, unless nil, is the unguided schedule of a distilled second stage. Weights that are not Distilled
	// need a LoRA for it, and keep the sound of the first stage.
	Refining  []float64
	Distilled bool

	Video, Audio   Guidance
	STGBlocks      []int
	NegativePrompt string
	Embedded       float64 // the guidance scale that the model takes as an input; 0 if it takes none
}

// Guidance is one stream's weights for the differences between the passes.
type Guidance struct {
	CFG      float64 // against the negative prompt; 1 is off
	STG      float64 // against a pass without self-attention in some blocks; 0 is off
	Modality float64 // against a pass in which the streams do not see each other; 1 is off
	Rescale  float64 // how far the result's deviation is drawn back to that of the plain pass; 0 is off
}

// Unguided needs one pass.
var Unguided = Guidance{CFG: 1, Modality: 1}
