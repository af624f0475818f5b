package qwen

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// PaddedStates returns the hidden states [tokens, width] after some rising numbers of layers, for ids with padding on
// their right. No token attends to the padding, which has states all the same.
func (m *Model) PaddedStates(ids, padding []int32, after []int) (states []*ggml.Tensor) {
	tokens := len(ids) + len(padding)
	x := m.Embedding.Forward(slices.Concat(ids, padding))
	rope := m.Layers[0].Attention.RoPE(tokens, m.ropeTheta, 1)
	mask := make([]float32, tokens)
	for i := range ids {
		mask[i] = 1
	}
	options := ggml.AttentionOptions{Causal: true, KeyMask: ggml.Const(mask, tokens)}
	for i, layer := range m.Layers[:slices.Max(after)] {
		q, k, v := layer.Attention.Project(x, rope, m.normConfig)
		attended := ggml.Attention(q, k, v, options).Reshape(tokens, -1)
		x = x.Add(layer.Attention.Out.Forward(attended).RequireShape(x.Shape...))
		x = x.Add(layer.FeedForward.Forward(x, (*ggml.Tensor).SiLU, m.normConfig).RequireShape(x.Shape...))
		if slices.Contains(after, i+1) {
			states = append(states, x)
		}
	}
	return states
}
