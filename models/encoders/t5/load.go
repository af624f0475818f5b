package t5

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/reel/reel/models"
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
		"", "text_encoder.", "text_encoders.umt5xxl.transformer.", "text_encoder_2.", "text_encoders.t5xxl.transformer.")
}

// IsUMT5 reports whether the weights are a UMT5's.
func IsUMT5(set *weights.Set) bool {
	_, ok := prefixOf(set, "1")
	return ok
}

// IsV11 reports whether the weights are a T5 v1.1's, which has one position bias and a gated feed-forward.
func IsV11(set *weights.Set) bool {
	prefix, ok := prefixOf(set, "0")
	gate := cmp.Or(set.Tensors["enc.blk.0.ffn_gate.weight"], set.Tensors[prefix+"encoder.block.0.layer.1.DenseReluDense.wi_0.weight"])
	return ok && gate != nil && !IsUMT5(set)
}

// Load binds the encoder's tensors and removes them from the set, together with those of a decoder.
func Load(set *weights.Set) (*Model, error) {
	prefix, _ := prefixOf(set, "0")
	tied := prefix + "encoder.embed_tokens.weight" // a file may have either name, or both
	if table := cmp.Or(set.Tensors[prefix+"shared.weight"], set.Tensors[tied]); table != nil {
		set.Tensors[prefix+"shared.weight"] = table
	}
	nn.Discard(set.Tensors, tied, prefix+"decoder.block.", prefix+"decoder.final_layer_norm.", prefix+"decoder.embed_tokens.", prefix+"lm_head.")
	nn.Discard(set.Tensors, "text_encoders.t5xxl.logit_scale") // ComfyUI saves it, and nothing uses it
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

// AdapterLayers lists the weights that a LoRA can change, under transformers' names whatever the model's file has.
func (m *Model) AdapterLayers(part models.Part) (layers []models.Layer) {
	for i, b := range m.Blocks {
		for name, p := range map[string]nn.Projection{
			"0.SelfAttention.q": b.Query, "0.SelfAttention.k": b.Key, "0.SelfAttention.v": b.Value, "0.SelfAttention.o": b.Out,
			"1.DenseReluDense.wi_0": b.Gate, "1.DenseReluDense.wi_1": b.Up, "1.DenseReluDense.wo": b.Down,
		} {
			layers = append(layers, models.Layer{Part: part, Names: []string{fmt.Sprintf("encoder.block.%d.layer.%s", i, name)}, Weight: p.Weight})
		}
	}
	return layers
}
