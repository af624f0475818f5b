// Package ltx is the LTX-2.3 and LTX-2.5 families: Gemma, two connectors, an audio-video transformer and a decoder for each
// stream. Widths, depths and head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltx

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/gemma"
	"github.com/reel/reel/models/encoders/tokenizer"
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
	version     version
	scheduler   schedulerConfig
	variant     string // dev, distilled, or "" if the file does not say
	idLabel     string
	tokenizer   *tokenizer.SentencePiece
	gemma       *gemma.Model
	projections projections
	transformer transformer
	video       *ltxvideo.VAE
	audio       *ltxaudio.VAE // nil without an audio VAE
	layers      []models.Layer

	// These are bound when a request needs them, and are nil without such a part.
	durationFile, temporalFile *weights.Set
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
		models.VideoLatent(frames, rows, columns, latentChannels),
		{
			Name: "audio", Tokens: audioTokens(size), Channels: latentChannels,
			Grid: []int{audioTokens(size), latentChannels / ltxaudio.LatentBands, ltxaudio.LatentBands}, Order: []int{1, 0, 2},
		},
	}
}

func (m *model) Layers() []models.Layer { return m.layers }

func (m *model) Tokenize(prompt string) models.Tokens { return truncate(m.tokenizer.Encode(prompt)) }

func truncate(ids []int32) models.Tokens {
	return models.Tokens{IDs: ids[:min(len(ids), contextRows)], Dropped: max(0, len(ids)-contextRows)}
}

// EncodePrompt gives the embeddings of the video and of the audio.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	t := &m.transformer
	forVideo, forAudio := m.projections.forward(m.gemma.States(prompt.IDs))
	return []*ggml.Tensor{t.Video.Connector.forward(forVideo, &t.settings), t.Audio.Connector.forward(forAudio, &t.settings)}
}

func (m *model) Codec(stream int) models.Codec {
	if stream == audio {
		return m.audioCodec()
	}
	codec := models.Codec{Decode: m.decodeVideo, Reach: m.video.Reach()}
	if m.video.Encoder != nil {
		codec.EncodeChunked = m.encodeVideo
		codec.Encode = func(pixels *ggml.Tensor) *ggml.Tensor { return m.encodeVideo(pixels, math.MaxInt32) }
	}
	return codec
}

func (m *model) encodeVideo(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
	frames, rows, columns := latentGrid(models.Size{Width: pixels.Dim(2), Height: pixels.Dim(1), Frames: pixels.Dim(0)})
	return m.video.Encode(pixels, chunkValues).RequireShape(frames, rows, columns, latentChannels).Reshape(-1, latentChannels)
}

func (m *model) decodeVideo(size models.Size, latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
	frames, rows, columns := latentGrid(size)
	chunks := m.video.Decode(latent.Reshape(frames, rows, columns, -1), models.NewNoise, chunkValues)
	for _, chunk := range chunks {
		chunk.RequireShape(chunk.Dim(0), size.Height, size.Width, 3)
	}
	return chunks
}

// audioCodec needs F32: the vocoder is over a hundred convolutions in a row.
func (m *model) audioCodec() models.Codec {
	codec := models.Codec{EncodeRate: ltxaudio.InputRate, DecodeRate: ltxaudio.SampleRate, Reach: audioReach, NeedsF32: true}
	if m.audio == nil {
		return codec
	}
	codec.Decode = func(_ models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
		mel, waveform := m.audio.Decode(latent)
		return []*ggml.Tensor{mel, waveform}
	}
	if m.audio.Encoder != nil {
		codec.Encode = func(waveform *ggml.Tensor) *ggml.Tensor { return m.audio.Encode(ltxaudio.Spectrogram(waveform)) }
	}
	return codec
}
