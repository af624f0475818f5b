// Package gemma is Gemma 3 and 4 as text encoders: they give the hidden states of every layer.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package gemma

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
)

// Model is the text part of Gemma, under the names that a GGUF gives it.
type Model struct {
	Embedding llm.Embedding `weight:"token_embd"`
	Layers    []layer       `weight:"blk"`
	FinalNorm llm.RMSNorm   `weight:"output_norm"`

	settings settings
}

type settings struct {
	llm.NormConfig
	gemma4                  bool
	localTheta, globalTheta float64 // RoPE's base, in the sliding-window and the global layers
	globalScale             float64 // global layers divide positions by this
	globalFraction          float64 // of a head that they rotate
	globalEvery             int
	lastGlobal              int      // unless 0, one more global layer, counted from 1
	layerTypes              []string // unless nil, it replaces globalEvery
	window                  int      // of the local layers, in tokens
}

func (s *settings) isGlobal(layer int) bool {
	if layer < len(s.layerTypes) {
		return s.layerTypes[layer] == "full_attention"
	}
	return (layer+1)%s.globalEvery == 0 || layer+1 == s.lastGlobal
}

type layer struct {
	Attention   llm.Attention   `weight:""`
	OutNorm     llm.RMSNorm     `weight:"post_attention_norm"`
	FeedForward llm.FeedForward `weight:""`
	DownNorm    llm.RMSNorm     `weight:"post_ffw_norm"`
	Scalar      *ggml.Tensor    `weight:"layer_scalar,optional"` // Gemma 4's
}

func (l *layer) forward(x *ggml.Tensor, rope llm.RoPE, s *settings) *ggml.Tensor {
	var h *ggml.Tensor
	if s.gemma4 {
		q, k, v := l.Attention.Project(x, rope, s.NormConfig)
		h = l.Attention.Attend(q, k, v.RMSNorm(s.Eps), 1)
	} else {
		h = l.Attention.Forward(x, rope, s.NormConfig)
	}
	x = x.Add(l.OutNorm.Forward(h, s.NormConfig))
	h = l.FeedForward.Forward(x, (*ggml.Tensor).GELU, s.NormConfig)
	x = x.Add(l.DownNorm.Forward(h, s.NormConfig))
	if s.gemma4 {
		x = x.Mul(l.Scalar.RequireShape(1))
	}
	return x
}

// States returns the hidden states, each [tokens, width]: the embedding, then each layer's output, the last one
// normalized. Attention is causal and positions are relative, so the left padding of a batch changes nothing and is
// left out. The states exceed 1e5, and are never autocast.
func (m *Model) States(ids []int32) []*ggml.Tensor {
	m.Embedding.Table.Require(len(ids) <= m.settings.window,
		"the prompt has %d tokens, more than this model's window of %d", len(ids), m.settings.window)
	x := m.Embedding.Forward(ids)
	x = x.Scale(float32(math.Sqrt(float64(x.Dim(1)))))

	s := &m.settings
	ropes := map[bool]llm.RoPE{} // Gemma 4's global layers have larger heads than its others
	var states []*ggml.Tensor
	for i := range m.Layers {
		l, global := &m.Layers[i], s.isGlobal(i)
		if _, ok := ropes[global]; !ok && global {
			ropes[global] = l.Attention.PartialRoPE(len(ids), s.globalTheta, s.globalScale, s.globalFraction)
		} else if !ok {
			ropes[global] = l.Attention.RoPE(len(ids), s.localTheta, 1)
		}
		states = append(states, x)
		x = l.forward(x, ropes[global], s)
	}
	return append(states, m.FinalNorm.Forward(x, m.settings.NormConfig))
}
