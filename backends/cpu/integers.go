package cpu

import (
	"sync/atomic"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// An integer matmul rounds runs of 256 values to a common scale. One outlier in a run, of which trained networks have
// many, would cost the other values most of their bits, so both operands first go through a balance. That holds the
// noise to about 1% of what the sums would be if their terms were unrelated. Terms may also cancel, so each block
// works out the noise that its rounding has added, and if that is too much the whole matmul is done again in floats.
const (
	// Limits on the noise relative to a row of the result: for the root mean square over the rows, and for any row.
	meanNoiseLimit = 0x1p-6
	rowNoiseLimit  = 0x1p-4
)

var (
	// fasterIntegers wants a weight that is stored in 8 bits or fewer, and enough rows to pay for quantizing it anew.
	fasterIntegers = compiler.Quantization{
		Type: ggml.I8, InKernel: true, QuantizedWeightsOnly: true, MinSize: 32, DepthMultiple: simd.RunValues,
	}
	// anyIntegers also takes a depth whose last run must be filled up with zeros.
	anyIntegers = compiler.Quantization{Type: ggml.I8, InKernel: true, MinSize: 32, DepthMultiple: 64}
)

func (*executable) matchIntegerMatMul(in *compiler.Instr) bool { return in.Quantization != nil }

// integerMatMul takes the first way that is exact enough. A weight of int8 codes is tried as it is stored: that adds
// no error to it, and if it is convrot's, the compiler has rotated the input.
func (e *executable) integerMatMul(in *compiler.Instr) {
	switch {
	case in.In[1].Type == ggml.I8 && e.tryIntegers(in, nil):
	case e.tryIntegers(in, e.balanceFor(&in.In[1])):
	case e.matchBF16MatMul(in):
		e.bf16MatMul(in)
	default:
		e.f32MatMul(in)
	}
}

// inputRuns is the quantized input of a matmul.
type inputRuns struct {
	words    []float32 // [runs, rows, Words]
	energies []float32 // [rows, runs]: the sums of squares
}

// quantizeInput applies the balance, unless that is nil.
func (e *executable) quantizeInput(x *compiler.View, b *balance) inputRuns {
	const rowsPerTask = 16
	rows, depth, runWords := x.Shape[0], x.Shape[1], e.workers[0].Integers.Words
	runs := ceilDiv(depth, simd.RunValues)
	packed := e.packed.sized(runs * rows * (runWords + 1))
	input := inputRuns{packed[:runs*rows*runWords], packed[runs*rows*runWords:]}
	e.parallel(ceilDiv(rows, rowsPerTask), func(w *worker, task int) {
		row := w.input.sized(runs * simd.RunValues)
		for r := task * rowsPerTask; r < min(rows, (task+1)*rowsPerTask); r++ {
			copy(row, e.floats(x, r*x.Strides[0])[:depth])
			clear(row[depth:])
			if b != nil {
				w.applyBalance(row, b.columns)
			}
			w.SumSquares(input.energies[r*runs:][:runs], row, simd.RunValues, simd.RunValues)
			for run := range runs {
				w.Integers.Quantize(input.words[(run*rows+r)*runWords:], row[run*simd.RunValues:], 0)
			}
		}
	})
	return input
}

// tryIntegers quantizes the input once, and each run of the weights as a block needs it. Without a balance it takes the
// weights' codes. It reports whether the result is exact enough to keep, which does not depend on the order of the blocks.
func (e *executable) tryIntegers(in *compiler.Instr, b *balance) bool {
	runWords, width := e.workers[0].Integers.Words, e.workers[0].Integers.Width
	rows, runs := in.In[0].Shape[0], ceilDiv(in.Depth(), simd.RunValues)
	input := e.quantizeInput(&in.In[0], b)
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
			panels, weights := w.packIntegers(&in.In[1], b, block, run)
			inputs := input.words[(run*rows+block.row)*runWords:]
			for r := 0; r < block.rows; r += simd.TileRows {
				for i := range pointers {
					pointers[i] = &inputs[min(r+i, block.rows-1)*runWords]
				}
				for c := 0; c < block.cols; c += width {
					w.Integers.Tile(pointers, panels[c*runWords:], sums[r*stride+c:], stride)
				}
			}
			for r := range noise {
				var x rounded
				x.add(input.energies[(block.row+r)*runs+run], w.Integers.Scale(inputs[r*runWords:]))
				noise[r] += x.variance*weights.energy + weights.variance*x.energy
			}
		}
		if !w.quietEnough(noise, sums, block.cols, stride) {
			tooNoisy.Store(true)
			return
		}
		if b != nil {
			w.ByValue[ggml.FuncMul](sums, b.rows[block.col:][:stride], block.rows, stride, 0)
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
func (w *worker) packIntegers(weights *compiler.View, b *balance, block tile, run int) (panels []float32, all rounded) {
	const together = 8
	runWords, width := w.Integers.Words, w.Integers.Width
	first := run * simd.RunValues
	panels = w.panels.sized(roundUp(block.cols, width) * runWords)
	words := w.operand.sized(together * runWords)
	for c := 0; c < block.cols; c += together {
		t := tile{block.col + c, min(together, block.cols-c), first, min(simd.RunValues, weights.Shape[1]-first)}
		if b == nil {
			w.runsOfCodes(words, weights, t, &all)
		} else {
			w.quantizeWeights(words, weights, b, t, &all)
		}
		panel := panels[c/width*width*runWords+c%width:]
		w.Transpose(panel, words, t.rows, runWords-1, width, runWords)
	}
	return panels, all
}

// runsOfCodes makes a run of each row of a tile of int8 weights, and adds them to all.
func (w *worker) runsOfCodes(words []float32, weights *compiler.View, t tile, all *rounded) {
	padded := ggml.Reinterpret[byte](w.input.sized(simd.RunValues / 4))
	for r := range t.rows {
		codes := w.bytes(weights, (t.row+r)*weights.Shape[1]+t.col)[:t.cols]
		if t.cols < simd.RunValues {
			clear(padded[copy(padded, codes):])
			codes = padded
		}
		all.add(w.Integers.FromCodes(words[r*w.Integers.Words:], codes), 0)
	}
}

// quantizeWeights makes a run of each row of a tile of weights, divided by its size, and adds them to all.
func (w *worker) quantizeWeights(words []float32, weights *compiler.View, b *balance, t tile, all *rounded) {
	values, perRow := w.input.sized(t.rows*simd.RunValues), w.perRow.sized(2*t.rows)
	factors, energies := perRow[:t.rows], perRow[t.rows:]
	for r := range t.rows {
		row := values[r*simd.RunValues:][:simd.RunValues]
		w.Decode(row[:t.cols], w.bytes(weights, (t.row+r)*weights.Shape[1]+t.col), weights.Type, &w.group)
		clear(row[t.cols:])
		factors[r] = 1 / b.rows[t.row+r]
	}
	w.ByRow[ggml.FuncMul](values, factors, t.rows, simd.RunValues, 1)
	w.applyBalance(values, b.inverses[t.col:][:simd.RunValues])
	w.SumSquares(energies, values, simd.RunValues, simd.RunValues)
	for r, energy := range energies {
		run := words[r*w.Integers.Words:]
		w.Integers.Quantize(run, values[r*simd.RunValues:], 0x80)
		all.add(energy, w.Integers.Scale(run))
	}
}
