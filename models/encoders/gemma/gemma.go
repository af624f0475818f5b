// Package gemma is Gemma 3 as a text encoder: it gives the hidden states of every layer.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package gemma

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
)

// Model is the text part of Gemma 3, under the names that a GGUF gives it.
type Model struct {
	Embedding llm.Embedding `weight:"token_embd"`
	Layers    []layer       `weight:"blk"`
	FinalNorm llm.RMSNorm   `weight:"output_norm"`

	settings settings
}

type settings struct {
	llm.NormConfig
	localTheta, globalTheta float64 // RoPE's base, in the sliding-window and the global layers
	globalScale             float64 // global layers divide positions by this
	globalEvery             int
	window                  int // of the local layers, in tokens
}

type layer struct {
	Attention   llm.Attention   `weight:""`
	OutNorm     llm.RMSNorm     `weight:"post_attention_norm"`
	FeedForward llm.FeedForward `weight:""`
	DownNorm    llm.RMSNorm     `weight:"post_ffw_norm"`
}

func (l *layer) forward(x *ggml.Tensor, rope llm.RoPE, config llm.NormConfig) *ggml.Tensor {
	h := l.Attention.Forward(x, rope, config)
	x = x.Add(l.OutNorm.Forward(h, config))
	h = l.FeedForward.Forward(x, (*ggml.Tensor).GELU, config)
	return x.Add(l.DownNorm.Forward(h, config))
}

// States returns the hidden states, each [tokens, width]: the embedding, then each layer's output, the last one
// normalized. Attention is causal and positions are relative, so the left padding of a batch changes nothing and is
// left out. The states exceed 1e5, and are never autocast.
func (m *Model) States(ids []int32) []*ggml.Tensor {
	m.Embedding.Table.Require(len(ids) <= m.settings.window,
		"the prompt has %d tokens, more than this model's window of %d", len(ids), m.settings.window)
	x := m.Embedding.Forward(ids)
	x = x.Scale(float32(math.Sqrt(float64(x.Dim(1)))))

	local := m.Layers[0].Attention.RoPE(len(ids), m.settings.localTheta, 1)
	global := m.Layers[0].Attention.RoPE(len(ids), m.settings.globalTheta, m.settings.globalScale)
	var states []*ggml.Tensor
	for i := range m.Layers {
		states = append(states, x)
		if (i+1)%m.settings.globalEvery == 0 {
			x = m.Layers[i].forward(x, global, m.settings.NormConfig)
		} else {
			x = m.Layers[i].forward(x, local, m.settings.NormConfig)
		}
	}
	return append(states, m.FinalNorm.Forward(x, m.settings.NormConfig))
}
