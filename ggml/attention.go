package ggml

import (
	"math"
	"slices"
)

// AttentionOptions changes what Attention computes. With the zero value every query attends to every key.
type AttentionOptions struct {
	// Causal lets query i attend to the keys up to i only. There must be as many keys as queries.
	Causal bool
}

// Attention is scaled dot-product attention: softmax(q·kᵀ / sqrt(size))·v for each head. q is [queries, heads, size].
// k and v are [keys, groups, size], and consecutive heads share a group, as in grouped-query attention.
func Attention(q, k, v *Tensor, options AttentionOptions) *Tensor {
	if len(q.Shape) != 3 || len(k.Shape) != 3 || !slices.Equal(k.Shape, v.Shape) || q.Dim(2) != k.Dim(2) ||
		q.Dim(1)%k.Dim(1) != 0 || (options.Causal && q.Dim(0) != k.Dim(0)) {
		fail([]*Tensor{q, k, v}, "queries %v cannot attend to keys %v and values %v", q.Shape, k.Shape, v.Shape)
	}
	scale := float32(1 / math.Sqrt(float64(q.Dim(2))))
	return node(OpAttention, F32, q.Shape, Attr{Value: scale, Causal: options.Causal}, numbers(q, k, v)...)
}
