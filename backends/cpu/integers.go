package cpu

import (
	"sync/atomic"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// An integer matmul rounds runs of 256 values to a common scale. One outlier in a run, of which trained networks have
// many, costs the other values most of their bits. So each block works out the noise that its rounding has added, and
// if that is too much the whole matmul is done again in floats.
const (
	// Limits on the noise relative to a row of the result: for the root mean square over the rows, and for any row.
	// Normal values in 8 bits give 0.01.
	meanNoiseLimit = 0x1p-6
	rowNoiseLimit  = 0x1p-4
)

// integerRuns wants a weight that is stored in 8 bits or fewer, and enough rows to pay for quantizing it anew.
var integerRuns = compiler.Quantization{
	Type: ggml.I8, InKernel: true, QuantizedWeightsOnly: true, MinSize: 32, DepthMultiple: simd.RunValues,
}

func (*executable) matchIntegerMatMul(in *compiler.Instr) bool { return in.Quantization != nil }

// integerMatMul does the work again as any other matmul if integers turn out too noisy.
func (e *executable) integerMatMul(in *compiler.Instr) {
	switch {
	case e.tryIntegers(in):
	case e.matchBF16MatMul(in):
		e.bf16MatMul(in)
	default:
		e.f32MatMul(in)
	}
}

// tryIntegers quantizes the input once, and each run of the weights as a block needs it. It reports whether the
// result is exact enough to keep, which does not depend on the order in which the blocks run.
func (e *executable) tryIntegers(in *compiler.Instr) bool {
	x, runWords, width := &in.In[0], e.workers[0].Integers.Words, e.workers[0].Integers.Width
	rows, runs := x.Shape[0], x.Shape[1]/simd.RunValues
	values, packed := e.floats(x, 0), e.packed.sized(runs*rows*(runWords+1))
	inputs, energies := packed[:runs*rows*runWords], packed[runs*rows*runWords:] // [runs, rows, Words] and [rows, runs]
	e.parallel(ceilDiv(rows, 16), func(w *worker, task int) {
		for r := task * 16; r < min(rows, task*16+16); r++ {
			row := values[r*x.Strides[0]:]
			w.SumSquares(energies[r*runs:][:runs], row, simd.RunValues, simd.RunValues)
			for run := range runs {
				w.Integers.Quantize(inputs[(run*rows+r)*runWords:], row[run*simd.RunValues:], 0)
			}
		}
	})
	var tooNoisy atomic.Bool
	e.eachBlock(in, func(w *worker, block tile) {
		if tooNoisy.Load() {
			return
		}
		stride := roundUp(block.cols, width)
		sums := w.result.sized(roundUp(block.rows, simd.TileRows) * stride)
		clear(sums)
		noise := make([]float64, block.rows) // the expected sum of a row's squared errors
		pointers := make([]*float32, simd.TileRows)
		for run := range runs {
			panels, weights := w.packIntegers(&in.In[1], block, run)
			for r := 0; r < block.rows; r += simd.TileRows {
				for i := range pointers {
					pointers[i] = &inputs[(run*rows+block.row+min(r+i, block.rows-1))*runWords]
				}
				for c := 0; c < block.cols; c += width {
					w.Integers.Tile(pointers, panels[c*runWords:], sums[r*stride+c:], stride)
				}
			}
			for r := range noise {
				row := block.row + r
				var input rounded
				input.add(energies[row*runs+run], w.Integers.Scale(inputs[(run*rows+row)*runWords:]))
				noise[r] += input.variance*weights.energy + weights.variance*input.energy
			}
		}
		if !w.quietEnough(noise, sums, block.cols, stride) {
			tooNoisy.Store(true)
			return
		}
		w.storeBlock(in, block, sums, stride)
	})
	return !tooNoisy.Load()
}

// rounded has sums over some runs: of their squared values, and of the variance of one value's rounding error.
type rounded struct{ energy, variance float64 }

func (r *rounded) add(energy, scale float32) {
	if energy > 0 { // a run of zeros is exact
		r.energy += float64(energy)
		r.variance += float64(scale) * float64(scale) / 12
	}
}

// quietEnough compares each row's noise with its sums, which lie stride apart.
func (w *worker) quietEnough(noise []float64, sums []float32, cols, stride int) bool {
	signal := w.perRow.sized(len(noise))
	w.SumSquares(signal, sums, cols, stride)
	total := 0.0
	for r, squared := range noise {
		if squared == 0 {
			continue
		}
		relative := squared / float64(signal[r])
		if !(relative > 0 && relative <= rowNoiseLimit*rowNoiseLimit) { // 0 or NaN if a sum of squares has overflowed
			return false
		}
		total += relative
	}
	return total <= meanNoiseLimit*meanNoiseLimit*float64(len(noise))
}

// packIntegers makes panels [Words, Width] of one run of a block's weights. Columns past its end hold anything.
func (w *worker) packIntegers(weights *compiler.View, block tile, run int) (panels []float32, all rounded) {
	const together = 8
	runWords, width := w.Integers.Words, w.Integers.Width
	panels = w.panels.sized(roundUp(block.cols, width) * runWords)
	decoded, words := w.input.sized(simd.RunValues), w.operand.sized(together*runWords)
	energy := w.perRow.sized(1)
	for c := 0; c < block.cols; c += together {
		n := min(together, block.cols-c)
		for i := range n {
			w.Decode(decoded, w.bytes(weights, (block.col+c+i)*weights.Shape[1]+run*simd.RunValues), weights.Type, &w.group)
			w.Integers.Quantize(words[i*runWords:], decoded, 0x80)
			w.SumSquares(energy, decoded, simd.RunValues, simd.RunValues)
			all.add(energy[0], w.Integers.Scale(words[i*runWords:]))
		}
		panel := panels[c/width*width*runWords+c%width:]
		w.Transpose(panel, words, n, runWords-1, width, runWords)
	}
	return panels, all
}
