// Package flux is the FLUX.1 family: schnell, dev and Kontext. It has CLIP-L and T5, a transformer of double- and
// single-stream blocks, and a KL autoencoder.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package flux

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
	"github.com/reel/reel/models/encoders/t5"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/weights"
)

const familyName = "FLUX.1"

// Family describes FLUX.1 to the pipeline.
func Family() models.Family {
	files := []string{"flux1-dev.safetensors", "clip_l.safetensors", "t5xxl_fp16.safetensors", "ae.safetensors"}
	return models.Family{
		Name: familyName, Spec: spec(true, true), Detect: detect, Bind: load, BindsInPart: true,
		Match:      models.MatchByName(map[models.Part]string{models.VAE: imagemodel.SD3Name}),
		Benchmarks: []models.Benchmark{mmdit.Benchmark("flux", nil, files...), mmdit.Benchmark("flux-q4", mmdit.AsQ4K, files...)},
		Tokenize: func(set *weights.Set, prompt string) ([]int32, error) {
			vocabulary, err := t5Vocabulary(set)
			if err != nil {
				return nil, err
			}
			return tokenizeT5(vocabulary, prompt, devTokens).IDs, nil
		},
	}
}

func spec(guided, edits bool) models.Spec {
	s := imagemodel.Spec()
	s.Parts = append(s.Parts, models.PartSpec{Part: models.TextEncoder2, Required: true})
	s.Settings = append(s.Settings, models.FlowShift)
	if guided {
		s.Guidance = append(s.Guidance, models.Embedded)
	}
	if edits {
		s.Inputs = append(s.Inputs, models.RoleReference)
		s.Settings = append(s.Settings, models.ReferenceResolution)
		s.MaxReferences = 1
	} else {
		s.Instead = map[models.Feature]string{models.RoleReference: `use FLUX.1 Kontext, whose file needs "kontext" in its name`}
	}
	return s
}

// transformerPrefix passes over Fill, Depth and Canny, which have more channels, and Chroma, which has no pooled embedding.
func transformerPrefix(set *weights.Set) (string, bool) {
	return mmdit.Find(set, patch*patch*latentChannels, "vector_in.in_layer", "time_text_embed.text_embedder.linear_1")
}

// clipPrefix passes over the wider CLIPs of Stable Diffusion 2 and XL, and over those in another model's checkpoint.
func clipPrefix(set *weights.Set) (string, bool) {
	prefixes := []string{""}
	if _, ok := transformerPrefix(set); ok {
		prefixes = append(prefixes, "text_encoder.", "text_encoders.clip_l.")
	}
	for _, prefix := range prefixes {
		if width, ok := clip.Find(set.Tensors, prefix); ok && width <= 768 {
			return prefix, true
		}
	}
	return "", false
}

func detect(set *weights.Set) (parts []models.Part) {
	if _, ok := transformerPrefix(set); ok {
		parts = append(parts, models.Diffusion)
	}
	if _, ok := clipPrefix(set); ok {
		parts = append(parts, models.TextEncoder)
	}
	if t5.IsV11(set) {
		parts = append(parts, models.TextEncoder2)
	}
	return append(parts, imagemodel.Detect(set, latentChannels)...)
}

func load(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model{}
	loadVAE := func(set *weights.Set) error { return m.LoadVAE(set, kl.Scaling{Scale: 0.3611, Shift: 0.1159}) }
	// CLIP comes before the transformer, by whose tensors it is found in a checkpoint.
	err := imagemodel.LoadParts(familyName, parts,
		imagemodel.Loader{Part: models.TextEncoder, Load: m.loadCLIP, Bundled: []string{"text_encoder.", "text_encoders.clip_l."}},
		imagemodel.Loader{Part: models.Diffusion, Load: m.loadTransformer},
		imagemodel.Loader{Part: models.TextEncoder2, Load: m.loadT5, Bundled: []string{"text_encoder_2.", "text_encoders.t5xxl."}},
		imagemodel.Loader{Part: models.TinyVAE, Load: m.LoadTinyVAE},
		imagemodel.Loader{Part: models.VAE, Load: loadVAE, Bundled: []string{"vae.", "first_stage_model."}},
	)
	if err != nil {
		return nil, err
	}
	return m, nil
}

func (m *model) loadCLIP(set *weights.Set) error {
	prefix, _ := clipPrefix(set)
	config, folder := set.Text("config.json"), ""
	if prefix == "text_encoder." {
		config, folder = set.Text("text_encoder/config.json"), "tokenizer/"
	}
	encoder, err := clip.Load(set.Tensors, prefix, config, true)
	if err != nil {
		return err
	}
	m.clip, m.layers = encoder, append(m.layers, encoder.AdapterLayers(models.TextEncoder)...)
	m.clipVocabulary, err = tokenizer.CLIP(set, folder)
	return err
}

func (m *model) loadTransformer(set *weights.Set) error {
	prefix, _ := transformerPrefix(set)
	t, layers, err := mmdit.Load(set, prefix, mmdit.Config{Axes: []int{16, 56, 56}, Theta: 1e4, Biases: true})
	if err != nil {
		return err
	}
	if t.PooledIn == nil || len(t.SingleBlocks) == 0 {
		return errors.New("its single-stream blocks are missing")
	}
	m.transformer, m.layers = t, append(m.layers, layers...)
	m.scheduler, err = mmdit.ReadScheduler(set, t.GuidanceIn != nil)
	m.presets = m.presetsOf(set)
	return err
}

func (m *model) loadT5(set *weights.Set) (err error) {
	m.t5, err = t5.Load(set)
	if err != nil {
		return err
	}
	m.layers = append(m.layers, m.t5.AdapterLayers(models.TextEncoder2)...)
	m.t5Vocabulary, err = t5Vocabulary(set)
	if shape, want := m.t5.Table.Shape, m.transformer.TextWidth(); len(shape) == 2 && shape[1] != want {
		err = cmp.Or(err, fmt.Errorf("this T5 has a width of %d, and the diffusion model needs %d (T5-XXL has 4096)", shape[1], want))
	}
	return err
}

func t5Vocabulary(set *weights.Set) (*tokenizer.Unigram, error) {
	if set.Text(weights.PipelineIndex) != "" {
		return tokenizer.T5(set, "tokenizer_2/")
	}
	return tokenizer.T5(set, "")
}
