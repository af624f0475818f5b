package sd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/nn"
)

// originalNames returns replacer pairs from the UNet's original names to diffusers', which the structs use. The
// original layout numbers its blocks consecutively, three to a level, and the slimmed models leave gaps.
func originalNames() []string {
	pairs := []string{
		"to_out.", "to_out.", // keeps the rules for "out." from matching here
		"time_embed.0.", "time_embedding.linear_1.", "time_embed.2.", "time_embedding.linear_2.",
		"time_embed.cond_proj.", "time_embedding.cond_proj.",
		"label_emb.0.0.", "add_embedding.linear_1.", "label_emb.0.2.", "add_embedding.linear_2.",
		"input_blocks.0.0.", "conv_in.", "out.0.", "conv_norm_out.", "out.2.", "conv_out.",
		"middle_block.0.", "mid_block.resnets.0.", "middle_block.1.", "mid_block.attentions.0.", "middle_block.2.", "mid_block.resnets.1.",
		"in_layers.0.", "norm1.", "in_layers.2.", "conv1.", "emb_layers.1.", "time_emb_proj.",
		"out_layers.0.", "norm2.", "out_layers.3.", "conv2.", "skip_connection.", "conv_shortcut.",
	}
	add := func(original string, number int, rest, own string, indices ...any) {
		pairs = append(pairs, fmt.Sprintf("%s_blocks.%d.%s.", original, number, rest), fmt.Sprintf(own, indices...))
	}
	const mostLevels = 4
	for level := range mostLevels {
		first := 3 * level
		add("input", first+3, "0.op", "down_blocks.%d.downsamplers.0.conv.", level)
		add("output", first+2, "2.conv", "up_blocks.%d.upsamplers.0.conv.", level)
		add("output", first+2, "1.conv", "up_blocks.%d.upsamplers.0.conv.", level) // where no transformer comes before it
		for place, kind := range []string{"resnets", "attentions"} {
			for i := range 2 {
				add("input", first+1+i, fmt.Sprint(place), "down_blocks.%d.%s.%d.", level, kind, i)
			}
			for i := range 3 {
				add("output", first+i, fmt.Sprint(place), "up_blocks.%d.%s.%d.", level, kind, i)
			}
		}
	}
	return pairs
}

// unetPrefix finds a text-conditioned UNet in either layout. It skips a ControlNet, which has no output convolution.
func unetPrefix(tensors nn.Tensors) (string, bool) {
	for _, prefix := range []string{"model.diffusion_model.", "unet.", "diffusion_model.", ""} {
		has := func(name string) bool { return tensors[prefix+name+".weight"] != nil }
		if (has("time_embed.0") && has("input_blocks.0.0")) || (has("time_embedding.linear_1") && has("conv_in")) {
			return prefix, has("out.2") || has("conv_out")
		}
	}
	return "", false
}

// loraNames gives a function that lists the names of a layer: diffusers', which PEFT and kohya's LoRAs for SD 1 and
// 2 use, and the original, which kohya's for SDXL use.
func loraNames() func(name string) []string {
	pairs := originalNames()
	slices.Reverse(pairs)
	toOriginal := strings.NewReplacer(pairs...)
	return func(name string) []string {
		outer, _, _ := strings.Cut(name, ".transformer_blocks.") // within those, "norm1" is not a resnet's
		original := strings.TrimSuffix(toOriginal.Replace(outer+"."), ".") + name[len(outer):]
		return slices.Compact([]string{name, original, strings.Replace(original, ".1.conv", ".2.conv", 1)})
	}
}
