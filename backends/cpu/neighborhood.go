package cpu

import (
	"math"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml/compiler"
)

// queryTile is the frames, rows and columns of the queries that share their packed keys. A larger tile packs less, and
// computes more scores that are masked.
var queryTile = [3]int{3, 4, simd.TileRows}

// box is a range of frames, rows and columns.
type box struct{ first, size [3]int }

// positions lists those in the box, in row-major order.
func (b box) positions() [][3]int {
	all := make([][3]int, 0, b.size[0]*b.size[1]*b.size[2])
	for frame := range b.size[0] {
		for row := range b.size[1] {
			for col := range b.size[2] {
				all = append(all, [3]int{b.first[0] + frame, b.first[1] + row, b.first[2] + col})
			}
		}
	}
	return all
}

// neighborhood runs each tile of queries as ordinary attention over the box of keys that its windows cover, with a mask.
func (e *executable) neighborhood(in *compiler.Instr) {
	grid := in.In[0].Shape
	tiles := box{size: [3]int{ceilDiv(grid[0], queryTile[0]), ceilDiv(grid[1], queryTile[1]), ceilDiv(grid[2], queryTile[2])}}.positions()
	e.parallel(len(tiles)*grid[3], func(w *worker, task int) {
		var queries box
		for axis, at := range tiles[task/grid[3]] {
			queries.first[axis] = at * queryTile[axis]
			queries.size[axis] = min(queryTile[axis], grid[axis]-queries.first[axis])
		}
		w.attendNearby(in, queries, task%grid[3])
	})
}

func (w *worker) attendNearby(in *compiler.Instr, queryBox box, number int) {
	n, q, k := in.Attr.Neighborhood, &in.In[0], &in.In[1]
	size := q.Shape[4]
	var keyBox box
	for axis, first := range queryBox.first {
		keyBox.first[axis] = n.Start(axis, first, k.Shape[axis])
		keyBox.size[axis] = n.Start(axis, first+queryBox.size[axis]-1, k.Shape[axis]) + n.Window[axis] - keyBox.first[axis]
	}
	rowOf := func(v *compiler.View, at [3]int) int {
		return ((at[0]*v.Shape[1]+at[1])*v.Shape[2]+at[2])*v.Shape[3] + number
	}
	read := func(v *compiler.View, at [3]int) []float32 { return w.floats(v, rowOf(v, at)*size)[:size] }

	queries, keys := queryBox.positions(), keyBox.positions()
	h := &head{scores: simd.TileFor(w.Tiles, len(keys)), mix: simd.TileFor(w.Tiles, size), length: len(keys), size: size, perWord: f32PerWord}
	keyLen := roundUp(len(keys), h.scores.Width) * size
	packed := w.gathered.sized(keyLen + roundUp(size, h.mix.Width)*len(keys))
	clear(packed)
	h.keys, h.values = packed[:keyLen], packed[keyLen:]
	for i, at := range keys {
		width := h.scores.Width
		column := h.keys[i/width*width*size+i%width:]
		for c, value := range read(k, at) {
			column[c*width] = value
		}
		width, values := h.mix.Width, read(&in.In[2], at)
		for c := 0; c < size; c += width {
			copy(h.values[c*len(keys)+i*width:][:width], values[c:])
		}
	}

	out, stride := w.softmaxSums(h, len(queries), len(keys), in.Attr.Value,
		func(query int) []float32 { return read(q, queries[query]) },
		func(scores []float32, query, firstKey int) {
			at := queries[query]
			frame, row, col := n.Start(0, at[0], k.Shape[0]), n.Start(1, at[1], k.Shape[1]), n.Start(2, at[2], k.Shape[2])
			for i, key := range keys[firstKey:][:len(scores)] { // a negative distance becomes a large one
				if uint(key[0]-frame) >= uint(n.Window[0]) || uint(key[1]-row) >= uint(n.Window[1]) || uint(key[2]-col) >= uint(n.Window[2]) {
					scores[i] = float32(math.Inf(-1))
				}
			}
		})
	for r, at := range queries {
		w.storeTile(in, tile{rowOf(q, at), 1, 0, size}, out[r*stride:][:size])
	}
}
