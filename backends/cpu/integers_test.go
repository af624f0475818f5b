package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// The conformance suite checks results, and would pass too if no matmul ever ran in integers. These tests check the way.

const testRows, testCols, largeOutput = 37, 150, 9

func withIntegers() []*Backend {
	return slices.DeleteFunc(TestedVariants(), func(b *Backend) bool { return b.set.Integers.Tile == nil })
}

// normal gives rows of normal values, of which every 256th from the seventh is multiplied by outlier.
func normal(seed uint64, rows, depth int, outlier float32) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 2)), make([]float32, rows*depth)
	for i := range values {
		values[i] = float32(random.NormFloat64())
		if i%depth%256 == 7 {
			values[i] *= outlier
		}
	}
	return values
}

func storedAs(t ggml.Type, values []float32) *ggml.Tensor {
	data := make([]byte, t.Bytes(len(values)))
	blocks.Quantize(t, data, values)
	return ggml.Weight("", t, data, testCols, len(values)/testCols)
}

// inIntegers multiplies x by w, balanced or by its codes. It returns the relative error, or kept false if that was too much.
func inIntegers(t *testing.T, backend *Backend, x []float32, w *ggml.Tensor, balanced bool) (relative float64, kept bool) {
	depth := w.Dim(1)
	plan := compiler.Compile(backend.Target(compiler.Int8), ggml.Const(x, testRows, depth).MatMul(w))
	e, in := testenv.Must(backend.Load(t.Context(), plan))(t).(*executable), plan.Instrs[0]
	defer func() { _ = e.Close() }()
	if !e.matchIntegerMatMul(in) {
		t.Fatal("the matmul is not planned in integers")
	}
	var b *balance
	if balanced {
		b = e.balanceFor(&in.In[1])
	}
	if !e.tryIntegers(in, b) {
		return 0, false
	}

	weights := make([]float32, w.Len())
	blocks.Dequantize(w.Type, weights, w.Data)
	var signal, noise float64
	for i, got := range e.floats(&in.Out, 0)[:testRows*testCols] {
		row, col, want := i/testCols, i%testCols, 0.0
		if col == largeOutput { // which would hide the others
			continue
		}
		for k := range depth {
			want += float64(x[row*depth+k]) * float64(weights[col*depth+k])
		}
		signal += want * want
		noise += (float64(got) - want) * (float64(got) - want)
	}
	return math.Sqrt(noise / signal), true
}

func TestOutliersStayInIntegers(t *testing.T) {
	for _, backend := range withIntegers() {
		// Each operand's step is about 3/127 of its deviation in 8 bits, which adds up to 0.01. In 12 it is 16/2047 at most.
		limit := map[int]float64{8: 0.011, 12: 0.0025}[backend.set.Integers.Bits]
		for _, c := range []struct {
			stored                ggml.Type
			depth                 int
			input, weight, output float32 // the outliers' factors
		}{
			{ggml.Q4_K, 512, 1, 1, 1},
			{ggml.Q8_0, 512, 64, 1. / 64, 1},
			{ggml.Q8_0, 512, 16384, 1. / 16384, 1}, // these weights round to zero
			{ggml.BF16, 512, 16384, 1. / 16384, 1},
			{ggml.BF16, 512, 1. / 16384, 16384, 1},
			{ggml.BF16, 256, 1. / 16384, 16384, 1},
			{ggml.Q8_0, 512, 1, 1, 16384},
			{ggml.BF16, 256, 1. / 16384, 16384, 16384},
			{ggml.F16, 320, 1000, 1, 1},
			{ggml.F32, 64, 1, 1000, 1},
		} {
			weights := normal(1, testCols, c.depth, c.weight)
			for k := range c.depth {
				weights[largeOutput*c.depth+k] *= c.output
			}
			w := storedAs(c.stored, weights)
			relative, kept := inIntegers(t, backend, normal(2, testRows, c.depth, c.input), w, true)
			if !kept || !(relative < limit) {
				t.Errorf("%s, %v: kept is %v, with an error of %.2g", backend.Kernels(), c, kept, relative)
			}
		}
	}
}

// Inputs that round to themselves leave no error at all, unless the weights were rounded anew.
func TestInt8CodesMultiplyAsStored(t *testing.T) {
	const depth = 320
	random := rand.New(rand.NewPCG(3, 4))
	codes := make([]byte, testCols*depth)
	for i := range codes {
		codes[i] = byte(random.Uint32())
	}
	for _, backend := range withIntegers() {
		highest, x := 1<<(backend.set.Integers.Bits-1)-1, make([]float32, testRows*depth)
		for i := range x {
			x[i] = float32(random.IntN(2*highest+1) - highest)
			if i%64 == 0 {
				x[i] = float32(highest)
			}
		}
		relative, kept := inIntegers(t, backend, x, ggml.Weight("", ggml.I8, codes, testCols, depth), false)
		if !kept || !(relative < 1e-6) {
			t.Errorf("%s: kept is %v, with an error of %.2g", backend.Kernels(), kept, relative)
		}
	}
}

// A large offset in all channels, which the weights ignore, is no outlier that a balance could help with.
func TestSumsThatCancelLeaveIntegers(t *testing.T) {
	const depth = 512
	x, weights := normal(5, testRows, depth, 1), normal(6, testCols, depth, 1)
	for i := range x {
		x[i] += 300
	}
	for i := 1; i < len(weights); i += 2 {
		weights[i] = -weights[i-1]
	}
	for _, backend := range withIntegers() {
		if relative, kept := inIntegers(t, backend, x, storedAs(ggml.Q8_0, weights), true); kept {
			t.Errorf("%s keeps a result with an error of %.2g", backend.Kernels(), relative)
		}
	}
}

func TestOnlyInt8TakesIntegersForFloatWeights(t *testing.T) {
	x := ggml.Const(normal(7, testRows, 256, 1), testRows, 256)
	for _, backend := range withIntegers() {
		for precision, want := range map[compiler.Precision][]ggml.Type{
			compiler.Exact: nil, compiler.Fast: nil, compiler.Mixed: {ggml.Q8_0}, compiler.Int8: {ggml.Q8_0, ggml.BF16},
		} {
			for _, stored := range []ggml.Type{ggml.Q8_0, ggml.BF16} {
				plan := compiler.Compile(backend.Target(precision), x.MatMul(storedAs(stored, normal(8, testCols, 256, 1))))
				if got := plan.Instrs[0].Quantization != nil; got != slices.Contains(want, stored) {
					t.Errorf("%s, precision %d, %s: integers are %v", backend.Kernels(), precision, stored, got)
				}
			}
		}
	}
}
