package kl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

type config struct {
	Scaling
	Groups int       `json:"norm_num_groups"`
	Means  []float32 `json:"latents_mean"`
}

// find returns the prefix of the VAE's tensor names, and whether they are diffusers' names or the original ones.
func find(set *weights.Set) (prefix string, diffusers, ok bool) {
	prefixes := []string{"", "vae.", "first_stage_model."}
	prefix, ok = nn.Prefix(set.Tensors, "decoder.mid_block.attentions.0.group_norm.weight", prefixes...)
	if ok {
		return prefix, true, true
	}
	prefix, ok = nn.Prefix(set.Tensors, "decoder.mid.attn_1.norm.weight", prefixes...)
	return prefix, false, ok
}

// Detect reports whether a KL autoencoder is among the weights.
func Detect(set *weights.Set) bool { return Channels(set) > 0 }

// Channels returns the latent channels of the KL autoencoder in the set, or 0 if there is none.
func Channels(set *weights.Set) int {
	prefix, _, ok := find(set)
	if in := set.Tensors[prefix+"decoder.conv_in.weight"]; ok && in != nil && len(in.Shape) == 4 {
		return in.Dim(1)
	}
	return 0
}

var originalNames = strings.NewReplacer(
	"down_blocks.", "down.", "up_blocks.", "up.", "resnets.", "block.", "downsamplers.0", "downsample", "upsamplers.0", "upsample",
	"mid_block.resnets.0", "mid.block_1", "mid_block.resnets.1", "mid.block_2", "mid_block.attentions.0", "mid.attn_1",
	"conv_shortcut", "nin_shortcut", "conv_norm_out", "norm_out", "group_norm", "norm",
	"to_q", "q", "to_k", "k", "to_v", "v", "to_out.0", "proj_out",
	"query", "q", "key", "k", "value", "v", "proj_attn", "proj_out", // as diffusers first named them
)

// Load binds the VAE's tensors and removes them from the set. scaling applies if the file has no diffusers config.
func Load(set *weights.Set, scaling Scaling) (*VAE, error) {
	if !Detect(set) {
		return nil, errors.New("it holds no KL autoencoder")
	}
	prefix, diffusers, _ := find(set)
	v := &VAE{config: config{Scaling: scaling, Groups: 32}}
	text := set.Config(prefix)
	if err := nn.ReadConfig(text, &v.config); err != nil {
		return nil, fmt.Errorf("its VAE's config.json cannot be read (%w)", err)
	}
	if v.config.Means != nil {
		return nil, errors.New("its VAE has a latents_mean, which reel does not apply")
	}
	if diffusers {
		nn.Rename(set.Tensors, prefix+"encoder.", originalNames)
		nn.Rename(set.Tensors, prefix+"decoder.", originalNames)
	}
	if err := nn.Bind(set.Tensors, prefix, v); err != nil {
		return nil, err
	}
	if !diffusers {
		slices.Reverse(v.Decoder.Levels)
	}
	nn.Discard(set.Tensors, prefix+"loss.", prefix+"model_ema.") // left from training
	return v, cmp.Or(
		nn.CheckRange("number of levels", 1, nn.MaxLevels, len(v.Decoder.Levels)),
		nn.CheckRange("number of groups", 1, 1024, v.config.Groups),
		nn.CheckRange("scaling_factor", 1e-3, 1e3, v.config.Scale),
		nn.CheckRange("shift_factor", -1e3, 1e3, v.config.Shift),
	)
}
