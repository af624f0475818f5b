package ggml

import (
	"cmp"
	"math"
	"slices"
)

// MaskingBias is the bias at or below which a key is hidden from a query, as it is by -infinity.
const MaskingBias = -1e20

// AttentionOptions changes what Attention computes. With the zero value every query attends to every key. The options
// can be combined, except for Causal with Spans. A query that is left with no key gives zeros.
type AttentionOptions struct {
	// Scale multiplies the scores, and is positive. 0 means 1/sqrt(size); T5 has 1.
	Scale float32
	// Bias, unless nil, is added to the scaled scores. It broadcasts to [heads, queries, keys], and has all the keys.
	Bias *Tensor
	// KeyMask, unless nil, is a padding mask [keys]: 1 for a key that all queries may attend to, and 0 for one that none may.
	KeyMask *Tensor
	// Causal lets query i attend to the keys up to i only. There must be as many keys as queries.
	Causal bool
	// Spans, unless empty, makes attention block-causal. They divide the queries into consecutive runs, each of which
	// attends to itself and to all before it. If there are more keys than queries, the queries are the last of the
	// sequence, and all attend to the keys before them, such as those of a cache.
	Spans []Span
}

// Span is a run of tokens in block-causal attention.
type Span struct {
	Tokens int
	// Causal lets a token attend within its span only to itself and to earlier tokens, as text does. Otherwise it
	// attends to the whole span, as the tokens of an image do.
	Causal bool
}

// Attention is scaled dot-matmul attention: softmax(q·kᵀ·scale + bias)·v for each head. q is [queries, heads, size].
// k and v are [keys, groups, size], and consecutive heads share a group, as in grouped-query attention.
//
// The sources of the result are q, k, v, and then the Bias and the KeyMask, if given, both as additive biases.
func Attention(q, k, v *Tensor, options AttentionOptions) *Tensor {
	src := []*Tensor{q, k, v}
	if len(q.Shape) != 3 || len(k.Shape) != 3 || !slices.Equal(k.Shape, v.Shape) || q.Dim(2) != k.Dim(2) ||
		q.Dim(1)%k.Dim(1) != 0 || (options.Causal && q.Dim(0) != k.Dim(0)) {
		fail(src, "queries %v cannot attend to keys %v and values %v", q.Shape, k.Shape, v.Shape)
	}
	queries, heads, keys := q.Dim(0), q.Dim(1), k.Dim(0)

	scale := cmp.Or(options.Scale, float32(1/math.Sqrt(float64(q.Dim(2)))))
	q.Require(scale > 0 && scale <= math.MaxFloat32, "attention cannot have the scale %v", scale)
	if len(options.Spans) > 0 {
		q.Require(!options.Causal, "attention cannot be both causal and in spans")
		q.Require(spansCover(options.Spans, queries) && queries <= keys,
			"the spans %v do not divide %d queries that are the last of %d keys", options.Spans, queries, keys)
	}
	if bias := options.Bias; bias != nil {
		scores := []int{heads, queries, keys}
		joint, ok := broadcastShape(bias.Shape, scores)
		bias.Require(ok && slices.Equal(joint, scores) && bias.Dim(-1) == keys,
			"a bias of %v cannot be added to attention scores of %v", bias.Shape, scores)
		src = append(src, bias)
	}
	if mask := options.KeyMask; mask != nil {
		// 1 becomes a bias of 0, and 0 one far below MaskingBias.
		src = append(src, mask.RequireShape(keys).Clamp(0, 1).Shift(-1).Scale(1e30))
	}
	attr := Attr{Value: scale, Causal: options.Causal, Spans: slices.Clone(options.Spans)}
	return node(OpAttention, F32, q.Shape, attr, numbers(src...)...)
}

// spansCover reports whether the spans, none of them empty, add up to a number of tokens.
func spansCover(spans []Span, tokens int) bool {
	for _, span := range spans {
		if span.Tokens < 1 || span.Tokens > tokens {
			return false
		}
		tokens -= span.Tokens
	}
	return tokens == 0
}
