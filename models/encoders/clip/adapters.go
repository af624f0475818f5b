package clip

import (
	"fmt"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

// AdapterLayers lists the weights that a LoRA can change, under transformers' names whatever the model's file has.
func (e *Encoder) AdapterLayers(part models.Part) (layers []models.Layer) {
	add := func(layer models.Layer, names ...string) {
		layer.Part, layer.Names = part, names
		layers = append(layers, layer)
	}
	linear := func(l *nn.Linear) models.Layer { return models.Layer{Weight: l.Weight, Bias: l.Bias} }
	norm := func(n nn.LayerNorm) models.Layer { return models.Layer{Weight: n.Weight, Bias: n.Bias} }
	for i := range e.Layers {
		l := &e.Layers[i]
		at := fmt.Sprintf("encoder.layers.%d.", i)
		for j, projection := range []*nn.Linear{l.Query, l.Key, l.Value, &l.Out} {
			role := []string{"q", "k", "v", "out"}[j]
			var layer models.Layer
			if l.Fused != nil && role != "out" {
				layer = linear(l.Fused)
				layer.First, layer.Rows = j*e.Width(), e.Width()
			} else {
				layer = linear(projection)
			}
			add(layer, at+"self_attn."+role+"_proj", at+"self_attn.to_"+role)
		}
		add(linear(&l.Up), at+"mlp.fc1")
		add(linear(&l.Down), at+"mlp.fc2")
		add(norm(l.AttentionNorm), at+"layer_norm1")
		add(norm(l.MLPNorm), at+"layer_norm2")
	}
	add(norm(e.Norm), "final_layer_norm")
	add(models.Layer{Weight: e.Tokens, Table: true}, "embeddings.token_embedding")
	add(models.Layer{Weight: e.Positions, Table: true}, "embeddings.position_embedding")
	switch {
	case e.Projection != nil:
		add(models.Layer{Weight: e.Projection.Weight}, "text_projection")
	case e.Transposed != nil:
		add(models.Layer{Weight: e.Transposed, Transposed: true}, "text_projection")
	}
	return layers
}
