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
	weightSizes
	inverses []float32 // of the columns' sizes
}

// weightSizes describes a weight [outputs, channels].
type weightSizes struct {
	columns []float32 // for whole runs
	rows    []float32 // for whole blocks. The noise of each output is judged by the size of its own row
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
	sizes, ok := e.sizes[key]
	if !ok {
		sizes = e.measure(weights)
	}
	if weights.Buffer.Weight != nil && !e.interrupted() {
		e.sizes[key] = sizes
	}
	b := &balance{sizes, make([]float32, len(sizes.columns))}
	for i, size := range sizes.columns {
		b.inverses[i] = 1 / size
	}
	return b
}

// normBands is the most tasks that sum the squares of a weight. It is fixed, so that results do not depend on the cores.
const normBands = 64

// measure takes the root mean square of each column for its size. Rows are brought to one size first, because each
// gets scales of its own: a large one must not count for more. Any positive factor leaves the matmul's result as it
// is, so those of empty or huge columns are clamped.
func (e *executable) measure(weights *compiler.View) weightSizes {
	rows, depth := weights.Shape[0], weights.Shape[1]
	height := ceilDiv(rows, normBands)
	bands := ceilDiv(rows, height)
	sizes := weightSizes{make([]float32, roundUp(depth, simd.RunValues)), make([]float32, roundUp(rows, blockCols))}
	squares := e.packed.sized(bands * depth)
	e.parallel(bands, func(w *worker, band int) {
		sums, values := squares[band*depth:][:depth], w.input.sized(depth)
		clear(sums)
		for r := band * height; r < min(rows, (band+1)*height); r++ {
			w.Decode(values, w.bytes(weights, r*depth), weights.Type, &w.group)
			sizes.rows[r] = typicalMagnitude(values)
			w.withConstant(ggml.FuncMul, values, 1/sizes.rows[r])
			w.Unary[ggml.FuncSquare](values)
			w.ByValue[ggml.FuncAdd](sums, values, 1, depth, 0)
		}
	})
	for band := range bands {
		e.workers[0].ByValue[ggml.FuncAdd](sizes.columns, squares[band*depth:], 1, depth, 0)
	}
	for i, sum := range sizes.columns {
		sizes.columns[i] = float32(min(max(math.Sqrt(float64(sum)/float64(rows)), 0x1p-40), 0x1p40))
	}
	return sizes
}

// typicalMagnitude is about the geometric mean of a sample of the values that are not zero, or 1 if all are. Unlike a
// norm, it is not decided by what a row happens to have in an outlier column.
func typicalMagnitude(values []float32) float32 {
	const samples, smallestNormal = 128, 1 << 23
	for _, stride := range []int{len(values)/samples | 1, 1} {
		var sum, count uint64
		for i := 0; i < len(values); i += stride {
			bits := math.Float32bits(values[i]) &^ (1 << 31) // which grow like the logarithm
			if bits >= smallestNormal {
				sum += uint64(bits)
				count++
			}
		}
		if count > 0 {
			return math.Float32frombits(uint32(sum / count))
		}
	}
	return 1
}
