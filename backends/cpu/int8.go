package cpu

import (
	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
)

// suitsInt8 leaves out products with so few rows that quantising the weights would take longer than it saves.
func suitsInt8(set *simd.Set, in *ggml.Instr) bool {
	return set.Int8.Tile != nil && in.Op == ggml.OpMatMul && in.Depth()%simd.RunValues == 0 && min(in.Out.Shape[0], in.Out.Shape[1]) >= 32
}

// matMulInt8 quantises the input once, as [runs, rows, RunWords], and each run of the weights as a block needs it.
func (e *executable) matMulInt8(in *ggml.Instr) {
	x := &in.In[0]
	rows, runs := x.Shape[0], x.Shape[1]/simd.RunValues
	values, inputs := e.floats(x, 0), e.packed.sized(runs*rows*simd.RunWords)
	e.parallel(ceilDiv(rows, 16), func(w *worker, task int) {
		for r := task * 16; r < min(rows, task*16+16); r++ {
			for run := range runs {
				w.Int8.Quantise(inputs[(run*rows+r)*simd.RunWords:], values[r*x.Strides[0]+run*simd.RunValues:], 0)
			}
		}
	})
	e.eachBlock(in, func(w *worker, block tile) {
		stride := roundUp(block.cols, simd.Int8Width)
		sums := w.result.sized(roundUp(block.rows, simd.TileRows) * stride)
		clear(sums)
		pointers := make([]*float32, simd.TileRows)
		for run := range runs {
			panels := w.packInt8(&in.In[1], block, run)
			for r := 0; r < block.rows; r += simd.TileRows {
				for i := range pointers {
					pointers[i] = &inputs[(run*rows+block.row+min(r+i, block.rows-1))*simd.RunWords]
				}
				for c := 0; c < block.cols; c += simd.Int8Width {
					w.Int8.Tile(pointers, panels[c*simd.RunWords:], sums[r*stride+c:], stride)
				}
			}
		}
		w.finishBlock(in, block, sums, stride)
	})
}

// packInt8 makes panels [RunWords, Int8Width] of one run of a block's weights. Columns past its end hold anything.
func (w *worker) packInt8(weights *ggml.View, block tile, run int) []float32 {
	const together = 8
	panels := w.panels.sized(roundUp(block.cols, simd.Int8Width) * simd.RunWords)
	decoded, words := w.input.sized(simd.RunValues), w.operand.sized(together*simd.RunWords)
	for c := 0; c < block.cols; c += together {
		n := min(together, block.cols-c)
		for i := range n {
			w.Decode(decoded, w.bytes(weights, (block.col+c+i)*weights.Shape[1]+run*simd.RunValues), weights.Type, &w.group)
			w.Int8.Quantise(words[i*simd.RunWords:], decoded, 0x80)
		}
		panel := panels[c/simd.Int8Width*simd.Int8Width*simd.RunWords+c%simd.Int8Width:]
		w.Transpose(panel, words, n, simd.RunWords-1, simd.Int8Width, simd.RunWords)
	}
	return panels
}
