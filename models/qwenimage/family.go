// Package qwenimage has two families that make and edit images. Qwen-Image is Qwen2.5-VL, a double-stream transformer of
// 20B weights, and a VAE like Wan 2.1's. Qwen-Image 2.1 is Qwen3-VL, a block-causal transformer of 7B, and a VAE with
// alpha. Widths, depths and head counts come from the shapes of the weights.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package qwenimage

import (
	"math"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const (
	name20B, name21 = "Qwen-Image", "Qwen-Image 2.1"

	usualResolution = 1024 // of references
	referenceUnit   = 32   // their sides are multiples of this
	longestSide     = 8192
)

// The manifests of each family's files. Qwen-Image's VAE has the tensors of Wan 2.1's.
var (
	files20B = []string{"qwen_image_bf16.safetensors", "qwen_2.5_vl_7b.safetensors", "wan_2.1_vae.safetensors"}
	files21  = []string{"qwen_image_2.1_bf16.safetensors", "qwen3vl_8b_bf16.safetensors", "qwen_image_2.1_vae_bf16.safetensors"}
)

// sizeFor takes the transformer's tokens, which have 16 pixels to a side in both families.
func sizeFor(tokens int) models.Size {
	if tokens == 0 {
		return square(1024)
	}
	return models.Squarest(max(tokens/4, 1), 32)
}

// Family describes the 20B models, Qwen-Image and Qwen-Image-Edit, to the pipeline.
func Family() models.Family {
	return models.Family{
		Name: name20B, Spec: spec(), Detect: detect20B, Bind: load20B, BindsInPart: true, Match: imagemodel.MatchQwen, Tokenize: tokenizeWith(describe),
		Benchmarks: []models.Benchmark{
			{Case: "qwen-image", Files: mmdit.Files(nil, files20B...), SizeFor: sizeFor},
			{Case: "qwen-image-q4", Files: mmdit.Files(mmdit.AsQ4K, files20B...), SizeFor: sizeFor},
		},
		PresetFlags: map[string]string{"model-args=qwen_image_zero_cond_t=true": string(edit2511)},
	}
}

// Family21 describes Qwen-Image 2.1.
func Family21() models.Family {
	return models.Family{
		Name: name21, Spec: spec(), Detect: detect21, Bind: load21, BindsInPart: true, Tokenize: tokenizeWith(comprehend),
		Benchmarks: []models.Benchmark{
			{Case: "qwen-image-2.1", Files: mmdit.Files(nil, files21...), SizeFor: sizeFor},
			{Case: "qwen-image-2.1-int8", Files: mmdit.Files(weights.SyntheticConvrot, files21...), SizeFor: sizeFor},
		},
		PresetFlags: map[string]string{"sigmas=qwen-image-2.1-turbo": turbo},
	}
}

func spec() models.Spec {
	s := imagemodel.FlowSpec()
	s.Parts = append(s.Parts, qwenvl.VisionSpec())
	s.Inputs = append(s.Inputs, models.RoleReference)
	s.Settings = append(s.Settings, models.ReferenceResolution)
	return s
}

// common is what the models of both families have.
type common struct {
	imagemodel.VAEs
	presets   []models.Preset
	layers    []models.Layer
	shifting  shifting
	tokenizer *tokenizer.BPE
}

func (m *common) Presets() []models.Preset { return m.presets }

func (m *common) IDLabel() string { return m.presets[0].Name }

func (m *common) Layers() []models.Layer { return m.layers }

func (m *common) presetNamed(name string) models.Preset {
	return m.presets[slices.IndexFunc(m.presets, func(p models.Preset) bool { return p.Name == name })]
}

// Fit rounds the sides up to pairs of latent cells.
func (m *common) Fit(size models.Size) models.Size { return imagemodel.RoundUp(size, 2*m.Ratio()) }

// ReferenceSize is diffusers' calculate_dimensions, within limits on a side.
func (m *common) ReferenceSize(own models.Size, resolution int) models.Size {
	if resolution == 0 {
		resolution = usualResolution
	}
	ratio := float64(own.Width) / float64(own.Height)
	width := math.Sqrt(float64(resolution*resolution) * ratio)
	round := func(side float64) int {
		return min(max(int(math.RoundToEven(side/referenceUnit)), 1)*referenceUnit, longestSide)
	}
	return m.Fit(models.Size{Width: round(width), Height: round(width / ratio)})
}

// loadParts takes the loaders of the transformer, the text encoder and its tower. Each may rely on those before it.
func (m *common) loadParts(family string, parts map[models.Part]*weights.Set, transformer, text, tower func(*weights.Set) error) error {
	return imagemodel.LoadParts(family, parts,
		imagemodel.Loader{Part: models.Diffusion, Load: transformer},
		imagemodel.Loader{Part: models.TextEncoder, Load: text, Bundled: []string{"text_encoder"}},
		imagemodel.Loader{Part: qwenvl.VisionPart, Load: tower},
		imagemodel.Loader{Part: models.VAE, Load: m.LoadQwenVAE, Bundled: []string{"vae."}},
	)
}

// partsOf lists what Detect has found. A tower in its text encoder's file is no part of its own.
func partsOf(transformer, textEncoder, tower bool, vae []models.Part) (parts []models.Part) {
	if transformer {
		parts = append(parts, models.Diffusion)
	}
	if textEncoder {
		parts = append(parts, models.TextEncoder)
	} else if tower {
		parts = append(parts, qwenvl.VisionPart)
	}
	return append(parts, vae...)
}

func square(side int) models.Size { return models.Size{Width: side, Height: side, Frames: 1} }

// onVelocity is the Phase.LatentFactor of both families, since diffusers guides the velocity.
func onVelocity(float64) float32 { return 1 }
