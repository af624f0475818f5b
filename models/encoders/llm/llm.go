// Package llm holds the layers that the language models share, under the names that a GGUF gives them.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package llm

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// GGUFNames pairs Hugging Face's names for the layers here with a GGUF's.
var GGUFNames = []string{
	"embed_tokens", "token_embd", "layers.", "blk.", "input_layernorm", "attn_norm",
	"self_attn.q_proj", "attn_q", "self_attn.k_proj", "attn_k", "self_attn.v_proj", "attn_v", "self_attn.o_proj", "attn_output",
	"self_attn.q_norm", "attn_q_norm", "self_attn.k_norm", "attn_k_norm",
	"mlp.gate_proj", "ffn_gate", "mlp.up_proj", "ffn_up", "mlp.down_proj", "ffn_down",
}

// Embedding has a row for each token of the vocabulary.
type Embedding struct {
	Table *ggml.Tensor `weight:"weight"`
}

// Forward gives [tokens, width].
func (e Embedding) Forward(ids []int32) *ggml.Tensor {
	rows := e.Table.Dim(0)
	e.Table.Require(slices.Min(ids) >= 0 && int(slices.Max(ids)) < rows, "the vocabulary has ids past its %d rows", rows)
	return e.Table.Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](ids), len(ids)))
}

// NormConfig holds what all the norms of a model share.
type NormConfig struct {
	Eps          float32
	WeightOffset float32 // is added to the stored weights
}

// RMSNorm has a learned weight.
type RMSNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
}

// Forward normalizes the innermost axis.
func (n RMSNorm) Forward(x *ggml.Tensor, config NormConfig) *ggml.Tensor {
	weight := nn.PerChannel(n.Weight, x)
	if config.WeightOffset != 0 {
		weight = weight.Shift(config.WeightOffset)
	}
	return x.RMSNorm(config.Eps).Mul(weight)
}

// Attention is pre-norm causal self-attention with a QKNorm for each head. It may have fewer key heads than query
// heads.
type Attention struct {
	Norm      RMSNorm       `weight:"attn_norm"`
	Query     nn.Projection `weight:"attn_q"`
	Key       nn.Projection `weight:"attn_k"`
	Value     nn.Projection `weight:"attn_v"`
	QueryNorm RMSNorm       `weight:"attn_q_norm"`
	KeyNorm   RMSNorm       `weight:"attn_k_norm"`
	Out       nn.Projection `weight:"attn_output"`
}

// RoPE holds the rotary tables, [tokens, 1, head size/2].
type RoPE struct{ cos, sin *ggml.Tensor }

// RoPE returns the tables for this layer's head size. Positions are divided by positionScale, which is linear RoPE
// scaling.
func (a *Attention) RoPE(tokens int, theta, positionScale float64) RoPE {
	return a.PartialRoPE(tokens, theta, positionScale, 1)
}

// PartialRoPE rotates only a fraction of each head's pairs, those of the highest frequencies.
func (a *Attention) PartialRoPE(tokens int, theta, positionScale, fraction float64) RoPE {
	half := a.QueryNorm.Weight.Len() / 2
	angles := make([]float32, tokens*half)
	for i := range int(fraction * float64(half)) {
		frequency := float32(math.Pow(theta, -float64(i)/float64(half)) / positionScale)
		for position := range tokens {
			angles[position*half+i] = float32(position) * frequency
		}
	}
	table := ggml.Const(angles, tokens, 1, half)
	return RoPE{table.Cos(), table.Sin()}
}

// MRoPE returns the tables of interleaved multimodal RoPE, for tokens that each have a time, a row and a column. The
// frequencies take those three in turn. The row and the column get as many as their sections say, and time the rest.
func (a *Attention) MRoPE(positions [][3]int, theta float64, sections [3]int) RoPE {
	half := a.QueryNorm.Weight.Len() / 2
	angles := make([]float32, len(positions)*half)
	for i := range half {
		frequency := float32(math.Pow(theta, -float64(i)/float64(half)))
		axis := i % 3
		if i/3 >= sections[axis] {
			axis = 0
		}
		for token, position := range positions {
			angles[token*half+i] = float32(position[axis]) * frequency
		}
	}
	table := ggml.Const(angles, len(positions), 1, half)
	return RoPE{table.Cos(), table.Sin()}
}

// Forward maps [tokens, width] to the same shape.
func (a *Attention) Forward(x *ggml.Tensor, r RoPE, config NormConfig) *ggml.Tensor {
	q, k, v := a.Project(x, r, config)
	return a.Attend(q, k, v, 0)
}

// Project maps [tokens, width] to queries, keys and values, each [tokens, its heads, head size].
func (a *Attention) Project(x *ggml.Tensor, r RoPE, config NormConfig) (q, k, v *ggml.Tensor) {
	tokens := x.Dim(0)
	size := a.QueryNorm.Weight.Len()
	h := a.Norm.Forward(x, config)
	q = a.Query.Forward(h).Reshape(tokens, -1, size)
	q = a.QueryNorm.Forward(q, config).RoPE(r.cos, r.sin)
	k = a.Key.Forward(h).Reshape(tokens, -1, size)
	k = a.KeyNorm.Forward(k, config).RoPE(r.cos, r.sin)
	return q, k, a.Value.Forward(h).Reshape(tokens, -1, size)
}

// Attend gives [tokens, width]. A scale of 0 is the usual 1/sqrt(head size).
func (a *Attention) Attend(q, k, v *ggml.Tensor, scale float32) *ggml.Tensor {
	h := ggml.Attention(q, k, v, ggml.AttentionOptions{Causal: true, Scale: scale})
	return a.Out.Forward(h.Reshape(q.Dim(0), -1))
}

// FeedForward is a pre-norm gated MLP: SwiGLU or GEGLU, by its activation.
type FeedForward struct {
	Norm RMSNorm       `weight:"ffn_norm"`
	Gate nn.Projection `weight:"ffn_gate"`
	Up   nn.Projection `weight:"ffn_up"`
	Down nn.Projection `weight:"ffn_down"`
}

// Forward maps [tokens, width] to the same shape.
func (f *FeedForward) Forward(x *ggml.Tensor, activate func(*ggml.Tensor) *ggml.Tensor, config NormConfig) *ggml.Tensor {
	h := f.Norm.Forward(x, config)
	return f.Down.Forward(activate(f.Gate.Forward(h)).Mul(f.Up.Forward(h)))
}
