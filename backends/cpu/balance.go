package cpu

import (
	"math"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// A balance changes both operands of a matmul, but not its result, so that outliers cost little when they are rounded.
// It multiplies each channel of the input by the norm of its column of weights, and divides that column by it. What is
// rounded then no longer depends on how a channel's magnitude was shared between the two. In 8 bits, both are also
// rotated, which spreads a channel that really counts for more over its whole run.
type balance struct {
	input, weights []float32 // a factor for each channel, of whole runs
}

// applyBalance works on rows of as many values as there are factors.
func (w *worker) applyBalance(values, factors []float32) {
	w.ByValue[ggml.FuncMul](values, factors, len(values)/len(factors), len(factors), 0)
	if w.Integers.Bits <= 8 { // with 12, even a run that one value dominates has a noise of only 0.2%
		w.Rotate(values, simd.RunValues)
	}
}

// weightKey names the part of a stored weight that a matmul reads.
type weightKey struct {
	buffer              *compiler.Buffer
	offset, cols, depth int
}

// balanceFor reads a stored weight only the first time. One in the arena, such as a sum with a LoRA, may have changed.
func (e *executable) balanceFor(weights *compiler.View) *balance {
	key := weightKey{weights.Buffer, weights.Offset, weights.Shape[0], weights.Shape[1]}
	norms := e.norms[key]
	if norms == nil {
		norms = e.columnNorms(weights)
	}
	if weights.Buffer.Weight != nil && !e.interrupted() {
		e.norms[key] = norms
	}
	b := &balance{input: norms, weights: make([]float32, len(norms))}
	for i, norm := range norms {
		b.weights[i] = 1 / norm
	}
	return b
}

// normBands is the most tasks that sum the squares of a weight. It is fixed, so that results do not depend on the cores.
const normBands = 64

// columnNorms gives the root mean square of each column, for whole runs. Any positive factor leaves the matmul's result
// as it is, so those of empty or huge columns are clamped.
func (e *executable) columnNorms(weights *compiler.View) []float32 {
	rows, depth := weights.Shape[0], weights.Shape[1]
	height := ceilDiv(rows, normBands)
	bands := ceilDiv(rows, height)
	squares := e.packed.sized(bands * depth)
	e.parallel(bands, func(w *worker, band int) {
		sums, values := squares[band*depth:][:depth], w.input.sized(depth)
		clear(sums)
		for r := band * height; r < min(rows, (band+1)*height); r++ {
			w.Decode(values, w.bytes(weights, r*depth), weights.Type, &w.group)
			w.Unary[ggml.FuncSquare](values)
			w.ByValue[ggml.FuncAdd](sums, values, 1, depth, 0)
		}
	})
	norms := make([]float32, roundUp(depth, simd.RunValues))
	for band := range bands {
		e.workers[0].ByValue[ggml.FuncAdd](norms, squares[band*depth:], 1, depth, 0)
	}
	for i, sum := range norms {
		norms[i] = float32(min(max(math.Sqrt(float64(sum)/float64(rows)), 0x1p-40), 0x1p40))
	}
	return norms
}
