// Package krea is the family of Krea 2, Raw and Turbo: Qwen3-VL, a single-stream transformer and Qwen-Image's VAE. Widths,
// depths and head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package krea

import (
	"regexp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const (
	latentChannels = 16
	patch          = 2 // latent cells along each side of a token
)

type model struct {
	imagemodel.VAEs
	presets     []models.Preset
	scheduler   mmdit.Scheduler
	layers      []models.Layer
	tokenizer   *tokenizer.BPE
	qwen        *qwenvl.Model
	taps        []int // the numbers of the text encoder's layers after which its state is taken
	transformer transformer
}

func (m *model) Layers() []models.Layer { return m.layers }

func (m *model) Fit(size models.Size) models.Size { return imagemodel.RoundUp(size, patch*m.Ratio()) }

// The chat that the model was trained with. The transformer sees it from the prompt on.
const (
	chatStart = "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, " +
		"spatial relationships of the objects and background:<|im_end|>\n<|im_start|>user\n"
	chatEnd = "<|im_end|>\n<|im_start|>assistant\n"

	startTokens = 34
	maxTokens   = 512 // after those
)

func (m *model) Tokenize(prompt string) models.Tokens { return tokenize(m.tokenizer, prompt) }

// tokenize leaves out the padding that diffusers puts before the chat's end. That is masked, and takes no positions.
func tokenize(t *tokenizer.BPE, prompt string) models.Tokens {
	ids, end := t.Encode(chatStart+prompt), t.Encode(chatEnd)
	kept := min(len(ids), startTokens+maxTokens-len(end))
	return models.Tokens{IDs: slices.Concat(ids[:kept], end), Dropped: len(ids) - kept}
}

func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	states := m.qwen.TextStates(prompt.IDs, m.taps)
	for i, state := range states {
		states[i] = state.Slice(0, startTokens, len(prompt.IDs))
	}
	return []*ggml.Tensor{m.transformer.fuseText(states)}
}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	network := models.Phase{
		Timestep: func(sigmas []float64) []float32 {
			return append(m.transformer.sinusoids(sigmas[0]), float32(-sigmas[0]))
		},
		Denoise:      m.denoise,
		LatentFactor: func(float64) float32 { return 1 }, // diffusers guides the velocity
	}
	shift := func(size models.Size) float64 { return m.shift(params.Preset.Name, size) }
	return imagemodel.PlanShifted(m, params, inputs, network, shift, m.scheduler.Terminal)
}

func (m *model) denoise(step models.Step) (estimates [][]*ggml.Tensor) {
	var texts []*ggml.Tensor
	for _, pass := range step.Passes {
		texts = append(texts, pass.Embeddings[0])
	}
	latent, columns, n := step.Latents[0], m.Grid(step.Size)[2], step.Timestep.Len()-1
	sinusoids, minusSigma := step.Timestep.Slice(0, 0, n), step.Timestep.Slice(0, n, n+1)
	for _, velocity := range m.transformer.velocities(mmdit.Pack(latent, columns), columns/patch, sinusoids, texts) {
		estimates = append(estimates, []*ggml.Tensor{mmdit.Unpack(velocity, columns).Mul(minusSigma).Add(latent)})
	}
	return estimates
}

const turbo, raw = "turbo", "raw"

var usualSize = models.Size{Width: 1024, Height: 1024, Frames: 1}

// shift is fixed for Turbo. Raw's mu is a line in the number of image tokens.
func (m *model) shift(preset string, size models.Size) float64 {
	const turboMu, side = 1.15, patch * 8
	if preset == turbo {
		return m.scheduler.ShiftFor(turboMu)
	}
	return m.scheduler.ShiftAt(size.Width * size.Height / (side * side))
}

func (m *model) preset(name string) models.Preset {
	p := models.Preset{
		Name: name, Size: usualSize, Steps: 8, Sampler: "euler", Schedule: imagemodel.Shifted, Shift: m.shift(name, usualSize), Video: models.Unguided,
	}
	if name == raw {
		p.Steps, p.Video.CFG = 28, 5.5 // Krea counts its scale of 4.5 from 0
	}
	return p
}

func (m *model) Presets() []models.Preset { return m.presets }

func (m *model) IDLabel() string { return m.presets[0].Name }

// turboLoRA fits the difference between Turbo and Raw.
var turboLoRA = regexp.MustCompile(`turbo[-_ ]lora[-_ ]rank`)

func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	preset := models.DistilledBy(lora, m.presets, turbo)
	if preset == nil && slices.ContainsFunc(models.Titles(lora), turboLoRA.MatchString) {
		return new(m.preset(turbo))
	}
	return preset
}
