package ltx

import (
	"cmp"
	"maps"
	"regexp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// splitFiles are the files that most people run.
var splitFiles = []string{
	"LTX-2.3-22B-distilled-1.1-Q4_K_M.gguf", "gemma-3-12b-it-Q4_K_M.gguf", "ltx-2.3-22b-dev_embeddings_connectors.safetensors",
	"ltx-2.3-22b-dev_video_vae.safetensors", "ltx-2.3-22b-dev_audio_vae.safetensors",
}

// splitFiles25 are LTX-2.5's. Its audio VAE has the shapes of LTX-2.3's.
var splitFiles25 = []string{
	"ltx-2.5-22b-distilled-transformer-Q4_K_M.gguf", "gemma4-12b-with-proj-ltx-2.5-bf16.safetensors",
	"ltx-2.5-video-vae-bf16.safetensors", "ltx-2.3-22b-dev_audio_vae.safetensors",
}

var laterBlock = regexp.MustCompile(`^transformer_blocks\.[1-9]`)

func syntheticFiles(names []string) func(oneBlock bool) ([]*weights.Set, error) {
	return func(oneBlock bool) ([]*weights.Set, error) { return syntheticSets(names, oneBlock) }
}

// syntheticSets returns sets with the real files' shapes and no values. They borrow the demo's vocabulary, whose few
// ids are valid in the real embedding table too.
func syntheticSets(names []string, oneBlock bool) (sets []*weights.Set, err error) {
	data, err := assets.Demo.ReadFile("demo/gemma.gguf")
	if err != nil {
		return nil, err
	}
	demo, err := weights.Parse("", data)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		set, err := weights.FromManifest(assets.Manifests, name)
		if err != nil {
			return nil, err
		}
		for _, key := range []string{"tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"} {
			set.Meta[key] = demo.Meta[key]
		}
		maps.DeleteFunc(set.Tensors, func(name string, _ *ggml.Tensor) bool { return oneBlock && laterBlock.MatchString(name) })
		sets = append(sets, set)
	}
	return sets, nil
}

// sizeFor returns the size of a video of that many tokens: up to 16 latent frames, as square as possible.
func sizeFor(tokens int) models.Size {
	return models.SquarestVideo(cmp.Or(tokens, 6144), pixelRatio, 16, frameRatio)
}
