package h3video

import "github.com/reel/reel/ggml"

// tiling is the side of a tile and the least overlap of two, in pixels.
type tiling struct{ side, overlap int }

// span is the tiles along one axis, in latents.
type span struct {
	size   int
	starts []int
}

// grid is the tiles of a frame, counted row by row.
type grid struct{ rows, columns span }

// grid covers a latent of that size.
func (t tiling) grid(rows, columns, scale int) grid {
	size, overlap := t.side/scale, t.overlap/scale
	return grid{cover(rows, size, overlap), cover(columns, size, overlap)}
}

// cover takes the fewest tiles that cover a length. The overlaps share what is left over, the first ones first.
func cover(length, size, overlap int) span {
	s := span{size: min(size, length), starts: []int{0}}
	seams := ceilDiv(length-s.size, size-overlap)
	spare := seams*(size-overlap) - (length - s.size)
	for i := range seams {
		extra := ceilDiv(spare-i, seams)
		s.starts = append(s.starts, s.starts[i]+size-overlap-extra)
	}
	return s
}

// step returns the part of a tile that lies before the next one's start.
func (s span) step(i int) int {
	if i == len(s.starts)-1 {
		return s.size
	}
	return s.starts[i+1] - s.starts[i]
}

func (g grid) len() int { return len(g.rows.starts) * len(g.columns.starts) }

// cut returns a tile of x [frames, height, width, channels], which has scale positions to a latent's side.
func (g grid) cut(x *ggml.Tensor, i, scale int) *ggml.Tensor {
	top, left := g.rows.starts[i/len(g.columns.starts)], g.columns.starts[i%len(g.columns.starts)]
	return x.Slice(1, top*scale, (top+g.rows.size)*scale).Slice(2, left*scale, (left+g.columns.size)*scale)
}

// stitch joins tiles that have scale positions to a latent's side. It asks for each once, in order. A tile fades in
// from the one above it and then from the one to its left, both as they were before their own blending.
func (g grid) stitch(scale int, tile func(i int) *ggml.Tensor) *ggml.Tensor {
	across := len(g.columns.starts)
	var tiles, rows, row []*ggml.Tensor
	for i := range g.len() {
		y, x := i/across, i%across
		tiles = append(tiles, tile(i))
		blended := tiles[i]
		if y > 0 {
			blended = fadeIn(blended, tiles[i-across].Slice(1, g.rows.step(y-1)*scale, g.rows.size*scale), 1)
		}
		if x > 0 {
			blended = fadeIn(blended, tiles[i-1].Slice(2, g.columns.step(x-1)*scale, g.columns.size*scale), 2)
		}
		row = append(row, blended.Slice(1, 0, g.rows.step(y)*scale).Slice(2, 0, g.columns.step(x)*scale))
		if x == across-1 {
			rows, row = append(rows, ggml.Concat(2, row...)), nil
		}
	}
	return ggml.Concat(1, rows...)
}

// fadeIn blends the start of x along an axis with what overlaps it, linearly.
func fadeIn(x, overlap *ggml.Tensor, axis int) *ggml.Tensor {
	n := overlap.Dim(axis)
	weights, shape := make([]float32, n), []int{1, 1, 1, 1}
	for i := range weights {
		weights[i] = float32(i) / float32(n)
	}
	shape[axis] = n
	blended := x.Slice(axis, 0, n).Sub(overlap).Mul(ggml.Const(weights, shape...)).Add(overlap)
	return ggml.Concat(axis, blended, x.Slice(axis, n, x.Dim(axis)))
}
