package models

import (
	"math"

	"github.com/reel/reel/weights"
)

// Part is one of the networks of a model. A file holds one or several.
type Part string

// The parts, named as messages speak of them.
const (
	Diffusion      Part = "diffusion model"
	TextEncoder    Part = "text encoder"
	TextEncoder2   Part = "second text encoder"
	TextProjection Part = "text projection"
	VAE            Part = "VAE"
	TinyVAE        Part = "tiny VAE"
	AudioVAE       Part = "audio VAE"

	// Only some requests need these. Holds reports them, so that they are found in a folder, and Load ignores them.
	Upscaler  Part = "upscaler"
	HiresLoRA Part = "hires-lora"
)

// Family recognises and loads one kind of model.
type Family struct {
	Name     string
	Required []Part
	// Holds lists the parts of this family that are among the weights, judging by their names.
	Holds func(*weights.Set) []Part
	// Load takes the tensors that it uses, or knows that it can do without, out of the sets.
	// Its errors start with the path of the file at fault.
	Load func(map[Part]*weights.Set) (Model, error)
	// Tokenize gives the ids of Model.Tokenize with nothing but the text encoder's vocabulary.
	Tokenize func(vocabulary *weights.Set, prompt string) ([]int32, error)
	StandIns []StandIn
}

// StandIn is a real model's files without their values, for benchmarks.
type StandIn struct {
	// Case is the benchmark that times one pass of it. The model with "step" also serves those of the other stages.
	Case  string
	Files func(oneBlock bool) ([]*weights.Set, error)
	// SizeFor gives a size whose picture has that many tokens, or the usual size for 0.
	SizeFor func(tokens int) Size
}

// Squarest is the size of a picture of that many tokens, as square as their number allows. side is a token's, in pixels.
func Squarest(tokens, side int) Size {
	rows := int(math.Sqrt(float64(tokens)))
	for tokens%rows != 0 {
		rows--
	}
	return Size{Width: tokens / rows * side, Height: rows * side, Frames: 1}
}

// MissingPart is Load's error for a part that this checkpoint needs, though the family does not always.
type MissingPart struct{ Part Part }

func (e MissingPart) Error() string { return "the " + string(e.Part) + " is missing" }
