// Package models is what the pipeline knows of a model family. The families are in the folders below: they build
// graphs, and know no back end and no flag.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package models

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Part is one of the networks of a model. A file holds one or several.
type Part string

// The parts, named as messages speak of them.
const (
	Diffusion      Part = "diffusion model"
	TextEncoder    Part = "text encoder"
	TextProjection Part = "text projection"
	VAE            Part = "VAE"
	AudioVAE       Part = "audio VAE"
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
	// Tokenize is Model.Tokenize with nothing but the text encoder's vocabulary.
	Tokenize func(vocabulary *weights.Set, prompt string) ([]int32, error)
	// StandIn gives the files of the usual model without their values, for benchmarks, and SizeFor a clip whose
	// video has that many tokens.
	StandIn func(oneBlock bool) ([]*weights.Set, error)
	SizeFor func(tokens int) Size
}

// Size is the extent of a clip. One frame is an image.
type Size struct {
	Width, Height, Frames int
	FPS                   float64
}

// Stream is one of the latents that are denoised together, as [Tokens, Channels].
type Stream struct {
	Name             string
	Tokens, Channels int
	// The latent, reshaped to Grid and permuted by Order, has the layout that other programs use.
	Grid, Order []int
}

// Guidance is one stream's weights for the differences between the passes.
type Guidance struct {
	CFG      float64 // against the negative prompt; 1 is off
	STG      float64 // against a pass without self-attention in some blocks; 0 is off
	Modality float64 // against a pass in which the streams do not see each other; 1 is off
	Rescale  float64 // how far the result's deviation is drawn back to that of the plain pass; 0 is off
}

// Preset is the settings that a checkpoint was trained or tuned for.
type Preset struct {
	Name  string
	Size  Size
	Steps int
	// Sigmas is the schedule that the model was distilled to. Without one, the schedule is a straight line,
	// bent by exp(Shift) and stretched so that its last step starts at Terminal.
	Sigmas          []float64
	Shift, Terminal float64

	Video, Audio   Guidance
	STGBlocks      []int
	NegativePrompt string
}

// Pass is one evaluation of the diffusion model. The passes of a step are built together, block by block.
type Pass struct {
	Context   []*ggml.Tensor // from Encode
	STGBlocks [][]int        // for each stream, the blocks whose self-attention passes its values straight on
	Isolated  bool           // the streams do not see each other
}

// Model builds the graphs of a loaded checkpoint. The methods that return tensors are called inside ggml.Build.
type Model interface {
	// Presets lists the presets. The first is the one that the checkpoint's name suggests.
	Presets() []Preset
	// Fit rounds a size to one that the model can make.
	Fit(Size) Size
	// Streams describes the video's latent, and the audio's if the model has one.
	Streams(Size) []Stream
	// Blocks is the number of blocks that guidance can name.
	Blocks() int

	// Tokenize gives the ids for Encode, and the number of those that did not fit.
	Tokenize(prompt string) (ids []int32, dropped int)
	// Encode gives a context for each stream.
	Encode(ids []int32) []*ggml.Tensor
	// Denoise gives, for each pass and stream, the estimate of the clean latent. sigma is F32 [1].
	Denoise(size Size, latents []*ggml.Tensor, sigma *ggml.Tensor, passes []Pass) [][]*ggml.Tensor
	// DecodeVideo gives consecutive runs of frames [n, height, width, 3] in 0..1. It works on about pieceValues
	// activations at a time, which changes its memory but not its result.
	DecodeVideo(size Size, latent *ggml.Tensor, pieceValues int) []*ggml.Tensor
	// SampleRate is that of DecodeAudio, or 0 if no sound can be decoded.
	SampleRate() int
	// DecodeAudio gives a log-mel spectrogram [frames, bands, 2] and the waveform [samples, 2]. It needs F32.
	DecodeAudio(latent *ggml.Tensor) (mel, waveform *ggml.Tensor)
}
