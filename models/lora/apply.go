package lora

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Apply gives the outputs of the same graph with the changes made. It is called inside ggml.Build.
//
// The stored weights stay as they are, and may be quantized. A changed weight is dequantized and summed just before its
// first use, which a plan with memory to spare does only once. If all of its changes are low-rank, a matmul of few
// rows or a lookup of embeddings gets a low-rank term instead.
func Apply(changes []Change, outputs []*ggml.Tensor) []*ggml.Tensor {
	if len(changes) == 0 {
		return outputs
	}
	of, merged := map[*ggml.Tensor][]Change{}, map[*ggml.Tensor]*ggml.Tensor{}
	for _, c := range changes {
		of[c.layer.Weight] = append(of[c.layer.Weight], c)
	}
	return ggml.Rewrite(outputs, func(op *ggml.Tensor, src []*ggml.Tensor) *ggml.Tensor {
		switch {
		case op.Op == ggml.OpMatMul && allLowRank(of[op.Src[1]]) && fewRows(src[0], src[1]):
			y := op.WithSources(src...)
			for _, c := range of[op.Src[1]] {
				down, up := c.factors()
				y = c.scaled(src[0].MatMul(down)).MatMul(up).Add(y)
			}
			return y
		case op.Op == ggml.OpRows && allLowRank(of[op.Src[0]]):
			y := op.WithSources(src...)
			for _, c := range of[op.Src[0]] {
				down, up := c.factors()
				y = c.scaled(up.Rows(src[1])).MatMul(down.Permute(1, 0)).Add(y)
			}
			return y
		}
		for i, weight := range op.Src {
			if of[weight] == nil {
				continue
			}
			if merged[weight] == nil {
				merged[weight] = merge(src[i], of[weight])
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

// fewRows reports whether taking x through an update's factors is less work than multiplying those.
func fewRows(x, weight *ggml.Tensor) bool {
	return x.Len()/x.Dim(-1)*(weight.Dim(0)+weight.Dim(1)) < weight.Len()
}

// merge adds up differences that are each taken from the model's own weight, so their order does not matter.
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
		if c.lowRank() {
			down, up := c.factors()
			sum = c.scaled(up.MatMul(down.Permute(1, 0))).Add(sum)
		} else {
			sum = c.placed(c.difference(base)).Add(sum)
		}
	}
	if layer.Transposed {
		sum = sum.Permute(1, 0)
	}
	return autocast(sum).Reshape(weight.Shape...)
}

// factors are [rank, in] and, for all rows of the weight, [out, rank].
func (c Change) factors() (down, up *ggml.Tensor) {
	down, up = factorsOf(c.update.Matrix)
	return down, c.placed(up)
}

// placed turns the rows of the update into those of the weight: it picks a piece, or fills in zeros around a part.
func (c Change) placed(x *ggml.Tensor) *ggml.Tensor {
	rows, first := rowsOf(c.layer), c.layer.First
	return x.Slice(0, c.layer.Piece*rows, (c.layer.Piece+1)*rows).Pad(0, first, allRows(c.layer)-first-rows)
}

func (c Change) scaled(x *ggml.Tensor) *ggml.Tensor { return x.Scale(c.update.Scale * c.strength) }
