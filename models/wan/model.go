// Package wan is the Wan family: UMT5, one or two transformers, and a causal VAE. It runs Wan 2.2's T2V-A14B, I2V-A14B
// and TI2V-5B, and Wan 2.1's text-to-video models. Widths and depths come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package wan

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/t5"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/vae/wanvideo"
)

const frameRatio = wanvideo.FrameRatio

// kind is how a checkpoint takes input frames.
type kind int

const (
	textOnly  kind = iota
	joined         // I2V-A14B gets a mask and the frames' latent as further channels
	heldFrame      // TI2V-5B keeps them in its own latent, at timestep 0
)

type expert struct {
	transformer
	layers []models.Layer
}

type model struct {
	kind      kind
	low, high *expert // high is nil for a model with one transformer
	tokenizer *tokenizer.Unigram
	t5        *t5.Model
	vae       *wanvideo.VAE
	presets   []models.Preset
}

func (m *model) Layers() []models.Layer {
	if m.high == nil {
		return m.low.layers
	}
	return slices.Concat(m.low.layers, m.high.layers)
}

func (m *model) LayersOf(which models.Expert) []models.Layer {
	if which == models.HighNoise {
		return m.high.layers
	}
	return m.low.layers
}

// Fit rounds the sides up to whole tokens, and the frames down to 4k+1.
func (m *model) Fit(size models.Size) models.Size {
	side := patch * m.vae.Ratio()
	size.Width, size.Height = (size.Width+side-1)/side*side, (size.Height+side-1)/side*side
	size.Frames = (size.Frames-1)/frameRatio*frameRatio + 1
	return size
}

func (m *model) Streams(size models.Size) []models.Stream {
	ratio := m.vae.Ratio()
	return []models.Stream{models.VideoLatent((size.Frames-1)/frameRatio+1, size.Height/ratio, size.Width/ratio, m.vae.Channels())}
}

func (m *model) Tokenize(prompt string) models.Tokens { return tokenize(m.tokenizer, prompt) }

// EncodePrompt pads the states with zeros. The transformer attends to those rows too, so they are part of the result.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	return []*ggml.Tensor{m.t5.Encode(prompt.IDs).Pad(0, 0, textTokens-len(prompt.IDs))}
}

func (m *model) Codec(int) models.Codec {
	codec := models.Codec{Reach: m.vae.Reach(), Decode: func(size models.Size, latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
		grid := m.Streams(size)[models.VideoStream].Grid
		return m.vae.Decode(latent.Reshape(-1, grid[1], grid[2], grid[3]), chunkValues)
	}}
	if m.vae.Encoder != nil {
		codec.EncodeChunked = func(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
			return m.vae.Encode(pixels, chunkValues).Reshape(-1, m.vae.Channels())
		}
		codec.Encode = func(pixels *ggml.Tensor) *ggml.Tensor { return codec.EncodeChunked(pixels, math.MaxInt32) }
	}
	return codec
}
