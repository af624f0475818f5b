package wan

import (
	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// The 14B transformer has the shapes of one of T2V-A14B's experts.
func files14B(bool) ([]*weights.Set, error) {
	return syntheticFiles("wan2.1_t2v_14B-Q4_K.gguf", "wan_2.1_vae.safetensors")
}

func files5B(bool) ([]*weights.Set, error) {
	return syntheticFiles("wan2.2_ti2v_5B_fp16.safetensors", "wan2.2_vae.safetensors")
}

func syntheticFiles(transformer, vae string) (sets []*weights.Set, err error) {
	for _, name := range []string{transformer, "umt5_xxl_fp16.safetensors", vae} {
		set, err := weights.FromManifest(assets.Manifests, name)
		if err != nil {
			return nil, err
		}
		sets = append(sets, set)
	}
	sets[1].Meta["tokenizer.json"] = `{"added_tokens": [{"id": 1, "content": "</s>"}, {"id": 3, "content": "<unk>"}]}` // every word is one token
	return sets, nil
}

// sizeFor gives videos of so many of the transformer's tokens, which have that side, in up to 21 latent frames.
func sizeFor(usual models.Size, side int) func(tokens int) models.Size {
	return func(tokens int) models.Size {
		if tokens == 0 {
			return usual
		}
		return models.SquarestVideo(tokens, side, 21, frameRatio)
	}
}
