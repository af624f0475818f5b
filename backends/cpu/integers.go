package cpu

import (
	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
)

// suitsIntegers leaves out products with so few rows that quantising the weights would take longer than it saves.
func suitsIntegers(set *simd.Set, in *ggml.Instr) bool {
	return set.Integers.Tile != nil && in.Op == ggml.OpMatMul && in.Depth()%simd.RunValues == 0 && min(in.Out.Shape[0], in.Out.Shape[1]) >= 32
}

// matMulIntegers quantises the input once, as [runs, rows, Words], and each run of the weights as a block needs it.
func (e *executable) matMulIntegers(in *ggml.Instr) {
	x, runWords, width := &in.In[0], e.workers[0].Integers.Words, e.workers[0].Integers.Width
	rows, runs := x.Shape[0], x.Shape[1]/simd.RunValues
	values, inputs := e.floats(x, 0), e.packed.sized(runs*rows*runWords)
	e.parallel(ceilDiv(rows, 16), func(w *worker, task int) {
		for r := task * 16; r < min(rows, task*16+16); r++ {
			for run := range runs {
				w.Integers.Quantise(inputs[(run*rows+r)*runWords:], values[r*x.Strides[0]+run*simd.RunValues:], 0)
			}
		}
	})
	e.eachBlock(in, func(w *worker, block tile) {
		stride := roundUp(block.cols, width)
		sums := w.result.sized(roundUp(block.rows, simd.TileRows) * stride)
		clear(sums)
		pointers := make([]*float32, simd.TileRows)
		for run := range runs {
			panels := w.packIntegers(&in.In[1], block, run)
			for r := 0; r < block.rows; r += simd.TileRows {
				for i := range pointers {
					pointers[i] = &inputs[(run*rows+block.row+min(r+i, block.rows-1))*runWords]
				}
				for c := 0; c < block.cols; c += width {
					w.Integers.Tile(pointers, panels[c*runWords:], sums[r*stride+c:], stride)
				}
			}
		}
		w.finishBlock(in, block, sums, stride)
	})
}

// packIntegers makes panels [Words, Width] of one run of a block's weights. Columns past its end hold anything.
func (w *worker) packIntegers(weights *ggml.View, block tile, run int) []float32 {
	const together = 8
	runWords, width := w.Integers.Words, w.Integers.Width
	panels := w.panels.sized(roundUp(block.cols, width) * runWords)
	decoded, words := w.input.sized(simd.RunValues), w.operand.sized(together*runWords)
	for c := 0; c < block.cols; c += together {
		n := min(together, block.cols-c)
		for i := range n {
			w.Decode(decoded, w.bytes(weights, (block.col+c+i)*weights.Shape[1]+run*simd.RunValues), weights.Type, &w.group)
			w.Integers.Quantise(words[i*runWords:], decoded, 0x80)
		}
		panel := panels[c/width*width*runWords+c%width:]
		w.Transpose(panel, words, n, runWords-1, width, runWords)
	}
	return panels
}
