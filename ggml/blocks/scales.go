package blocks

import (
	"math"

	"github.com/reel/reel/ggml"
)

// grid is the values that a group can store: scale·level + offset, for the whole levels from low to high.
type grid struct {
	scale, offset float32
	low, high     int32
}

// residuals holds the sums, over a group, that say how well a grid fits and how to move it. With q the nearest level
// of a value and r its rounding error, they are those of q, q², r, r·q and r².
type residuals struct{ q, qq, r, rq, rr float32 }

// round puts each value's nearest level in levels.
func (g grid) round(levels []int8, values []float32) residuals {
	var perStep, q, qq, r, rq, rr float32
	if g.scale != 0 {
		perStep = 1 / g.scale
	}
	start := 0.5 - float32(g.low) - g.offset*perStep
	levels = levels[:len(values)]
	for i, v := range values {
		whole := min(max(int32(v*perStep+start)+g.low, g.low), g.high)
		levels[i] = int8(whole)
		level := float32(whole)
		left := v - g.offset - g.scale*level
		q += level
		qq += level * level
		r += left
		rq += left * level
		rr += left * left
	}
	return residuals{q, qq, r, rq, rr}
}

// search keeps the best of the grids that it is shown.
type search struct {
	values  []float32
	levels  []int8 // scratch
	best    grid
	squares float32 // of its errors
	mean    float32 // of the best grid's levels
}

func newSearch(levels []int8, values []float32) search {
	return search{values: values, levels: levels, squares: float32(math.Inf(1))}
}

// try reports whether a grid, as it is, is the best so far.
func (s *search) try(g grid) bool {
	squares := g.round(s.levels, s.values).rr
	if squares >= s.squares {
		return false
	}
	s.best, s.squares = g, squares
	return true
}

// tryNear first moves the grid to the least-squares line through the levels that it gives. Only a grid whose levels
// start at 0 has an offset, and that cannot be positive.
func (s *search) tryNear(g grid) {
	m, n := g.round(s.levels, s.values), float32(len(s.values))
	var grow, shift float32
	spread := n*m.qq - m.q*m.q
	if g.low == 0 && spread > 0 {
		shift = min((m.qq*m.r-m.q*m.rq)/spread, -g.offset)
	}
	if m.qq > 0 {
		grow = (m.rq - shift*m.q) / m.qq
	}
	squares := m.rr - grow*(m.rq-shift*m.q) - shift*(2*m.r-n*shift)
	if squares < s.squares {
		g.scale += grow
		g.offset += shift
		s.best, s.squares, s.mean = g, squares, m.q/n
	}
}

// farthest is the value of the largest magnitude, with its sign.
func farthest(values []float32) float32 {
	var at int
	var most uint32
	for i, bits := range ggml.Reinterpret[uint32](values) {
		if bits<<1 > most {
			at, most = i, bits<<1
		}
	}
	return values[at]
}

// fitSigned finds a grid without an offset. It puts the farthest value on and around the lowest level, each try
// being that many levels further out. The error is a jagged function of the scale, so the tries lead to unlike fits.
func fitSigned(levels []int8, values []float32, low, high int32, tries ...float32) grid {
	s, far := newSearch(levels, values), farthest(values)
	for _, beyond := range tries {
		s.tryNear(grid{far / (float32(low) - beyond), 0, low, high})
	}
	return s.best
}

// endTries is how far a group's least and greatest values lie outside the grid, in levels.
var endTries = [][2]float32{{0, 0}, {0.4, 0}, {0, 0.4}, {-0.3, 0}, {0, -0.3}, {0.4, 0.4}, {0.4, -0.3}, {-0.3, 0.4}, {-0.3, -0.3}, {0, -1}}

// fitOffset finds a grid of the levels from 0 to high, and the mean of the levels that the values take on it.
func fitOffset(levels []int8, values []float32, high int32) (best grid, mean float32) {
	least, most := float32(0), values[0]
	for _, v := range values {
		least, most = min(least, v), max(most, v)
	}
	s := newSearch(levels, values)
	for _, outside := range endTries {
		scale := (most - least) / (float32(high) + outside[0] + outside[1])
		s.tryNear(grid{scale, min(0, least+outside[0]*scale), 0, high})
	}
	s.tryNear(s.best)
	return s.best, s.mean
}
