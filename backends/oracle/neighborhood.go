package oracle

import "github.com/reel/reel/ggml"

// neighborhood is one head of one query of an OpNeighborhood.
func (o *Oracle) neighborhood(t *ggml.Tensor, row int) []float64 {
	q, k, n := t.Src[0], t.Src[1], t.Attr.Neighborhood
	at := position(q.Shape[:4], row)
	var first [3]int
	for axis := range first {
		first[axis] = max(at[axis]+n.Origin[axis]-n.Window[axis]/2, 0)
		first[axis] -= max(first[axis]+n.Window[axis]-k.Dim(axis), 0)
	}
	var seen []int
	var scores []float64
	for i := range n.Window[0] * n.Window[1] * n.Window[2] {
		offset := position(n.Window[:], i)
		key := flat(k.Shape[:4], []int{first[0] + offset[0], first[1] + offset[1], first[2] + offset[2], at[3]})
		seen = append(seen, key)
		scores = append(scores, dot(o.row(q, row), o.row(k, key))*float64(t.Attr.Value))
	}
	return o.weightedRows(t.Src[2], seen, scores)
}
