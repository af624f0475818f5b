package qwenimage

import (
	"regexp"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// manifests names those of a model's files, the transformer's first. Qwen-Image's VAE has the tensors of Wan 2.1's.
type manifests []string

var (
	files20B = manifests{"qwen_image_bf16.safetensors", "qwen_2.5_vl_7b.safetensors", "wan_2.1_vae.safetensors"}
	files21  = manifests{"qwen_image_2.1_bf16.safetensors", "qwen3vl_8b_bf16.safetensors", "qwen_image_2.1_vae_bf16.safetensors"}

	laterBlock = regexp.MustCompile(`^transformer_blocks\.[1-9]`)
)

// with gives the files in BF16, or with the matrices of the transformer's blocks quantized.
func (names manifests) with(quantize func(*ggml.Tensor) *ggml.Tensor) func(oneBlock bool) ([]*weights.Set, error) {
	return func(oneBlock bool) (sets []*weights.Set, err error) {
		for _, name := range names {
			set, err := weights.FromManifest(assets.Manifests, name)
			if err != nil {
				return nil, err
			}
			sets = append(sets, set)
		}
		for name, t := range sets[0].Tensors {
			if oneBlock && laterBlock.MatchString(name) {
				delete(sets[0].Tensors, name)
			} else if quantize != nil && len(t.Shape) == 2 && strings.HasPrefix(name, "transformer_blocks.") {
				sets[0].Tensors[name] = quantize(t)
			}
		}
		return sets, nil
	}
}

func asQ4K(t *ggml.Tensor) *ggml.Tensor { return ggml.Weight(t.Name, ggml.Q4_K, nil, t.Shape...) }

// sizeFor takes the transformer's tokens, which have 16 pixels to a side in both families.
func sizeFor(tokens int) models.Size {
	if tokens == 0 {
		return square(1024)
	}
	return models.Squarest(max(tokens/4, 1), 32)
}
