package cpu

import (
	"math"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
)

// A task takes some queries of one head over the keys, a block at a time, keeping a running softmax.
const (
	blockQueries = 16 * simd.TileRows
	blockKeys    = 256
)

// head is one head's keys and values, packed as the panels of the two products.
type head struct {
	scores, mix  simd.Tile
	length, size int
	keys         []float32 // [length/scores.Width, size, scores.Width]
	values       []float32 // [size/mix.Width, length, mix.Width]
}

func (e *executable) attention(in *ggml.Instr) {
	q, k, v := &in.In[0], in.In[1], &in.In[2]
	queries, heads, size := q.Shape[0], q.Shape[1], q.Shape[2]
	length, groups := k.Shape[0], k.Shape[1]
	scores, mix := simd.TileFor(e.workers[0].Tiles, length), simd.TileFor(e.workers[0].Tiles, size)
	keyLen, valueLen := roundUp(length, scores.Width)*size, roundUp(size, mix.Width)*length
	packed := e.packed.sized(groups * (keyLen + valueLen))
	group := func(g int) *head {
		both := packed[g*(keyLen+valueLen):]
		return &head{scores, mix, length, size, both[:keyLen], both[keyLen:][:valueLen]}
	}

	e.parallel(groups, func(w *worker, g int) {
		h, keys := group(g), k
		keys.Offset += g * k.Strides[1]
		w.pack(h.keys, scores.Width, &keys, k.Strides[0], tile{0, length, 0, size}, 1)
		clear(h.values[size/mix.Width*mix.Width*length:])
		for key := range length {
			row := w.floats(v, key*v.Strides[0]+g*v.Strides[1])[:size]
			for c := 0; c < size; c += mix.Width {
				copy(h.values[c*length+key*mix.Width:][:mix.Width], row[c:])
			}
		}
	})
	blocks := ceilDiv(queries, blockQueries)
	e.parallel(heads*blocks, func(w *worker, task int) {
		h, first := task/blocks, task%blocks*blockQueries
		w.attend(in, group(h/(heads/groups)), h, first, min(blockQueries, queries-first))
	})
}

func (w *worker) attend(in *ggml.Instr, h *head, number, first, queries int) {
	q := &in.In[0]
	padded, stride := roundUp(queries, simd.TileRows), roundUp(h.size, h.mix.Width)
	scaled, out := w.input.sized(padded*h.size), w.result.sized(padded*stride)
	for r := range padded {
		copy(scaled[r*h.size:][:h.size], w.floats(q, (first+min(r, queries-1))*q.Strides[0]+number*q.Strides[1]))
	}
	w.withConstant(ggml.FuncMul, scaled, in.Attr.Value)
	clear(out)
	running := w.perRow.sized(2 * padded)
	peaks, totals := running[:padded], running[padded:]
	fillWith(peaks, float32(math.Inf(-1)))
	clear(totals)

	visible := h.length
	if in.Attr.Causal {
		visible = in.Attr.Start + first + queries
	}
	w.pointers = append(w.pointers[:0], make([]*float32, simd.TileRows)...)
	pointTo := func(rows []float32, stride int) []*float32 {
		for i := range w.pointers {
			w.pointers[i] = &rows[i*stride]
		}
		return w.pointers
	}
	for key := 0; key < visible; key += blockKeys {
		keys := min(blockKeys, visible-key)
		width := roundUp(keys, h.scores.Width)
		scores := w.panels.sized(simd.TileRows * width)
		for r := 0; r < queries; r += simd.TileRows {
			rows := pointTo(scaled[r*h.size:], h.size)
			for c := 0; c < keys; c += h.scores.Width {
				h.scores.Run(rows, h.size, h.keys[(key+c)*h.size:], scores[c:], width, false)
			}
			for i := range simd.TileRows {
				seen := keys
				if in.Attr.Causal {
					seen = min(keys, max(0, in.Attr.Start+first+r+i+1-key))
				}
				fillWith(scores[i*width:][seen:width], float32(math.Inf(-1)))
			}
			w.softmax(scores, peaks[r:], totals[r:], out[r*stride:], stride)
			rows = pointTo(scores, width)
			for c := 0; c < h.size; c += h.mix.Width {
				h.mix.Run(rows, keys, h.values[c*h.length+key*h.mix.Width:], out[r*stride+c:], stride, true)
			}
		}
	}
	w.ByRow[ggml.FuncDiv](out, totals, queries, stride, 1)
	for r := range queries {
		w.finish(in, tile{(first+r)*q.Shape[1] + number, 1, 0, h.size}, out[r*stride:][:h.size])
	}
}

// softmax turns TileRows rows of scores into weights relative to each row's highest score so far, and scales
// the earlier sums down to match.
func (w *worker) softmax(scores, peaks, totals, out []float32, stride int) {
	const rows = simd.TileRows
	width := len(scores) / rows
	scratch := w.operand.sized(2 * rows)
	found, fade := scratch[:rows], scratch[rows:]
	w.Max(found, scores, width, width)
	for i, highest := range found {
		peak := max(highest, peaks[i])
		fade[i], peaks[i] = peaks[i]-peak, peak
	}
	w.Unary[ggml.FuncExp](fade)
	w.ByRow[ggml.FuncSub](scores, peaks, rows, width, 1)
	w.Unary[ggml.FuncExp](scores)
	w.Sum(found, scores, width, width)
	for i, sum := range found {
		totals[i] = totals[i]*fade[i] + sum
	}
	w.ByRow[ggml.FuncMul](out, fade, rows, stride, 1)
}
