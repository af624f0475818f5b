package lora

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// difference is what the change adds, as [rows of the update, in·kernel]. weight is the model's, [out, in·kernel].
//
// DoRA's strength scales the whole step from the weight to the trained one. Scaling only the low-rank part, as PEFT
// does, or only the magnitudes, as LyCORIS does, would change the model at a strength near 0. All agree at 1.
func (c Change) difference(weight *ggml.Tensor) *ggml.Tensor {
	u := c.update
	if u.Magnitude == nil {
		return delta(u, u.Scale*c.strength).Reshape(updatedRows(c.layer), -1)
	}
	base := c.base(weight)
	direction := delta(u, u.Scale).Add(base)
	return direction.Mul(c.magnitudeOverNorm(direction)).Sub(base).Scale(c.strength)
}

// base returns the weight as the update's trainer saw it: some of its rows, or fused with the weights beside it.
func (c Change) base(weight *ggml.Tensor) *ggml.Tensor {
	if c.layer.Pieces == 0 {
		return weight.Slice(0, c.layer.First, c.layer.First+rowsOf(c.layer))
	}
	var pieces []*ggml.Tensor
	for _, piece := range c.pieces {
		c.layer.Weight.Require(piece != nil, "a weight that the DoRA fuses with this one is missing")
		pieces = append(pieces, piece.Autocast().Reshape(-1, weight.Dim(1)))
	}
	return ggml.Concat(0, pieces...)
}

// magnitudeOverNorm gives DoRA's factors for a changed weight: [rows, 1], or [1, in·kernel] if they are by columns.
func (c Change) magnitudeOverNorm(direction *ggml.Tensor) *ggml.Tensor {
	const epsilon = 0x1p-23 // LyCORIS's, which keeps a row of zeros finite
	magnitude := c.update.Magnitude.Reshape(-1, 1)
	squares := direction.Square()
	taps := kernelSize(c.layer.Weight)
	if c.update.ByColumns {
		squares = squares.Reshape(direction.Dim(0), -1, taps).Permute(1, 0, 2).Reshape(magnitude.Len(), -1)
	}
	factors := magnitude.Div(squares.SumRows().Sqrt().Shift(epsilon))
	if c.update.ByColumns {
		return factors.RepeatInterleave(0, taps).Reshape(1, -1)
	}
	return factors
}

// delta returns an update as one dense matrix [rows, columns], times scale.
func delta(u weights.Update, scale float32) *ggml.Tensor {
	first := dense(u.Matrix).Scale(scale)
	switch u.Kind {
	case weights.Hadamard:
		return first.Mul(dense(u.Second))
	case weights.Kronecker:
		return kronecker(first, dense(u.Second))
	}
	return first
}

// kroneckerPiece is one weight's rows of a LoKr that was trained on fused weights. It multiplies out only the rows of
// the first factor that reach those.
func (c Change) kroneckerPiece() *ggml.Tensor {
	inner, _ := c.update.Second.Size()
	first, rows := rowsOfPieces(c.layer, c.layer.Piece), rowsOf(c.layer)
	outer := dense(c.update.Matrix).Slice(0, first/inner, (first+rows+inner-1)/inner)
	return kronecker(c.scaled(outer), dense(c.update.Second)).Slice(0, first%inner, first%inner+rows)
}

// kronecker is an outer product with its axes reordered. That form broadcasts without a copy of either operand.
func kronecker(a, b *ggml.Tensor) *ggml.Tensor {
	outer := a.Reshape(-1, 1).Mul(b.Reshape(1, -1))
	return outer.Reshape(a.Dim(0), a.Dim(1), b.Dim(0), b.Dim(1)).Permute(0, 2, 1, 3).Reshape(a.Dim(0)*b.Dim(0), -1)
}

// dense returns a matrix as [rows, columns], multiplying its factors if it has any.
func dense(m weights.Matrix) *ggml.Tensor {
	if m.Full != nil {
		return m.Full.Reshape(m.Size())
	}
	down, up := factorsOf(m)
	return up.MatMul(down.Permute(1, 0))
}

// factorsOf gives [rank, in·kernel] and [out, rank]. A Tucker core is folded into the first.
func factorsOf(m weights.Matrix) (down, up *ggml.Tensor) {
	rank := m.Rank()
	down = m.Down.Reshape(rank, -1)
	if m.Core != nil {
		taps := m.Core.Reshape(rank, rank, -1).Permute(0, 2, 1) // [rank, kernel, rank of down]
		down = taps.MatMul(down.Permute(1, 0)).Permute(0, 2, 1).Reshape(rank, -1)
	}
	if m.Transposed {
		return down, m.Up.Reshape(rank, -1).Permute(1, 0)
	}
	return down, m.Up.Reshape(-1, rank)
}
