package h3

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/vae/h3audio"
	"github.com/reel/reel/vae/h3video"
)

const (
	fps         = 24
	audioRate   = 40 // tokens in a second
	stereoSides = 2

	// The VAE makes 5n+2 latent frames of 17n+5 frames.
	clipFrames, clipLatents = 17, 5
	tailFrames, tailLatents = 5, 2
	frameStride             = 4

	// audioReach is the audio decoder's receptive field in tokens, rounded up. Its first stage has 20 of them.
	audioReach = 48

	// encodeSeed is what the maker samples every input's latent with, whatever the request's seed.
	encodeSeed = 42
)

type model struct {
	transformer transformer
	task        task
	presets     []models.Preset
	audioShift  float64
	scaling     scaling
	layers      []models.Layer

	tokenizer *tokenizer.BPE
	qwen      *qwenvl.Model
	vae       *h3video.VAE
	audioVAE  *h3audio.VAE // may be nil
}

func (m *model) Layers() []models.Layer { return m.layers }

// tokenSide is in pixels.
func (m *model) tokenSide() int { return patch * m.vae.Scale() }

// Fit rounds the sides up to whole tokens, and the frames up to 17n+5. The decoder needs at least one whole clip.
func (m *model) Fit(size models.Size) models.Size {
	side := m.tokenSide()
	size.Width, size.Height = (size.Width+side-1)/side*side, (size.Height+side-1)/side*side
	size.Frames = max((size.Frames-tailFrames+clipFrames-1)/clipFrames, 1)*clipFrames + tailFrames
	return size
}

func (m *model) gridOf(size models.Size) grid {
	return grid{size.Height / m.vae.Scale(), size.Width / m.vae.Scale()}
}

// latentFrames takes 1 or 17n+5.
func latentFrames(frames int) int { return frames/clipFrames*clipLatents + min(frames, tailLatents) }

func (m *model) layoutOf(size models.Size) layout {
	g := m.gridOf(size)
	return layout{
		video: segment{grid: g, latentFrames: latentFrames(size.Frames)},
		audio: segment{grid: g, audioTokens: int(math.Round(float64(size.Frames) * frameTime))},
	}
}

// Streams has the audio's two sides by turns. The model has one after the other, but only their positions matter to it.
func (m *model) Streams(size models.Size) []models.Stream {
	l, channels := m.layoutOf(size), m.transformer.AudioIn.Weight.Dim(-1)
	return []models.Stream{
		models.VideoLatent(l.video.latentFrames, l.video.rows, l.video.columns, m.vae.Channels()),
		{
			Name: "audio", Tokens: stereoSides * l.audio.audioTokens, Channels: channels,
			Grid: []int{l.audio.audioTokens, stereoSides, channels}, Order: []int{1, 0, 2},
		},
	}
}

func (m *model) Codec(stream int) (codec models.Codec) {
	if stream == models.VideoStream {
		codec.Decode, codec.Reach = m.decodeVideo, clipLatents
		if m.vae.CanEncode() {
			codec.EncodeSampled = m.encodeVideo
			codec.Encode = func(pixels *ggml.Tensor) *ggml.Tensor {
				return m.vae.Encode(pixels, nil, math.MaxInt32).Reshape(-1, m.vae.Channels())
			}
		}
	} else if m.audioVAE != nil {
		codec.EncodeRate, codec.DecodeRate, codec.NeedsF32 = m.audioVAE.SampleRate(), m.audioVAE.SampleRate(), true
		codec.Reach = audioReach
		if m.audioVAE.CanEncode() {
			codec.Encode = func(audio *ggml.Tensor) *ggml.Tensor {
				return m.audioVAE.Encode(audio).Permute(1, 0, 2).Reshape(-1, m.audioVAE.Channels())
			}
		}
		codec.Decode = func(_ models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
			return []*ggml.Tensor{m.audioVAE.Decode(latent.Reshape(-1, stereoSides, latent.Dim(1)).Permute(1, 0, 2))}
		}
	}
	return codec
}

func (m *model) encodeVideo(pixels *ggml.Tensor, chunkValues int, normal func(seed int64, values int) []float32) *ggml.Tensor {
	g, channels := m.gridOf(models.Size{Height: pixels.Dim(1), Width: pixels.Dim(2)}), m.vae.Channels()
	frames := latentFrames(pixels.Dim(0))
	noise := ggml.Const(normal(encodeSeed, channels*frames*g.rows*g.columns), channels, frames, g.rows, g.columns)
	return m.vae.Encode(pixels, noise.Permute(1, 2, 3, 0), chunkValues).Reshape(-1, channels)
}

// decodeVideo fills up a preview's few latent frames to a clip, and gives only the first frames of that.
func (m *model) decodeVideo(size models.Size, latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
	g := m.gridOf(size)
	latent = latent.Reshape(-1, g.rows, g.columns, latent.Dim(1))
	missing := clipLatents + tailLatents - latent.Dim(0)
	if missing <= 0 {
		return m.vae.Decode(latent, chunkValues)
	}
	frames := m.vae.Decode(latent.PadEdge(0, 0, missing), chunkValues)
	return []*ggml.Tensor{ggml.Concat(0, frames...).Slice(0, 0, size.Frames)}
}
