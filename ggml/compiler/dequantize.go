package compiler

import (
	"math/bits"
	"slices"

	"github.com/reel/reel/ggml"
)

// expansion tells what expandQuants has added to a graph.
type expansion struct {
	hadamards   map[*ggml.Tensor]bool         // a matmul with one of these rotates, and keeps its 16 bits
	dequantized map[*ggml.Tensor]*ggml.Tensor // the weight whose values a tensor has
	// stored has the matmuls that the target runs on a weight's codes as they are stored, each with that weight.
	// Their lowering applies its Quant.
	stored map[*ggml.Tensor]*ggml.Tensor
}

// expandQuants rewrites a graph so that no weight has a Quant: each use of such a weight becomes ordinary ops on its
// codes and scales. They are made anew just before each use, so the arena holds one dequantized weight at a time.
func expandQuants(target Target, outputs []*ggml.Tensor) ([]*ggml.Tensor, expansion) {
	if !slices.ContainsFunc(ggml.Ancestors(outputs), func(t *ggml.Tensor) bool { return t.Quant != nil }) {
		return outputs, expansion{}
	}
	d := dequantizer{codes: map[codesKey]*ggml.Tensor{}, hadamards: map[int]*ggml.Tensor{}}
	e := expansion{map[*ggml.Tensor]bool{}, map[*ggml.Tensor]*ggml.Tensor{}, map[*ggml.Tensor]*ggml.Tensor{}}
	rewritten := ggml.Rewrite(outputs, func(op *ggml.Tensor, src []*ggml.Tensor) *ggml.Tensor {
		byRows := op.Op == ggml.OpMatMul && src[0].Quant == nil && scaledByRows(src[1])
		switch {
		case op.Op == ggml.OpRows && src[0].Quant != nil:
			return d.lookUp(src[0], src[1])
		case byRows && target.quantization(src[0], src[1], true, false).takesStored(src[1]):
			y := src[0].MatMul(d.codesOf(src[1], src[1].Dim(1)))
			e.stored[y] = src[1]
			return y
		case byRows && slices.Contains(target.WeightTypes, src[1].Type):
			return d.matMul(src[0], src[1])
		}
		for i, w := range src {
			if w.Quant != nil {
				src[i] = d.dequantize(w)
				e.dequantized[src[i]] = w
			}
		}
		return op.WithSources(src...)
	})
	for _, matrix := range d.hadamards {
		e.hadamards[matrix] = true
	}
	return rewritten, e
}

// dequantizer remembers the leaves that it has made, so that each is uploaded once.
type dequantizer struct {
	codes     map[codesKey]*ggml.Tensor
	hadamards map[int]*ggml.Tensor
}

type codesKey struct {
	weight *ggml.Tensor
	cols   int
}

// codesOf is a weight's bare codes, in rows of cols.
func (d dequantizer) codesOf(w *ggml.Tensor, cols int) *ggml.Tensor {
	key := codesKey{w, cols}
	if d.codes[key] == nil {
		d.codes[key] = ggml.Weight(w.Name, w.Type, w.Data, w.Len()/cols, cols)
		d.codes[key].Files = w.Files
	}
	return d.codes[key]
}

func columnsOf(w *ggml.Tensor) int { return w.Len() / w.Dim(0) }

func scaledByRows(w *ggml.Tensor) bool { return w.Quant != nil && w.Quant.BlockCols >= columnsOf(w) }

// scalesOf gives F32 [rows of w, blocks in a row], or [1, blocks in a row] if all rows have the same.
func scalesOf(w *ggml.Tensor) *ggml.Tensor {
	q := w.Quant
	down, across := q.ScaleGrid(w.Dim(0), columnsOf(w))
	scales := q.Scales
	if q.Tiled {
		paddedDown, paddedAcross := ggml.TiledSize(down, across)
		scales = scales.Reshape(paddedDown/ggml.ScaleTileRows, paddedAcross/ggml.ScaleTileCols, 32, ggml.ScaleTileRows/32, ggml.ScaleTileCols).Permute(0, 3, 2, 1, 4)
		scales = scales.Reshape(paddedDown, paddedAcross).Slice(0, 0, down).Slice(1, 0, across)
	}
	scales = scales.Reshape(down, across).Cast(ggml.F32)
	if q.Global != nil {
		scales = scales.Mul(q.Global.Reshape())
	}
	if down > 1 && q.BlockRows > 1 {
		scales = scales.RepeatInterleave(0, q.BlockRows).Slice(0, 0, w.Dim(0))
	}
	return scales
}

// dequantize gives the true value of a weight.
func (d dequantizer) dequantize(w *ggml.Tensor) *ggml.Tensor {
	q, rows, cols := w.Quant, w.Dim(0), columnsOf(w)
	scales := scalesOf(w)
	var values *ggml.Tensor
	if run := q.BlockCols; run < cols && cols%run == 0 && run%w.Type.BlockValues() == 0 {
		// With a row for each block, the scales are applied as the codes are decoded.
		values = d.codesOf(w, run).Mul(scales.Broadcast(rows, cols/run).Reshape(-1, 1))
	} else {
		values = d.codesOf(w, cols).Mul(spread(q, scales, cols))
	}
	return d.restore(q, values.Reshape(rows, cols)).Reshape(w.Shape...)
}

// spread gives scales [rows, blocks] a shape that broadcasts to [rows, cols].
func spread(q *ggml.Quant, scales *ggml.Tensor, cols int) *ggml.Tensor {
	if scales.Dim(1) == 1 {
		return scales
	}
	return scales.RepeatInterleave(1, q.BlockCols).Slice(1, 0, cols)
}

// lookUp dequantizes only the rows that an index picks.
func (d dequantizer) lookUp(table, index *ggml.Tensor) *ggml.Tensor {
	scales := scalesOf(table)
	if scales.Dim(0) > 1 {
		scales = scales.Rows(index)
	}
	codes := d.codesOf(table, table.Dim(1)).Rows(index)
	return d.restore(table.Quant, codes.Mul(spread(table.Quant, scales, table.Dim(1))))
}

// restore undoes the rotation and the smoothing of scaled rows.
func (d dequantizer) restore(q *ggml.Quant, rows *ggml.Tensor) *ggml.Tensor {
	rows = d.rotate(rows, q.Rotation)
	if q.ColumnScales != nil {
		rows = rows.Mul(q.ColumnScales.Reshape(-1))
	}
	return rows
}

// matMul multiplies by the codes as they are stored. The rotation and the smoothing move to x, and the scales to the result.
func (d dequantizer) matMul(x, w *ggml.Tensor) *ggml.Tensor {
	q := w.Quant
	if q.ColumnScales != nil {
		x = x.Mul(q.ColumnScales.Reshape(-1))
	}
	return d.rotate(x, q.Rotation).MatMul(d.codesOf(w, w.Dim(1))).Mul(scalesOf(w).Reshape(-1))
}

func (d dequantizer) rotate(x *ggml.Tensor, order int) *ggml.Tensor {
	if order == 0 {
		return x
	}
	if d.hadamards[order] == nil {
		d.hadamards[order] = hadamard(order)
	}
	return x.Reshape(-1, order).MatMul(d.hadamards[order]).Reshape(x.Shape...)
}

// hadamard is the matrix of a Quant.Rotation. BF16 holds its entries exactly.
func hadamard(order int) *ggml.Tensor {
	magnitude := 1 / float32(int(1)<<(bits.Len(uint(order))/2))
	values := make([]float32, order*order)
	for i := range values {
		// A factor is negative where the base-4 digits of row and column add up to 3, and so differ in both bits.
		differ := uint(i/order ^ i%order)
		values[i] = magnitude * float32(1-2*(bits.OnesCount(differ&(differ>>1)&0x55555555)%2))
	}
	data := make([]byte, ggml.BF16.Bytes(len(values)))
	ggml.BF16.Encode(data, values)
	return ggml.Weight("", ggml.BF16, data, order, order)
}
