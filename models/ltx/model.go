// Package ltx is the LTX-2.3 family: Gemma 3, two connectors, an audio-video transformer and a decoder for each
// stream. Widths, depths and head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltx

import (
	"errors"
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/gemma"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/ltxaudio"
	"github.com/reel/reel/vae/ltxvideo"
	"github.com/reel/reel/weights"
)

const (
	pixelRatio      = 32 // pixels along each side of a latent cell
	frameRatio      = 8  // frames for each latent frame but the first
	latentChannels  = 128
	audioTokensRate = 25 // a second
)

type model struct {
	variant     string // dev, distilled, or "" if the file does not say
	idLabel     string
	tokenizer   *tokenizer.SentencePiece
	gemma       *gemma.Model
	projections projections
	transformer transformer
	video       *ltxvideo.VAE
	audio       *ltxaudio.VAE // nil without an audio VAE
	layers      []models.Layer
}

// Fit rounds the sides up and the frames down, as stable-diffusion.cpp does.
func (*model) Fit(size models.Size) models.Size {
	size.Width = (size.Width + pixelRatio - 1) / pixelRatio * pixelRatio
	size.Height = (size.Height + pixelRatio - 1) / pixelRatio * pixelRatio
	size.Frames = (size.Frames-1)/frameRatio*frameRatio + 1
	return size
}

func latentGrid(size models.Size) (frames, rows, columns int) {
	return (size.Frames-1)/frameRatio + 1, size.Height / pixelRatio, size.Width / pixelRatio
}

func audioTokens(size models.Size) int {
	return max(1, int(math.RoundToEven(float64(size.Frames)/size.FPS*audioTokensRate)))
}

// Streams always has both: leaving the audio out would change the video.
func (*model) Streams(size models.Size) []models.Stream {
	frames, rows, columns := latentGrid(size)
	return []models.Stream{
		{
			Name: "video", Tokens: frames * rows * columns, Channels: latentChannels,
			Grid: []int{frames, rows, columns, latentChannels}, Order: []int{3, 0, 1, 2},
		},
		{
			Name: "audio", Tokens: audioTokens(size), Channels: latentChannels,
			Grid: []int{audioTokens(size), latentChannels / ltxaudio.LatentBands, ltxaudio.LatentBands}, Order: []int{1, 0, 2},
		},
	}
}

func (m *model) Blocks() int { return len(m.transformer.Blocks) }

func (*model) ImageCRF() int { return 33 }

func (m *model) Layers() []models.Layer { return m.layers }

func (m *model) Tokenize(prompt string) models.Tokens { return cut(m.tokenizer.Encode(prompt)) }

func cut(ids []int32) models.Tokens {
	return models.Tokens{IDs: ids[:min(len(ids), contextRows)], Dropped: max(0, len(ids)-contextRows)}
}

func (m *model) Encode(tokens models.Tokens, _ int) []*ggml.Tensor {
	t := &m.transformer
	forVideo, forAudio := m.projections.forward(m.gemma.States(tokens.IDs))
	return []*ggml.Tensor{t.Video.Connector.forward(forVideo, &t.settings), t.Audio.Connector.forward(forAudio, &t.settings)}
}

func (*model) Level(_ string, sigma float64) []float32 { return []float32{float32(sigma)} }

func (m *model) Denoise(step models.Step) [][]*ggml.Tensor { return m.transformer.denoise(step) }

func (m *model) EncodeVideo(pixels *ggml.Tensor) *ggml.Tensor {
	if m.video.Encoder == nil {
		return nil
	}
	frames, rows, columns := latentGrid(models.Size{Width: pixels.Dim(2), Height: pixels.Dim(1), Frames: pixels.Dim(0)})
	return m.video.Encode(pixels).RequireShape(frames, rows, columns, latentChannels).Reshape(-1, latentChannels)
}

func (m *model) LoadUpscaler(set *weights.Set) (func(*ggml.Tensor) *ggml.Tensor, error) {
	if up := set.Tensors["upsampler.0.weight"]; up == nil || len(up.Shape) != 4 {
		return nil, errors.New("it is not the spatial x2 upscaler, the only one that reel runs")
	}
	u := &ltxvideo.Upscaler{}
	return func(latent *ggml.Tensor) *ggml.Tensor { return m.video.Upscale(u, latent) }, nn.Bind(set.Tensors, "", u)
}

func (m *model) DecodeVideo(size models.Size, latent *ggml.Tensor, pieceValues int) []*ggml.Tensor {
	frames, rows, columns := latentGrid(size)
	pieces := m.video.Decode(latent.Reshape(frames, rows, columns, -1), pieceValues)
	for _, piece := range pieces {
		piece.RequireShape(piece.Dim(0), size.Height, size.Width, 3)
	}
	return pieces
}

func (m *model) SampleRates() (in, out int) {
	switch {
	case m.audio == nil:
		return 0, 0
	case m.audio.Encoder == nil:
		return 0, ltxaudio.SampleRate
	}
	return ltxaudio.InputRate, ltxaudio.SampleRate
}

func (m *model) EncodeAudio(sound *ggml.Tensor) *ggml.Tensor {
	return m.audio.Encode(ltxaudio.Spectrogram(sound))
}

func (m *model) DecodeAudio(latent *ggml.Tensor) (mel, waveform *ggml.Tensor) {
	return m.audio.Decode(latent)
}
