package ggml

import (
	"math"
	"slices"
)

// MaxNeighborhoodHead is the largest head size of NeighborhoodAttention.
const MaxNeighborhoodHead = 64

// Neighborhood says which keys a query attends to. Its axes are frames, rows and columns.
type Neighborhood struct {
	Window [3]int // the number of keys along each axis
	Origin [3]int // where the first query lies in the grid of the keys
}

// Start is the first key of a query's window along an axis that has so many keys. The window is centered on the query,
// and shifts inward at the borders.
func (n Neighborhood) Start(axis, query, keys int) int {
	return min(max(n.Origin[axis]+query-n.Window[axis]/2, 0), keys-n.Window[axis])
}

// NeighborhoodAttention is attention within a sliding 3-D window, as NATTEN's na3d, with scores scaled by 1/sqrt(size).
// q, k and v are [frames, rows, columns, heads, size]. The queries may be a box within the grid of the keys.
func NeighborhoodAttention(q, k, v *Tensor, n Neighborhood) *Tensor {
	src := []*Tensor{q, k, v}
	if len(q.Shape) != 5 || len(k.Shape) != 5 || !slices.Equal(k.Shape, v.Shape) || !slices.Equal(q.Shape[3:], k.Shape[3:]) {
		fail(src, "queries %v cannot attend to keys %v and values %v", q.Shape, k.Shape, v.Shape)
	}
	q.Require(q.Dim(4) <= MaxNeighborhoodHead, "neighborhood attention takes heads of up to %d, not %d", MaxNeighborhoodHead, q.Dim(4))
	for axis, keys := range k.Shape[:3] {
		fits := n.Window[axis] >= 1 && n.Window[axis] <= keys && n.Origin[axis] >= 0 && n.Origin[axis]+q.Dim(axis) <= keys
		q.Require(fits, "queries %v and their neighborhood %v do not lie within keys %v", q.Shape, n, k.Shape)
	}
	attr := Attr{Value: float32(1 / math.Sqrt(float64(q.Dim(4)))), Neighborhood: n}
	return node(OpNeighborhood, F32, q.Shape, attr, numbers(src...)...)
}
