package cpu

import (
	"math"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// A task takes some queries of one head over the keys, a block at a time, keeping a running softmax.
const (
	blockQueries = 16 * simd.TileRows
	blockKeys    = 256
)

// head is one head's keys and values, packed as the panels of the two products.
type head struct {
	scores, mix  simd.Tile
	length, size int       // the length is rounded up to whole words
	perWord      int       // 1 for F32, 2 for BF16
	keys         []float32 // [length/scores.Width, size/perWord, scores.Width]
	values       []float32 // [size/mix.Width, length/perWord, mix.Width]
}

func (e *executable) attention(in *compiler.Instr) {
	q, k, v := &in.In[0], in.In[1], &in.In[2]
	queries, heads, size := q.Shape[0], q.Shape[1], q.Shape[2]
	groups, tiles, n := k.Shape[1], e.workers[0].Tiles, 1
	if narrow := e.workers[0].BF16; e.plan.RoundsInputs && narrow.Narrow != nil && size%8 == 0 {
		tiles, n = narrow.Tiles, 2
	}
	length := roundUp(k.Shape[0], n)
	scores, mix := simd.TileFor(tiles, length), simd.TileFor(tiles, size)
	keyLen, valueLen := roundUp(length, scores.Width)*size/n, roundUp(size, mix.Width)*length/n
	packed := e.packed.sized(groups * (keyLen + valueLen))
	group := func(g int) *head {
		both := packed[g*(keyLen+valueLen):]
		return &head{scores, mix, length, size, n, both[:keyLen], both[keyLen:][:valueLen]}
	}

	e.parallel(groups, func(w *worker, g int) {
		h, keys := group(g), k
		keys.Offset += g * k.Strides[1]
		w.pack(h.keys, scores.Width, &keys, k.Strides[0], tile{0, k.Shape[0], 0, size}, n)
		w.packValues(h, v, g)
	})
	blocks := ceilDiv(queries, blockQueries)
	e.parallel(heads*blocks, func(w *worker, task int) {
		h, first := task/blocks, task%blocks*blockQueries
		w.attend(in, group(h/(heads/groups)), h, first, min(blockQueries, queries-first))
	})
}

// packValues puts the same column of perWord consecutive keys in a word.
func (w *worker) packValues(h *head, v *compiler.View, group int) {
	n, width := h.perWord, h.mix.Width
	words := w.input.sized(n * roundUp(h.size, width))
	for key := 0; key < h.length; key += n {
		clear(words)
		for i := range min(n, v.Shape[0]-key) {
			for c, value := range w.floats(v, (key+i)*v.Strides[0]+group*v.Strides[1])[:h.size] {
				words[c*n+i] = value
			}
		}
		w.toWords(words, n)
		for c := 0; c < h.size; c += width {
			copy(h.values[(c*h.length+key*width)/n:][:width], words[c:])
		}
	}
}

func (w *worker) attend(in *compiler.Instr, h *head, number, first, queries int) {
	q := &in.In[0]
	padded, stride := roundUp(queries, simd.TileRows), roundUp(h.size, h.mix.Width)
	n, words := h.perWord, h.size/h.perWord
	own, out := w.input.sized(padded*h.size), w.result.sized(padded*stride)
	for r := range padded {
		copy(own[r*h.size:][:h.size], w.floats(q, (first+min(r, queries-1))*q.Strides[0]+number*q.Strides[1]))
	}
	w.toWords(own, n)
	clear(out)
	running := w.perRow.sized(2 * padded)
	peaks, totals := running[:padded], running[padded:]
	fillWith(peaks, float32(math.Inf(-1)))
	clear(totals)

	visible := in.Depth()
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
			rows := pointTo(own[r*words:], words)
			for c := 0; c < keys; c += h.scores.Width {
				h.scores.Run(rows, words, h.keys[(key+c)*words:], scores[c:], width, false)
			}
			w.withConstant(ggml.FuncMul, scores, in.Attr.Value)
			for i := range simd.TileRows {
				seen := keys
				if in.Attr.Causal {
					seen = min(keys, max(0, in.Attr.Start+first+r+i+1-key))
				}
				fillWith(scores[i*width:][seen:width], float32(math.Inf(-1)))
			}
			w.softmax(scores, peaks[r:], totals[r:], out[r*stride:], stride)
			w.toWords(scores, n)
			rows = pointTo(scores, width/n)
			for c := 0; c < h.size; c += h.mix.Width {
				h.mix.Run(rows, ceilDiv(keys, n), h.values[(c*h.length+key*h.mix.Width)/n:], out[r*stride+c:], stride, true)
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
