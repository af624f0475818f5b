package nn

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// SplitRows cuts a fused weight into equal runs of rows, inside ggml.Build. Unlike slices in a graph, the parts of a
// stored weight are stored weights too, so back ends multiply their codes as they are. No data is copied.
func SplitRows(w *ggml.Tensor, count int) []*ggml.Tensor {
	w.Require(len(w.Shape) == 2 && w.Dim(0)%count == 0, "%v is not %d matrices of one size", w.Shape, count)
	parts, rows := make([]*ggml.Tensor, count), w.Dim(0)/count
	q := w.Quant
	sharesScales := q == nil || q.BlockRows >= w.Dim(0)
	for i := range parts {
		switch {
		case w.Op != ggml.OpWeight, !sharesScales && (rows%q.BlockRows != 0 || q.Tiled && rows/q.BlockRows%ggml.ScaleTileRows != 0):
			parts[i] = w.Slice(0, i*rows, (i+1)*rows)
		case sharesScales:
			parts[i] = storedPart(w, i, rows, w.Dim(1))
			parts[i].Quant = q
		default:
			parts[i] = storedPart(w, i, rows, w.Dim(1))
			parts[i].Quant = new(*q)
			parts[i].Quant.Scales = storedPart(q.Scales, i, q.Scales.Len()/count)
		}
	}
	return parts
}

// storedPart is the run number i of a weight's data, where each run has the shape.
func storedPart(w *ggml.Tensor, i int, shape ...int) *ggml.Tensor {
	part := ggml.Weight(w.Name, w.Type, nil, shape...)
	if size := w.Type.Bytes(part.Len()); w.Data != nil {
		part.Data, part.Files = slices.Clip(w.Data[i*size:][:size]), w.Files
	}
	return part
}

// PartialRoPEOrder suits a head that rotates only its first 2·pairs channels to ggml's RoPE, which pairs channels half
// a head apart: half of those that stay still move to the middle, where the tables have the angle 0. Queries and keys
// that both get this order keep their scores.
func PartialRoPEOrder(size, pairs int) (order []int) {
	middle := pairs + size/2
	for _, run := range [][2]int{{0, pairs}, {2 * pairs, middle}, {pairs, 2 * pairs}, {middle, size}} {
		for channel := run[0]; channel < run[1]; channel++ {
			order = append(order, channel)
		}
	}
	return order
}

// HeadRows is the index for Rows that picks channels from each of some heads, which are stride rows apart from first on.
// Reordering a weight costs less than reordering thousands of tokens, and nothing in a plan that has memory to spare.
func HeadRows(channels []int, heads, first, stride int) *ggml.Tensor {
	var index []int32
	for head := range heads {
		for _, channel := range channels {
			index = append(index, int32(first+head*stride+channel))
		}
	}
	return ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), len(index))
}
