package weights

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// RowRange is the rows of a weight from first up to end, such as the keys' in a fused weight. It is a weight of its own
// over the same memory, and still quantized, unless the range cuts through blocks or scales; it is then a slice.
func RowRange(t *ggml.Tensor, first, end int) *ggml.Tensor {
	if end-first == t.Dim(0) {
		return t
	}
	columns, block := t.Len()/t.Dim(0), t.Type.BlockValues()
	if t.Op != ggml.OpWeight || first*columns%block != 0 || end*columns%block != 0 {
		return t.Slice(0, first, end)
	}
	rows := valueRange(t, first*columns, end*columns)
	rows.Shape = slices.Concat([]int{end - first}, t.Shape[1:])
	if t.Quant == nil {
		return rows
	}

	q := *t.Quant
	down, across := q.ScaleGrid(t.Dim(0), columns)
	run, scalesInRun := q.BlockRows, across // the fewest rows that have a run of the scales to themselves
	if q.Tiled {
		_, across = ggml.TiledSize(down, across)
		run, scalesInRun = q.BlockRows*ggml.ScaleTileRows, across*ggml.ScaleTileRows
	}
	switch {
	case down == 1 && !q.Tiled:
		q.BlockRows = end - first
	case first%run == 0:
		q.Scales = valueRange(q.Scales, first/run*scalesInRun, (end+run-1)/run*scalesInRun)
	default:
		return t.Slice(0, first, end)
	}
	rows.Quant = &q
	return rows
}

// valueRange is a run of a weight's codes as a vector. A weight from a manifest has no data to cut.
func valueRange(t *ggml.Tensor, first, end int) *ggml.Tensor {
	part := ggml.Weight(t.Name, t.Type, nil, end-first)
	if t.Data != nil {
		part.Data = t.Data[t.Type.Bytes(first):t.Type.Bytes(end)]
	}
	part.Files = t.Files
	return part
}
