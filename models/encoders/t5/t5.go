// Package t5 is the encoder of T5 v1.1, and of UMT5, which differs in having a position bias in every layer.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package t5

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/nn"
)

const (
	buckets     = 32  // of relative positions, half of them for each direction
	maxDistance = 128 // from which on all positions share a bucket
)

var norms = llm.NormConfig{Eps: 1e-6}

// Model is bound under the names that GGUF files have.
type Model struct {
	Table     *ggml.Tensor `weight:"token_embd.weight"`
	Blocks    []block      `weight:"enc.blk"`
	FinalNorm llm.RMSNorm  `weight:"enc.output_norm"`
}

type block struct {
	AttentionNorm llm.RMSNorm   `weight:"attn_norm"`
	Query         nn.Projection `weight:"attn_q"`
	Key           nn.Projection `weight:"attn_k"`
	Value         nn.Projection `weight:"attn_v"`
	Out           nn.Projection `weight:"attn_o"`
	PositionBias  *ggml.Tensor  `weight:"attn_rel_b.weight,optional"` // [buckets, heads]

	FFNNorm llm.RMSNorm   `weight:"ffn_norm"`
	Gate    nn.Projection `weight:"ffn_gate"`
	Up      nn.Projection `weight:"ffn_up"`
	Down    nn.Projection `weight:"ffn_down"`
}

// Encode gives the last hidden state, [tokens, width]. The states between the layers pass F16's range, and stay in F32.
func (m *Model) Encode(ids []int32) *ggml.Tensor {
	n := len(ids)
	x := llm.Embedding{Table: m.Table}.Forward(ids)
	var bias *ggml.Tensor // [heads, n, n]; a block without its own keeps the last one
	for _, b := range m.Blocks {
		if b.PositionBias != nil {
			bias = positionBias(b.PositionBias, n)
		}
		heads := bias.Dim(0)
		h := b.AttentionNorm.Forward(x, norms)
		split := func(p nn.Projection) *ggml.Tensor { return p.Forward(h).Reshape(n, heads, -1) }
		h = ggml.Attention(split(b.Query), split(b.Key), split(b.Value), ggml.AttentionOptions{Scale: 1, Bias: bias})
		x = b.Out.Forward(h.Reshape(n, -1)).RequireShape(x.Shape...).Add(x)

		h = b.FFNNorm.Forward(x, norms)
		gate := b.Gate.Forward(h).GELU()
		x = b.Down.Forward(b.Up.Forward(h).RequireShape(gate.Shape...).Mul(gate)).RequireShape(x.Shape...).Add(x)
	}
	return m.FinalNorm.Forward(x, norms)
}

// positionBias gives [heads, queries, keys] for n tokens. Only the 2n relative positions are looked up. That list is
// repeated and read in rows that are one shorter, so that each query's row starts one position earlier.
func positionBias(table *ggml.Tensor, n int) *ggml.Tensor {
	index := make([]int32, 2*n)
	for i := range index {
		index[i] = bucketOf(i - (n - 1))
	}
	heads := table.Dim(-1)
	list := table.RequireShape(buckets, heads).Rows(ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), 2*n)).Permute(1, 0)
	return list.Repeat(1, n).Slice(1, 0, n*(2*n-1)).Reshape(heads, n, 2*n-1).Slice(2, n-1, 2*n-1).Copy()
}

// bucketOf takes a key's position less the query's. Near positions have a bucket each, and far ones share theirs on a
// logarithmic scale.
func bucketOf(relative int) int32 {
	const half, exact = buckets / 2, buckets / 4
	bucket := max(relative, -relative)
	if bucket >= exact {
		bucket = min(exact+int(math.Log2(float64(bucket)/exact)/math.Log2(maxDistance/exact)*(half-exact)), half-1)
	}
	if relative > 0 {
		bucket += half
	}
	return int32(bucket)
}
