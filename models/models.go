// Package models is the contract between the pipeline and a model family. The families are in the folders below: they
// declare what they accept, plan recipes and build graphs, and know no back end.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package models

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Model is a loaded checkpoint. EncodePrompt, and the functions of a Codec or a Phase that return tensors, are called
// inside ggml.Build.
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
	// Layers lists the weights that a LoRA can change.
	Layers() []Layer

	// Fit rounds a size to one that the model can make.
	Fit(Size) Size
	// Streams describes the latents of a result of that size, one for each of Spec.Streams.
	Streams(Size) []Stream
	// Plan says what to run for a request. It uses no device and reads no file. Its errors are the request's fault,
	// but for a FileError and a MissingPart.
	Plan(Params, []Input) (Recipe, error)

	Tokenize(prompt string) Tokens
	// EncodePrompt gives the prompt embeddings: as many F32 tensors as Phase.Denoise wants.
	EncodePrompt(Prompt) []*ggml.Tensor
	Codec(stream int) Codec
}

// Controller is a Model that follows a control video only with a LoRA that was trained for it, an IC-LoRA.
type Controller interface {
	// ControlOf gives nil for any other LoRA. Only the file's header may be read.
	ControlOf(lora *weights.Set) (*Control, error)
}

// Control is how much smaller than the result an IC-LoRA takes its control video.
type Control struct {
	Downscale     int // of each side
	TemporalScale int // of the frame rate
}

// Editor is a Model whose result lines up with a reference image of the same size. A request that names no size gets
// that of its first reference.
type Editor interface {
	// ReferenceSize is the size at which the diffusion model sees an image. The resolution is that of Params.
	ReferenceSize(own Size, resolution int) Size
}

// LoRAFitter is a Model whose LoRAs have conventions that their keys do not show.
type LoRAFitter interface {
	// FitLoRA may change the updates that were read from a file. Its error says why the model cannot take them, and
	// what to do.
	FitLoRA(file *weights.Set, lora *weights.LoRA) error
}

// Timer is a Model that can tell from a prompt how long its video should be.
type Timer interface {
	// DurationHead fails with a MissingPart or a FileError.
	DurationHead() (DurationHead, error)
}

// DurationHead predicts a video's length.
type DurationHead interface {
	// LogSeconds maps what EncodePrompt gives to one value, inside ggml.Build.
	LogSeconds(embeddings []*ggml.Tensor) *ggml.Tensor
	// Frames rounds a prediction to a length that the model can make.
	Frames(seconds, fps float64) int
}

// Size is the extent of a video. One frame is an image.
type Size struct {
	Width, Height, Frames int
	FPS                   float64
}

// The streams, as indices. An image counts as a video of one frame.
const (
	VideoStream = iota
	AudioStream
)

// Stream is one of the latents that are denoised together, as [Tokens, Channels].
type Stream struct {
	Name             string // "video" or "audio", as in traces, noise files and latents files
	Tokens, Channels int
	// The latent, reshaped to Grid and permuted by Order, has the layout that other programs use and draw noise in.
	// The video's Grid is [frames, rows, columns, channels].
	Grid, Order []int
}

// VideoLatent is a video stream whose noise other programs draw as [channels, frames, rows, columns].
func VideoLatent(frames, rows, columns, channels int) Stream {
	return Stream{
		Name: "video", Tokens: frames * rows * columns, Channels: channels,
		Grid: []int{frames, rows, columns, channels}, Order: []int{3, 0, 1, 2},
	}
}

// Tokens is a prompt's text as the text encoder takes it.
type Tokens struct {
	IDs     []int32
	Weights []float32 // of each id, or nil
	Dropped int       // the number of ids that did not fit
	Text    string    // the prompt as it was given, for a model whose template depends on the inputs
	Pooled  []int32   // the ids for an encoder with a vocabulary of its own, of which the model takes only the pooled output
	// Learned, unless nil, has a table of textual inversions' vectors for each text encoder. The id -1 is its first row,
	// -2 the next, and so on.
	Learned []*ggml.Tensor
}

// Prompt is what the text encoder reads.
type Prompt struct {
	Tokens
	Images   []*ggml.Tensor // [1, height, width, 3] in 0..1, one for each of Recipe.PromptImages
	Negative bool
	ClipSkip int // 0 for the model's usual layer
}

// Codec is the autoencoder of one stream. Pixels are [frames, height, width, 3] in 0..1, and audio is
// [samples, channels]. A function is nil if the model's files lack its network.
type Codec struct {
	// Encode gives [tokens, channels]. It takes audio in stereo, and may give more tokens of that than the stream has.
	Encode func(input *ggml.Tensor) *ggml.Tensor
	// EncodeChunked, unless nil, is Encode that works on about chunkValues activations at a time, as Decode does.
	EncodeChunked func(input *ggml.Tensor, chunkValues int) *ggml.Tensor
	// EncodeSampled, unless nil, is EncodeChunked for a model that samples its latents with a seed of its own. normal
	// gives the first values of PyTorch's CPU generator.
	EncodeSampled func(input *ggml.Tensor, chunkValues int, normal func(seed int64, values int) []float32) *ggml.Tensor
	// Decode gives a video as consecutive chunks of frames. It works on about chunkValues activations at a time, which
	// changes its memory but not its result. It gives audio as one waveform, after a log-mel spectrogram
	// [frames, bands, channels] if it makes one on the way. A video decoder may call NewNoise once.
	Decode func(size Size, latent *ggml.Tensor, chunkValues int) []*ggml.Tensor
	// DecodeTiny is a quick and rough Decode, in one chunk.
	DecodeTiny func(size Size, latent *ggml.Tensor) *ggml.Tensor

	// Alpha says that an image's pixels have a fourth channel, by which their colors are not premultiplied.
	Alpha bool

	// Reach, unless 0, is the number of latent frames or audio tokens each way that Decode's output depends on. A long
	// latent is then decoded in segments that overlap by so much.
	Reach int

	EncodeRate, DecodeRate int  // of audio, in Hz
	NeedsF32               bool // 16-bit matrix inputs spoil the result
}

// Probe builds the graphs of a model's smallest job. They reach every weight, so inside ggml.Build a shape that does
// not fit shows when the model is loaded, and not after sampling.
func Probe(m Model) error {
	size := m.Fit(Size{Width: 1, Height: 1, Frames: 1, FPS: 24})
	recipe, err := m.Plan(DefaultParams(m, m.Presets()[0], size), nil)
	if err != nil {
		return err
	}
	pass := Pass{Embeddings: m.EncodePrompt(Prompt{Tokens: m.Tokenize("")})}
	for _, phase := range recipe.Phases {
		phase.Denoise(phase.NewStep(pass))
	}
	for s, stream := range m.Streams(size) {
		if decode := m.Codec(s).Decode; decode != nil {
			decode(size, ggml.Input("", ggml.F32, stream.Tokens, stream.Channels), 1<<30)
		}
	}
	return nil
}
