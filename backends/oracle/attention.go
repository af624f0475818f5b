package oracle

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
)

// attention is one head of one query of an OpAttention.
func (o *Oracle) attention(t *ggml.Tensor, row int) []float64 {
	q, k, v := t.Src[0], t.Src[1], t.Src[2]
	heads, groups := q.Dim(1), k.Dim(1)
	query, head := row/heads, row%heads
	group := head / (heads / groups)

	var seen []int
	var scores []float64
	for key := range visibleKeys(t, query) {
		bias := 0.0
		for _, b := range t.Src[3:] {
			bias += o.At(b, flat(b.Shape, []int{head, query, key}))
		}
		if bias <= ggml.MaskingBias {
			continue
		}
		seen = append(seen, key*groups+group)
		scores = append(scores, dot(o.row(q, row), o.row(k, key*groups+group))*float64(t.Attr.Value)+bias)
	}
	return o.weightedRows(v, seen, scores)
}

// weightedRows adds up some rows of the values, weighted by the softmax of their scores.
func (o *Oracle) weightedRows(v *ggml.Tensor, seen []int, scores []float64) []float64 {
	out := make([]float64, v.Dim(-1))
	if len(seen) == 0 {
		return out
	}
	highest, total := slices.Max(scores), 0.0
	for _, score := range scores {
		total += math.Exp(score - highest)
	}
	for i, row := range seen {
		weight := math.Exp(scores[i]-highest) / total
		for c, value := range o.row(v, row) {
			out[c] += weight * value
		}
	}
	return out
}

// visibleKeys is the number of keys, from the first on, that causality lets a query attend to.
func visibleKeys(t *ggml.Tensor, query int) int {
	if t.Attr.Causal {
		return query + 1
	}
	keys := t.Src[1].Dim(0)
	end := keys - t.Dim(0) // of the span, among the keys
	position := end + query
	for _, span := range t.Attr.Spans {
		end += span.Tokens
		switch {
		case position >= end:
		case span.Causal:
			return position + 1
		default:
			return end
		}
	}
	return keys
}
