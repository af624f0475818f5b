package cpu

import (
	"math"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// A task takes some queries of one head over the keys, a block at a time, keeping an online softmax.
const (
	blockQueries = 16 * simd.TileRows
	blockKeys    = 256
)

// head is one head's keys and values, packed as the panels of the two matmuls.
type head struct {
	scores, mix  simd.Tile
	length, size int       // the length is rounded up to whole words
	perWord      int       // 1 for F32, 2 for BF16
	keys         []float32 // [length/scores.Width, size/perWord, scores.Width]
	values       []float32 // [size/mix.Width, length/perWord, mix.Width]
}

func (e *executable) matchBF16Attention(in *compiler.Instr) bool {
	return e.roundsToBF16() && in.Out.Shape[1]%8 == 0
}

func (e *executable) bf16Attention(in *compiler.Instr) {
	e.attention(in, e.workers[0].BF16.Tiles, bf16PerWord)
}

func (e *executable) f32Attention(in *compiler.Instr) {
	e.attention(in, e.workers[0].Tiles, f32PerWord)
}

// attention packs the keys and values of each group, n values to a word, and then runs each block of queries over them.
func (e *executable) attention(in *compiler.Instr, tiles []simd.Tile, n int) {
	q, k, v := &in.In[0], in.In[1], &in.In[2]
	queries, heads, size := q.Shape[0], q.Shape[1], q.Shape[2]
	groups := k.Shape[1]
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

// attend computes some queries, from first on, of the head with that number.
func (w *worker) attend(in *compiler.Instr, h *head, number, first, queries int) {
	q := &in.In[0]
	visible := in.Depth()
	if in.Attr.Causal {
		visible = in.Attr.Start + first + queries
	}
	out, stride := w.softmaxSums(h, queries, visible, in.Attr.Value,
		func(query int) []float32 { return w.floats(q, (first+query)*q.Strides[0]+number*q.Strides[1]) },
		func(scores []float32, query, firstKey int) {
			w.addBiases(in, scores, first+query, number, firstKey)
			if in.Attr.Causal {
				fillWith(scores[min(len(scores), max(0, in.Attr.Start+first+query+1-firstKey)):], float32(math.Inf(-1)))
			}
		})
	for r := range queries {
		w.storeTile(in, tile{(first+r)*q.Shape[1] + number, 1, 0, h.size}, out[r*stride:][:h.size])
	}
}

// softmaxSums attends over a head's first visible keys, and gives a row for each query. read gives a query's values.
// mask may change a query's scaled scores for the keys from firstKey on.
func (w *worker) softmaxSums(h *head, queries, visible int, scale float32,
	read func(query int) []float32, mask func(scores []float32, query, firstKey int),
) (out []float32, stride int) {
	padded, stride := roundUp(queries, simd.TileRows), roundUp(h.size, h.mix.Width)
	n, words := h.perWord, h.size/h.perWord
	packedQueries, out := w.input.sized(padded*h.size), w.result.sized(padded*stride)
	for r := range padded {
		copy(packedQueries[r*h.size:][:h.size], read(min(r, queries-1)))
	}
	w.toWords(packedQueries, n)
	clear(out)
	running := w.perRow.sized(2 * padded)
	maxima, totals := running[:padded], running[padded:]
	fillWith(maxima, -math.MaxFloat32) // finite, so that a block of masked scores gives no NaN
	clear(totals)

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
			rows := pointTo(packedQueries[r*words:], words)
			for c := 0; c < keys; c += h.scores.Width {
				h.scores.Run(rows, words, h.keys[(key+c)*words:], scores[c:], width, false)
			}
			w.withConstant(ggml.FuncMul, scores, scale)
			for i := range simd.TileRows {
				mask(scores[i*width:][:keys], min(r+i, queries-1), key)
				fillWith(scores[i*width:][keys:width], float32(math.Inf(-1)))
			}
			w.softmax(scores, maxima[r:], totals[r:], out[r*stride:], stride)
			w.toWords(scores, n)
			rows = pointTo(scores, width/n)
			for c := 0; c < h.size; c += h.mix.Width {
				h.mix.Run(rows, ceilDiv(keys, n), h.values[(c*h.length+key*h.mix.Width)/n:], out[r*stride+c:], stride, true)
			}
		}
	}
	for r, total := range totals {
		if total == 0 { // the query sees no key, and its sums are zeros
			totals[r] = 1
		}
	}
	w.ByRow[ggml.FuncDiv](out, totals, queries, stride, 1)
	return out, stride
}

// addBiases adds an attention's biases to one query's scores for the keys from firstKey on. A score that they hide
// becomes -infinity.
func (w *worker) addBiases(in *compiler.Instr, scores []float32, query, head, firstKey int) {
	biases := in.Biases()
	if len(biases) == 0 {
		return
	}
	values := w.operand.sized(len(scores))
	for i := range biases {
		bias := &biases[i]
		w.Decode(values, w.bytes(bias, query*bias.Strides[0]+head*bias.Strides[1]+firstKey), bias.Type, &w.group)
		w.ByValue[ggml.FuncAdd](scores, values, 1, len(scores), 0)
	}
	for i, score := range scores {
		if score <= ggml.MaskingBias {
			scores[i] = float32(math.Inf(-1))
		}
	}
}

// softmax turns TileRows rows of scores into weights relative to each row's highest score so far, and scales
// the earlier sums down to match.
func (w *worker) softmax(scores, maxima, totals, out []float32, stride int) {
	const rows = simd.TileRows
	width := len(scores) / rows
	both := w.operand.sized(2 * rows)
	found, rescale := both[:rows], both[rows:]
	w.Max(found, scores, width, width)
	for i, highest := range found {
		maximum := max(highest, maxima[i])
		rescale[i] = maxima[i] - maximum
		maxima[i] = maximum
	}
	w.Unary[ggml.FuncExp](rescale)
	w.ByRow[ggml.FuncSub](scores, maxima, rows, width, 1)
	w.Unary[ggml.FuncExp](scores)
	w.Sum(found, scores, width, width)
	for i, sum := range found {
		totals[i] = totals[i]*rescale[i] + sum
	}
	w.ByRow[ggml.FuncMul](out, rescale, rows, stride, 1)
}
