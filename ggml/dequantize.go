package ggml

import "slices"

// expandQuants rewrites a graph so that no weight has a Quant: each use of such a weight becomes ordinary ops on its
// codes and scales. They are made anew just before each use, so the arena holds one dequantized weight at a time.
func expandQuants(target Target, outputs []*Tensor) []*Tensor {
	if !slices.ContainsFunc(ancestors(outputs), func(t *Tensor) bool { return t.Quant != nil }) {
		return outputs
	}
	d := dequantizer{codes: map[codesKey]*Tensor{}, hadamards: map[int]*Tensor{}}
	return Rewrite(outputs, func(op *Tensor, src []*Tensor) *Tensor {
		switch {
		case op.Op == OpRows && src[0].Quant != nil:
			return d.lookUp(src[0], src[1])
		case op.Op == OpMatMul && target.DecodesWeights && src[0].Quant == nil && scaledByRows(src[1]):
			return d.matMul(src[0], src[1])
		}
		for i, w := range src {
			if w.Quant != nil {
				src[i] = d.whole(w)
			}
		}
		return op.Redone(src...)
	})
}

// dequantizer remembers the leaves that it has made, so that each is uploaded once.
type dequantizer struct {
	codes     map[codesKey]*Tensor
	hadamards map[int]*Tensor
}

type codesKey struct {
	weight *Tensor
	cols   int
}

// codesOf is a weight's bare codes, in rows of cols.
func (d dequantizer) codesOf(w *Tensor, cols int) *Tensor {
	key := codesKey{w, cols}
	if d.codes[key] == nil {
		d.codes[key] = Weight(w.Name, w.Type, w.Data, w.Len()/cols, cols)
		d.codes[key].Forget = w.Forget
	}
	return d.codes[key]
}

func columnsOf(w *Tensor) int { return w.Len() / w.Dim(0) }

func scaledByRows(w *Tensor) bool { return w.Quant != nil && w.Quant.BlockCols >= columnsOf(w) }

// scalesOf gives F32 [rows of w, blocks in a row], or [1, blocks in a row] if all rows have the same.
func scalesOf(w *Tensor) *Tensor {
	q := w.Quant
	down, across := q.ScaleGrid(w.Dim(0), columnsOf(w))
	scales := q.Scales
	if q.Tiled {
		paddedDown, paddedAcross := TiledSize(down, across)
		scales = scales.Reshape(paddedDown/tileRows, paddedAcross/tileCols, 32, tileRows/32, tileCols).Permute(0, 3, 2, 1, 4)
		scales = scales.Reshape(paddedDown, paddedAcross).Slice(0, 0, down).Slice(1, 0, across)
	}
	scales = scales.Reshape(down, across).Cast(F32)
	if q.Global != nil {
		scales = scales.Mul(q.Global.Reshape())
	}
	if down > 1 && q.BlockRows > 1 {
		scales = scales.Stretch(0, q.BlockRows).Slice(0, 0, w.Dim(0))
	}
	return scales
}

// whole is the true value of a weight.
func (d dequantizer) whole(w *Tensor) *Tensor {
	q, rows, cols := w.Quant, w.Dim(0), columnsOf(w)
	scales := scalesOf(w)
	var values *Tensor
	if run := q.BlockCols; run < cols && cols%run == 0 && run%w.Type.BlockValues() == 0 {
		// With a row for each block, the scales are applied as the codes are decoded.
		values = d.codesOf(w, run).Mul(scales.Broadcast(rows, cols/run).Reshape(-1, 1))
	} else {
		values = d.codesOf(w, cols).Mul(spread(q, scales, cols))
	}
	return d.restore(q, values.Reshape(rows, cols)).Reshape(w.Shape...)
}

// spread gives scales [rows, blocks] a shape that broadcasts to [rows, cols].
func spread(q *Quant, scales *Tensor, cols int) *Tensor {
	if scales.Dim(1) == 1 {
		return scales
	}
	return scales.Stretch(1, q.BlockCols).Slice(1, 0, cols)
}

// lookUp dequantizes only the rows that an index picks.
func (d dequantizer) lookUp(table, index *Tensor) *Tensor {
	scales := scalesOf(table)
	if scales.Dim(0) > 1 {
		scales = scales.Rows(index)
	}
	codes := d.codesOf(table, table.Dim(1)).Rows(index)
	return d.restore(table.Quant, codes.Mul(spread(table.Quant, scales, table.Dim(1))))
}

// restore undoes the rotation and the smoothing of scaled rows.
func (d dequantizer) restore(q *Quant, rows *Tensor) *Tensor {
	rows = d.rotate(rows, q.Rotation)
	if q.ColumnScales != nil {
		rows = rows.Mul(q.ColumnScales.Reshape(-1))
	}
	return rows
}

// matMul multiplies by the codes as they are stored. The rotation and the smoothing move to x, and the scales to the result.
func (d dequantizer) matMul(x, w *Tensor) *Tensor {
	q := w.Quant
	if q.ColumnScales != nil {
		x = x.Mul(q.ColumnScales.Reshape(-1))
	}
	return d.rotate(x, q.Rotation).MatMul(d.codesOf(w, w.Dim(1))).Mul(scalesOf(w).Reshape(-1))
}

func (d dequantizer) rotate(x *Tensor, order int) *Tensor {
	if order == 0 {
		return x
	}
	if d.hadamards[order] == nil {
		d.hadamards[order] = hadamard(order)
	}
	runs := x.Reshape(-1, order)
	return node(OpMatMul, F32, runs.Shape, Attr{NoFP8: true}, runs, d.hadamards[order]).Reshape(x.Shape...)
}
