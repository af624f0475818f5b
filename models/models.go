// Package models is what the pipeline knows of a model family. The families are in the folders below: they build
// graphs, and know no back end and no flag.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package models

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Size is the extent of a clip. One frame is an image.
type Size struct {
	Width, Height, Frames int
	FPS                   float64
}

// Stream is one of the latents that are denoised together, as [Tokens, Channels].
type Stream struct {
	Name             string
	Tokens, Channels int
	// The latent, reshaped to Grid and permuted by Order, has the layout that other programs use and draw noise in.
	// The first stream is named "video", and its Grid is [frames, rows, columns, channels].
	Grid, Order []int
}

// Tokens is a prompt as the text encoder takes it.
type Tokens struct {
	IDs      []int32
	Weights  []float32 // of each id, or nil
	Dropped  int       // the number of ids that did not fit
	Negative bool      // it is the negative prompt; set by the caller of Encode
}

// Step is the inputs of one step of the diffusion model.
type Step struct {
	Size     Size
	Preset   string
	Embedded float64 // see Preset.Embedded
	Latents  []*ggml.Tensor
	Level    *ggml.Tensor // the values of Model.Level
	Passes   []Pass

	// Keyframes are the frames whose tokens follow the first stream's own. Masks has, for each stream, nil or each
	// token's share of the noise level. Only an Animator gets either.
	Keyframes []int
	Masks     [][]float32
}

// Pass is one evaluation of the diffusion model. The passes of a step are built together, block by block.
type Pass struct {
	Context   []*ggml.Tensor // from Encode
	STGBlocks [][]int        // for each stream, the blocks whose self-attention passes its values straight on
	Isolated  bool           // the streams do not see each other
}

// Model builds the graphs of a loaded checkpoint. The methods that return tensors are called inside ggml.Build.
type Model interface {
	Spec() Spec
	// Presets lists the presets. The first is the one that the checkpoint suggests.
	Presets() []Preset
	// PresetWith gives the preset that a LoRA was distilled for, or nil for any other LoRA. Only the file's header
	// may be read.
	PresetWith(lora *weights.Set) *Preset
	// IDLabel is what the file's name adds to the model's ID. Batch folders store that ID, so a family's rule for
	// this never changes, whatever it learns about presets.
	IDLabel() string
	// Fit rounds a size to one that the model can make.
	Fit(Size) Size
	// Streams describes the picture's latent, and the sound's if the model has one.
	Streams(Size) []Stream
	Layers() []Layer

	Tokenize(prompt string) Tokens
	// Encode gives the context: as many F32 tensors as Denoise wants. clipSkip is 0 but for a Skipper.
	Encode(tokens Tokens, clipSkip int) []*ggml.Tensor
	// Level is what the diffusion model needs to know of a noise level, as a fixed number of values.
	Level(preset string, sigma float64) []float32
	// Denoise gives, for each pass and stream, the estimate of the clean latent.
	Denoise(Step) [][]*ggml.Tensor
	// EncodeVideo maps [frames, height, width, 3] in 0..1 to the first stream's [tokens, channels], or to nil if
	// the VAE's file has no encoder.
	EncodeVideo(pixels *ggml.Tensor) *ggml.Tensor
	// DecodeVideo gives consecutive runs of frames [n, height, width, 3] in 0..1. It works on about pieceValues
	// activations at a time, which changes its memory but not its result.
	DecodeVideo(size Size, latent *ggml.Tensor, pieceValues int) []*ggml.Tensor
}

// Animator is a Model of clips with sound. It holds given pictures as frames, where others start from them.
type Animator interface {
	// Blocks is the number of blocks that guidance can name.
	Blocks() int
	// ImageCRF is the H.264 quality of the frames that the model was trained on.
	ImageCRF() int
	// SampleRates are those of EncodeAudio and DecodeAudio. Each is 0 if the files lack its network.
	SampleRates() (in, out int)
	// EncodeAudio maps [samples, 2] to the second stream's [tokens, channels], at least as many as a clip of that
	// length has. It needs F32.
	EncodeAudio(sound *ggml.Tensor) *ggml.Tensor
	// DecodeAudio gives a log-mel spectrogram [frames, bands, 2] and the waveform [samples, 2]. It needs F32.
	DecodeAudio(latent *ggml.Tensor) (mel, waveform *ggml.Tensor)
	// LoadUpscaler gives the network that doubles the rows and columns of a latent shaped as its Grid.
	LoadUpscaler(*weights.Set) (func(latent *ggml.Tensor) *ggml.Tensor, error)
}

// LoRAChecker is a Model some of whose LoRAs need more than their updates.
type LoRAChecker interface {
	// CheckLoRA says why a LoRA cannot be used, or gives nil.
	CheckLoRA(*weights.Set) error
}

// Skipper is a Model whose context can come from an earlier layer of its text encoder: 1 is the last.
type Skipper interface {
	MostClipSkip() int
}

// Sketcher is a Model that can have a TinyVAE.
type Sketcher interface {
	// Sketch is a quick DecodeVideo of one frame, or nil if no such file was given.
	Sketch(size Size, latent *ggml.Tensor) *ggml.Tensor
}
