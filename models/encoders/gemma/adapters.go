package gemma

import (
	"fmt"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// AdapterLayers lists the weights that a LoRA can change, under transformers' names whatever the model's file has.
func (m *Model) AdapterLayers() []models.Layer {
	layers := []models.Layer{
		{Part: models.TextEncoder, Names: []string{"embed_tokens"}, Weight: m.Embedding.Table},
		{Part: models.TextEncoder, Names: []string{"norm"}, Weight: m.FinalNorm.Weight},
	}
	for i := range m.Layers {
		l := &m.Layers[i]
		a, f := &l.Attention, &l.FeedForward
		for name, weight := range map[string]*ggml.Tensor{
			"self_attn.q_proj": a.Query.Weight, "self_attn.k_proj": a.Key.Weight, "self_attn.v_proj": a.Value.Weight,
			"self_attn.o_proj": a.Out.Weight, "self_attn.q_norm": a.QueryNorm.Weight, "self_attn.k_norm": a.KeyNorm.Weight,
			"mlp.gate_proj": f.Gate.Weight, "mlp.up_proj": f.Up.Weight, "mlp.down_proj": f.Down.Weight,
			"input_layernorm": a.Norm.Weight, "post_attention_layernorm": l.OutNorm.Weight,
			"pre_feedforward_layernorm": f.Norm.Weight, "post_feedforward_layernorm": l.DownNorm.Weight,
		} {
			if name == "self_attn.v_proj" && weight == a.Key.Weight {
				continue
			}
			layers = append(layers, models.Layer{Part: models.TextEncoder, Names: []string{fmt.Sprintf("layers.%d.%s", i, name)}, Weight: weight})
		}
	}
	return layers
}
