// Package qwen is Qwen3 as a text encoder.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package qwen

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
)

// Model is Qwen3, under the names that a GGUF gives it.
type Model struct {
	Embedding llm.Embedding `weight:"token_embd"`
	Layers    []Layer       `weight:"blk"`
	FinalNorm llm.RMSNorm   `weight:"output_norm"` // never used, but a file without it is incomplete

	normConfig llm.NormConfig
	ropeTheta  float64
}

// Layer is a decoder layer of Qwen3, and of Qwen3-VL.
type Layer struct {
	Attention   llm.Attention   `weight:""`
	FeedForward llm.FeedForward `weight:""`
}

// Forward maps [tokens, width] to the same shape.
func (l *Layer) Forward(x *ggml.Tensor, rope llm.RoPE, config llm.NormConfig) *ggml.Tensor {
	x = x.Add(l.Attention.Forward(x, rope, config).RequireShape(x.Shape...))
	return x.Add(l.FeedForward.Forward(x, (*ggml.Tensor).SiLU, config).RequireShape(x.Shape...))
}

// Width returns the hidden size.
func (m *Model) Width() int { return m.Embedding.Table.Dim(-1) }

// Penultimate returns the hidden state [tokens, width] that enters the last layer. Attention is causal, so the right
// padding of a batch changes nothing and is left out. The first token's values are in the thousands while the other
// tokens' updates are small, so the state is never autocast.
func (m *Model) Penultimate(ids []int32) *ggml.Tensor {
	x := m.Embedding.Forward(ids)
	rope := m.Layers[0].Attention.RoPE(len(ids), m.ropeTheta, 1)
	for i := range len(m.Layers) - 1 {
		x = m.Layers[i].Forward(x, rope, m.normConfig)
	}
	return x
}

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
