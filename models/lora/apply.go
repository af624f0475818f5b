package lora

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Apply rewrites a graph to use the changed weights, and returns its outputs. It must be called inside ggml.Build.
//
// The stored weights never change, and may be quantized. A changed weight is dequantized and merged just before its
// first use, which a plan with memory to spare does only once. If all of its changes are low-rank, a matmul of few
// rows or an embedding lookup gets a low-rank term instead.
func Apply(changes []Change, outputs []*ggml.Tensor) []*ggml.Tensor {
	if len(changes) == 0 {
		return outputs
	}
	byWeight := map[*ggml.Tensor][]Change{}
	merged := map[*ggml.Tensor]*ggml.Tensor{}
	for _, c := range changes {
		byWeight[c.layer.Weight] = append(byWeight[c.layer.Weight], c)
	}
	return ggml.Rewrite(outputs, func(op *ggml.Tensor, src []*ggml.Tensor) *ggml.Tensor {
		switch {
		case op.Op == ggml.OpMatMul && allLowRank(byWeight[op.Src[1]]) && fewRows(src[0], src[1]):
			y := op.WithSources(src...)
			for _, c := range byWeight[op.Src[1]] {
				down, up := c.factors()
				y = c.scaled(src[0].MatMul(down)).MatMul(up).Add(y)
			}
			return y
		case op.Op == ggml.OpRows && allLowRank(byWeight[op.Src[0]]):
			y := op.WithSources(src...)
			for _, c := range byWeight[op.Src[0]] {
				down, up := c.factors()
				y = c.scaled(up.Rows(src[1])).MatMul(down.Permute(1, 0)).Add(y)
			}
			return y
		}
		for i, weight := range op.Src {
			if byWeight[weight] == nil {
				continue
			}
			if merged[weight] == nil {
				merged[weight] = merge(src[i], byWeight[weight])
			}
			src[i] = merged[weight]
		}
		return op.WithSources(src...)
	})
}

// lowRank reports whether the change is nothing but a product of two factors.
func (c Change) lowRank() bool {
	u := c.update
	return u.Kind == weights.OneMatrix && u.Full == nil && u.Magnitude == nil && !c.layer.Transposed
}

func allLowRank(changes []Change) bool {
	return len(changes) > 0 && !slices.ContainsFunc(changes, func(c Change) bool { return !c.lowRank() })
}

// fewRows reports whether multiplying x by an update's two factors is less work than merging them into the weight.
func fewRows(x, weight *ggml.Tensor) bool {
	return x.Len()/x.Dim(-1)*(weight.Dim(0)+weight.Dim(1)) < weight.Len()
}

// merge returns the weight plus the changes' deltas. Each is computed from the original weight, so their order does not
// matter.
func merge(weight *ggml.Tensor, changes []Change) *ggml.Tensor {
	layer := changes[0].layer
	autocast := (*ggml.Tensor).Autocast
	if layer.Table || len(weight.Shape) == 1 {
		autocast = func(t *ggml.Tensor) *ggml.Tensor { return t }
	}
	base := autocast(weight).Reshape(weight.Dim(0), -1)
	if layer.Transposed {
		base = base.Permute(1, 0)
	}
	sum := base
	for _, c := range changes {
		switch {
		case c.lowRank():
			down, up := c.factors()
			sum = c.scaled(up.MatMul(down.Permute(1, 0))).Add(sum)
		case c.update.Kind == weights.Kronecker && c.update.Magnitude == nil && c.layer.Pieces > 0:
			sum = c.padded(c.kroneckerPiece()).Add(sum)
		default:
			sum = c.toWeightRows(c.difference(base)).Add(sum)
		}
	}
	if layer.Transposed {
		sum = sum.Permute(1, 0)
	}
	return autocast(sum).Reshape(weight.Shape...)
}

// factors returns down as [rank, in], and up as [out, rank] for all rows of the weight.
func (c Change) factors() (down, up *ggml.Tensor) {
	down, up = factorsOf(c.update.Matrix)
	return down, c.toWeightRows(up)
}

// toWeightRows maps the rows of an update to those of the weight. It slices an update that was trained on fused
// weights, and pads one that covers only a part of a fused weight.
func (c Change) toWeightRows(x *ggml.Tensor) *ggml.Tensor {
	before := rowsOfPieces(c.layer, c.layer.Piece)
	return c.padded(x.Slice(0, before, before+rowsOf(c.layer)))
}

func (c Change) padded(x *ggml.Tensor) *ggml.Tensor {
	return x.Pad(0, c.layer.First, allRows(c.layer)-c.layer.First-rowsOf(c.layer))
}

func (c Change) scaled(x *ggml.Tensor) *ggml.Tensor { return x.Scale(c.update.Scale * c.strength) }
