// Package flux2 is the FLUX.2 klein family: Qwen3, a transformer of double- and single-stream blocks that share their
// modulation, and a KL autoencoder whose latents are normalized in patches.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package flux2

import (
	"errors"
	"fmt"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const familyName = "FLUX.2 klein"

// Family describes FLUX.2 klein to the pipeline.
func Family() models.Family {
	files := []string{"flux-2-klein-4b.safetensors", "Qwen3-4B-Q6_K.gguf", "flux2-vae.safetensors"}
	return models.Family{
		Name: familyName, Spec: spec(true), Detect: detect, Bind: load, BindsInPart: true,
		Match:      models.MatchByName(map[models.Part]string{models.TextEncoder: qwen.OtherName}),
		Benchmarks: []models.Benchmark{mmdit.Benchmark("klein", nil, files...), mmdit.Benchmark("klein-q4", mmdit.AsQ4K, files...)},
		Tokenize: func(set *weights.Set, prompt string) ([]int32, error) {
			vocabulary, err := qwen.Tokenizer(set)
			if err != nil {
				return nil, err
			}
			return tokenize(vocabulary, prompt).IDs, nil
		},
	}
}

func spec(edits bool) models.Spec {
	s := imagemodel.FlowSpec()
	if edits {
		s.Inputs = append(s.Inputs, models.RoleReference)
		s.Settings = append(s.Settings, models.ReferenceResolution)
		s.MaxReferences = 10
	} else {
		s.Instead = map[models.Feature]string{
			models.RoleReference: "the KV variant attends to references in a way that reel lacks, so use the ordinary FLUX.2 klein 9B",
		}
	}
	return s
}

// transformerPrefix passes over FLUX.2 dev, which has a guidance embedding and another text encoder.
func transformerPrefix(set *weights.Set) (string, bool) {
	prefix, ok := mmdit.Find(set, channels, "double_stream_modulation_img.lin", "double_stream_modulation_img.linear")
	return prefix, ok && mmdit.Weight(set, prefix, "guidance_in.in_layer", "time_guidance_embed.guidance_embedder.linear_1") == nil
}

func detect(set *weights.Set) (parts []models.Part) {
	if _, ok := transformerPrefix(set); ok {
		parts = append(parts, models.Diffusion)
	}
	if qwen.Detect(set) {
		parts = append(parts, models.TextEncoder)
	}
	if _, ok := vaePrefix(set); ok {
		parts = append(parts, models.VAE)
	}
	return parts
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	err := imagemodel.LoadParts(familyName, parts,
		imagemodel.Loader{Part: models.Diffusion, Load: m.loadTransformer},
		imagemodel.Loader{Part: models.TextEncoder, Load: m.loadQwen, Bundled: []string{"text_encoder"}},
		imagemodel.Loader{Part: models.VAE, Load: m.loadVAE, Bundled: []string{"vae.", "first_stage_model."}},
	)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *model) loadTransformer(set *weights.Set) (err error) {
	prefix, _ := transformerPrefix(set)
	m.transformer, m.layers, err = mmdit.Load(set, prefix, mmdit.Config{Axes: []int{32, 32, 32, 32}, Theta: 2000, SwiGLU: true})
	if err != nil {
		return err
	}
	if m.transformer.PooledIn != nil || len(m.transformer.SingleBlocks) == 0 {
		return errors.New("it has a pooled embedding, or no single-stream blocks")
	}
	m.scheduler, err = mmdit.ReadScheduler(set, true)
	if err != nil {
		return err
	}
	return m.choosePresets(set)
}

func (m *model) loadQwen(set *weights.Set) error {
	encoder, layers, err := qwen.Load(set)
	if err != nil {
		return err
	}
	m.qwen, m.layers = encoder, append(m.layers, layers...)
	want, last := m.transformer.TextWidth()/len(hiddenStates), slices.Max(hiddenStates)
	switch {
	case len(encoder.Embedding.Table.Shape) == 2 && encoder.Width() != want:
		return fmt.Errorf("this Qwen3 has a width of %d, and the diffusion model needs %d (klein 4B takes Qwen3 4B, and 9B takes 8B)",
			encoder.Width(), want)
	case len(encoder.Layers) <= last:
		return fmt.Errorf("this Qwen3 has %d layers, and the diffusion model needs over %d", len(encoder.Layers), last)
	}
	m.vocabulary, err = qwen.Tokenizer(set)
	if err == nil && m.vocabulary.ID(padToken) < 0 {
		return fmt.Errorf("its tokenizer lacks %s", padToken)
	}
	return err
}
