package modeltest

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

const (
	channels        = 4
	cell            = 8 // pixels along each side of a latent cell
	frameRatio      = 4 // frames for each latent frame but the first
	sampleRate      = 8000
	samplesPerToken = 400
)

// fake is a model of a few matrices, in which every input reaches the result.
type fake struct {
	Network network      `weight:"network"`
	Table   *ggml.Tensor `weight:"text.table"`
	Vision  *ggml.Tensor `weight:"text.vision"`
	Encoder *ggml.Tensor `weight:"vae.encoder"`
	Decoder *ggml.Tensor `weight:"vae.decoder"`
	Vocoder *ggml.Tensor `weight:"vae.vocoder"`

	highNoise network
	spec      models.Spec
	plan      planner
}

type network struct {
	Mix *ggml.Tensor `weight:"mix"`
}

func (m *fake) Spec() models.Spec                    { return m.spec }
func (*fake) PresetWith(*weights.Set) *models.Preset { return nil }
func (*fake) IDLabel() string                        { return "" }

func (m *fake) Layers() []models.Layer {
	return []models.Layer{{Part: models.Diffusion, Names: []string{"mix"}, Weight: m.Network.Mix}}
}

func (m *fake) Presets() []models.Preset {
	guided := models.Guidance{CFG: 2, Modality: 1}
	return []models.Preset{{
		Name: "usual", Size: m.Fit(models.Size{Width: 48, Height: 32, Frames: 9, FPS: 16}), Steps: 4, Sampler: "euler",
		Schedule: "simple", Shift: 5, Video: guided, Audio: guided,
	}}
}

func (m *fake) Fit(size models.Size) models.Size {
	size.Width = (size.Width + cell - 1) / cell * cell
	size.Height = (size.Height + cell - 1) / cell * cell
	size.Frames = (size.Frames-1)/frameRatio*frameRatio + 1
	if m.spec.Has(models.Image) {
		size.Frames = 1
	}
	return size
}

func (m *fake) Streams(size models.Size) []models.Stream {
	streams := []models.Stream{models.VideoLatent((size.Frames-1)/frameRatio+1, size.Height/cell, size.Width/cell, channels)}
	if m.spec.Has(models.Audio) {
		tokens := int(float64(size.Frames)/size.FPS*sampleRate)/samplesPerToken + 1
		streams = append(streams, models.Stream{Name: "audio", Tokens: tokens, Channels: channels, Grid: []int{tokens, channels}, Order: []int{1, 0}})
	}
	return streams
}

func (m *fake) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	sigmas, err := params.FirstSigmas(params.Scheduled)
	if err != nil {
		return models.Recipe{}, err
	}
	phase := models.Phase{
		Part: models.Diffusion, Size: params.Size, Streams: m.Streams(params.Size), Sigmas: [][]float64{sigmas}, Guidance: params.Guidance,
		Timestep: timestep, Denoise: m.Network.denoise,
	}
	return m.plan(m, phase, inputs), nil
}

func (*fake) Tokenize(prompt string) models.Tokens {
	ids := []int32{0}
	for _, b := range []byte(prompt[:min(len(prompt), 256)]) {
		ids = append(ids, int32(b))
	}
	return models.Tokens{IDs: ids, Dropped: len(prompt) + 1 - len(ids)}
}

// EncodePrompt gives one tensor, however many streams there are, with a row for each image and each byte.
func (m *fake) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	rows := []*ggml.Tensor{m.Table.Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](prompt.IDs), len(prompt.IDs)))}
	for _, image := range prompt.Images {
		rows = append(rows, meanRow(image.Reshape(-1, 3)).Reshape(1, 3).MatMul(m.Vision))
	}
	return []*ggml.Tensor{ggml.Concat(0, rows...)}
}

// meanRow maps [rows, width] to [width].
func meanRow(x *ggml.Tensor) *ggml.Tensor { return x.Permute(1, 0).Mean().Reshape(-1) }

func timestep(sigmas []float64) (values []float32) {
	for _, sigma := range sigmas {
		values = append(values, float32(sigma))
	}
	return values
}

func (n network) denoise(step models.Step) (estimates [][]*ggml.Tensor) {
	for _, pass := range step.Passes {
		shift := meanRow(pass.Embeddings[0])
		for _, other := range slices.Concat(step.Latents, step.Conditions) {
			shift = shift.Add(meanRow(other))
		}
		var streams []*ggml.Tensor
		for s, latent := range step.Latents {
			streams = append(streams, latent.MatMul(n.Mix).Add(shift).Add(step.Timestep.Slice(0, s, s+1)).Sin())
		}
		estimates = append(estimates, streams)
	}
	return estimates
}

func (m *fake) Codec(stream int) models.Codec {
	if stream == models.AudioStream {
		return models.Codec{DecodeRate: sampleRate, Decode: func(_ models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
			return []*ggml.Tensor{latent.MatMul(m.Vocoder).Sin().Reshape(-1, 1)}
		}}
	}
	return models.Codec{Encode: m.encodeImage, Decode: m.decodeVideo}
}

func (m *fake) encodeImage(pixels *ggml.Tensor) *ggml.Tensor {
	rows, columns := pixels.Dim(1)/cell, pixels.Dim(2)/cell
	return pixels.Reshape(rows, cell, columns, cell*3).Permute(0, 2, 1, 3).Reshape(rows*columns, -1).MatMul(m.Encoder)
}

// decodeVideo shows each latent frame but the first for several frames.
func (m *fake) decodeVideo(size models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
	rows, columns := size.Height/cell, size.Width/cell
	patches := latent.MatMul(m.Decoder).Sigmoid().Reshape(-1, rows, columns, cell, cell*3)
	frames := patches.Permute(0, 1, 3, 2, 4).Reshape(-1, size.Height, size.Width, 3).RepeatInterleave(0, frameRatio)
	return []*ggml.Tensor{frames.Slice(0, frameRatio-1, frames.Dim(0))}
}
