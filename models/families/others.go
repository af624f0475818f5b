package families

import (
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

const (
	fluxRelative = "FLUX.2 dev, FLUX.1 Fill, Depth or Canny, Chroma, or another relative of FLUX"
	stockGemma4  = "a Gemma 4 other than LTX-2.5's own (gemma4-12b-with-proj-ltx-2.5)"
)

// others are models that people have and reel lacks. Each is told by how some of its tensors' names end, in its
// makers' layout or in diffusers'. The first that fits counts.
var others = []struct{ name, endings string }{
	{fluxRelative, "single_blocks.0.linear1.weight"},
	{fluxRelative, "single_transformer_blocks.0.attn.norm_q.weight"},
	{"Stable Diffusion 3", "joint_blocks.0.x_block.attn.qkv.weight"},
	{"Stable Diffusion 3", "pos_embed.proj.weight context_embedder.weight"},
	{"a ControlNet or a relative of Qwen-Image", "transformer_blocks.0.img_mod.1.weight"},
	{"the older LTX-Video", "patchify_proj.weight caption_projection.linear_1.weight"},
	{"the older LTX-Video", "proj_in.weight caption_projection.linear_1.weight time_embed.linear.weight"},
	{stockGemma4, "layers.0.layer_scalar"},
	{stockGemma4, "blk.0.layer_output_scale.weight"},
}

// Other names the model in a set if it is one that reel lacks, and is "" otherwise. Such a set may still hold a text
// encoder or a VAE that a family can use.
func Other(set *weights.Set) string {
	var parts []models.Part
	for _, family := range All() {
		parts = append(parts, family.Detect(set)...)
	}
	if slices.Contains(parts, models.Diffusion) {
		return ""
	}
	lacks := func(ending string) bool {
		for name := range set.Tensors {
			if before, ok := strings.CutSuffix(name, ending); ok && (before == "" || strings.HasSuffix(before, ".")) {
				return false
			}
		}
		return true
	}
	for _, other := range others {
		if other.name == stockGemma4 && slices.Contains(parts, models.TextEncoder) {
			continue
		}
		if !slices.ContainsFunc(strings.Fields(other.endings), lacks) {
			return other.name
		}
	}
	return ""
}
