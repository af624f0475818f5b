package t5

import (
	"cmp"
	"errors"
	"strings"

	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

var ggufNames = strings.NewReplacer(
	"shared.", "token_embd.", "encoder.block.", "enc.blk.", "encoder.final_layer_norm", "enc.output_norm",
	"layer.0.SelfAttention.relative_attention_bias", "attn_rel_b", "layer.0.SelfAttention.", "attn_",
	"layer.0.layer_norm", "attn_norm", "layer.1.layer_norm", "ffn_norm", "layer.1.DenseReluDense.wi_0", "ffn_gate",
	"layer.1.DenseReluDense.wi_1", "ffn_up", "layer.1.DenseReluDense.wo", "ffn_down",
)

// prefixOf finds the encoder by the position bias of one of its blocks.
func prefixOf(set *weights.Set, block string) (string, bool) {
	if set.Tensors["enc.blk."+block+".attn_rel_b.weight"] != nil {
		return "", true
	}
	return nn.Prefix(set.Tensors, "encoder.block."+block+".layer.0.SelfAttention.relative_attention_bias.weight",
		"", "text_encoder.", "text_encoders.umt5xxl.transformer.")
}

// IsUMT5 reports whether the weights are a UMT5's.
func IsUMT5(set *weights.Set) bool {
	_, ok := prefixOf(set, "1")
	return ok
}

// Load binds the encoder's tensors and removes them from the set, together with those of a decoder.
func Load(set *weights.Set) (*Model, error) {
	prefix, _ := prefixOf(set, "0")
	tied := prefix + "encoder.embed_tokens.weight" // a file may have either name, or both
	if table := cmp.Or(set.Tensors[prefix+"shared.weight"], set.Tensors[tied]); table != nil {
		set.Tensors[prefix+"shared.weight"] = table
	}
	nn.Discard(set.Tensors, tied, prefix+"decoder.block.", prefix+"decoder.final_layer_norm.", prefix+"decoder.embed_tokens.", prefix+"lm_head.")
	nn.Rename(set.Tensors, prefix, ggufNames)
	m := &Model{}
	if err := nn.Bind(set.Tensors, prefix, m); err != nil {
		return nil, err
	}
	if m.Blocks[0].PositionBias == nil {
		return nil, errNoBias
	}
	return m, nil
}

var errNoBias = errors.New("its first block has no position bias")
