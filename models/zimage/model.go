// Package zimage is the Z-Image family: Qwen3, a single-stream transformer and the VAE of FLUX.1. Widths, depths and
// head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package zimage

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
)

const (
	latentChannels = 16
	maxTokens      = 512
)

var usualSize = models.Size{Width: 1024, Height: 1024, Frames: 1}

type model struct {
	imagemodel.VAEs
	presets     []models.Preset
	layers      []models.Layer
	tokenizer   *tokenizer.BPE
	qwen        *qwen.Model
	transformer transformer
}

func (m *model) Layers() []models.Layer { return m.layers }

// Fit rounds the sides up to whole tokens.
func (m *model) Fit(size models.Size) models.Size { return imagemodel.RoundUp(size, patch*m.Ratio()) }

func (m *model) Tokenize(prompt string) models.Tokens { return tokenize(m.tokenizer, prompt) }

// tokenize makes the prompt the user's turn of a chat. One that is too long loses that turn's end too, as in diffusers.
func tokenize(t *tokenizer.BPE, prompt string) models.Tokens {
	ids := t.Encode("<|im_start|>user\n" + prompt + "<|im_end|>\n<|im_start|>assistant\n")
	return models.Tokens{IDs: ids[:min(len(ids), maxTokens)], Dropped: max(0, len(ids)-maxTokens)}
}

func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	return []*ggml.Tensor{m.transformer.refineText(m.qwen.Penultimate(prompt.IDs))}
}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	return imagemodel.Plan(m, params, inputs, models.Phase{
		Timestep: m.timestep, Denoise: m.denoise,
		LatentFactor: func(float64) float32 { return 1 }, // diffusers guides and normalizes the velocity
	})
}

// timestep is the timestep's sinusoids, and then sigma.
func (m *model) timestep(sigmas []float64) []float32 {
	return append(m.transformer.sinusoids(sigmas[0]), float32(sigmas[0]))
}

func (m *model) denoise(step models.Step) (estimates [][]*ggml.Tensor) {
	var embeddings []*ggml.Tensor
	for _, pass := range step.Passes {
		embeddings = append(embeddings, pass.Embeddings[0])
	}
	latent := step.Latents[0]
	sinusoids := step.Timestep.Slice(0, 0, 2*frequencies)
	sigma := step.Timestep.Slice(0, 2*frequencies, 2*frequencies+1)
	for _, velocity := range m.transformer.velocities(latent.Reshape(m.Grid(step.Size)[1:]...), sinusoids, embeddings) {
		estimates = append(estimates, []*ggml.Tensor{velocity.Reshape(latent.Shape...).Mul(sigma).Add(latent)})
	}
	return estimates
}
