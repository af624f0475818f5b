package testplan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testgraph"
)

// runFused computes a tensor, in a plan that must have that many instructions that quantize in their epilogues.
func runFused(t *testing.T, backend compiler.Backend, target compiler.Target, inputs map[*ggml.Tensor][]byte, y *ggml.Tensor, fused int) []float32 {
	t.Helper()
	values, got := Compute(t, backend, compiler.Compile(target, y), inputs, (*compiler.Instr).StoresRuns)
	if got != fused {
		t.Fatalf("%d instructions store runs, not %d", got, fused)
	}
	return values
}

func randomInput(random *rand.Rand, shape ...int) (*ggml.Tensor, map[*ggml.Tensor][]byte) {
	input := ggml.Input("", ggml.F32, shape...)
	return input, map[*ggml.Tensor][]byte{input: ggml.Reinterpret[byte](Normal(random, input.Len(), 1, 1))}
}

// FeedForwardInChunks checks that chunks of rows quantize as the whole does, and that a result with another reader is stored.
func FeedForwardInChunks(t *testing.T, backend compiler.Backend) {
	const rows, width, hidden, out = 512, 512, 512, 456
	random := rand.New(rand.NewPCG(1, 2))
	input, inputs := randomInput(random, rows, width)
	x := input.MatMul(ggml.Const(Normal(random, hidden, 1, width), hidden, width)).GELU().Autocast()
	y := x.MatMul(ggml.Const(Normal(random, out, 1, hidden), out, hidden))
	target := backend.Target(compiler.Int8)
	whole := runFused(t, backend, target, inputs, y, 1)
	testgraph.Near(t, "whole", whole, testgraph.OracleOn(inputs, y), 2*0x1p-6)
	withX := y.Add(x.Slice(1, 0, out))
	values, dropped := Compute(t, backend, compiler.Compile(target, withX), inputs, func(in *compiler.Instr) bool {
		return in.StoresRuns() && !in.KeepsResult()
	})
	if dropped > 0 {
		t.Error("a result that is read is not stored")
	}
	testgraph.Near(t, "with another reader", values, testgraph.OracleOn(inputs, withX), 2*0x1p-6)
	target.MaxWork = 1.5 * rows * hidden * width
	testgraph.Near(t, "in chunks", runFused(t, backend, target, inputs, y, 2), whole, 0)
}

// convrot has random codes and scales.
func convrot(random *rand.Rand, rows, cols int) *ggml.Tensor {
	codes := make([]byte, rows*cols)
	for i := range codes {
		codes[i] = byte(random.Uint32())
	}
	weight := ggml.Weight("", ggml.I8, codes, rows, cols)
	weight.Quant = &ggml.Quant{BlockRows: 1, BlockCols: cols, Rotation: 256, Scales: ggml.Const(Normal(random, rows, 1, 1), rows, 1)}
	return weight
}

// QuantizedTwice gives a result to a convrot weight, and to one that takes other codes. An epilogue makes one set at most.
func QuantizedTwice(t *testing.T, backend compiler.Backend) {
	const rows, width, hidden, out = 256, 128, 512, 456
	random := rand.New(rand.NewPCG(1, 2))
	input, inputs := randomInput(random, rows, width)
	x := input.MatMul(ggml.Const(Normal(random, hidden, 1, width), hidden, width)).GELU().Autocast()
	y := x.MatMul(convrot(random, out, hidden)).Scale(1.0 / 64).Add(x.MatMul(ggml.Const(Normal(random, out, 1, hidden), out, hidden)))
	values, _ := Compute(t, backend, compiler.Compile(backend.Target(compiler.Int8), y), inputs, (*compiler.Instr).StoresRuns)
	testgraph.Near(t, "quantized twice", values, testgraph.OracleOn(inputs, y), 2*0x1p-6)
}

// SpansBeforeConvrot has an attention for each span, and a convrot weight, which brings no factors for the columns.
func SpansBeforeConvrot(t *testing.T, backend compiler.Backend) {
	const tokens, heads, out = 400, 4, 456
	random := rand.New(rand.NewPCG(1, 2))
	q, inputs := randomInput(random, tokens, heads, 128)
	k, v := ggml.Const(Normal(random, tokens, 1, 128), tokens, 1, 128), ggml.Const(Normal(random, tokens, 1, 128), tokens, 1, 128)
	spans := []ggml.Span{{Tokens: 200, Causal: true}, {Tokens: 200}}
	y := ggml.Attention(q, k, v, ggml.AttentionOptions{Spans: spans}).Reshape(tokens, -1).Autocast().MatMul(convrot(random, out, heads*128))
	testgraph.Near(t, "spans", runFused(t, backend, backend.Target(compiler.Int8), inputs, y, 2), testgraph.OracleOn(inputs, y), 0x1p-6)
}

// JointAttention gives the text's tokens and the image's to different matmuls. A short text is not quantized.
func JointAttention(t *testing.T, backend compiler.Backend) {
	const image, width, out, keys = 400, 1024, 456, 70
	random := rand.New(rand.NewPCG(1, 2))
	for _, c := range []struct {
		text, size, fused int
		textFirst         bool
	}{{390, 64, 2, true}, {390, 128, 2, false}, {40, 64, 1, false}, {40, 128, 1, true}} {
		tokens, heads := c.text+image, width/c.size
		q, inputs := randomInput(random, tokens, heads, c.size)
		k, v := ggml.Const(Normal(random, keys, 2, c.size), keys, 2, c.size), ggml.Const(Normal(random, keys, 2, c.size), keys, 2, c.size)
		gates := ggml.Const(Normal(random, tokens, heads, 1), tokens, heads, 1)
		x := ggml.Attention(q, k, v, ggml.AttentionOptions{}).Mul(gates).Autocast().Reshape(tokens, width)
		project := func(start, end int) *ggml.Tensor {
			return x.Slice(0, start, end).MatMul(ggml.Const(Normal(random, out, 1, width), out, width))
		}
		boundary := image
		if c.textFirst {
			boundary = c.text
		}
		y := ggml.Concat(0, project(0, boundary), project(boundary, tokens))
		target := backend.Target(compiler.Int8)
		hasKernel := target.RunScaled
		target.RunScaled = func(_ *compiler.Instr, by []*compiler.Instr) bool { // however many rounds the cut adds
			in := by[slices.IndexFunc(by, func(in *compiler.Instr) bool { return in.StoresRuns() || in.TakesRuns() })]
			return hasKernel(in, []*compiler.Instr{in})
		}
		testgraph.Near(t, fmt.Sprintf("%+v", c), runFused(t, backend, target, inputs, y, c.fused), testgraph.OracleOn(inputs, y), 0x1p-6)
	}
}

// RunsOfAnySize gives each row's runs other sizes, far beyond what integer sums could span. Each row must be right by itself.
func RunsOfAnySize(t *testing.T, backend compiler.Backend, runs, out int) {
	const rows, width = 131, 128
	hidden := runs * compiler.RunValues
	random := rand.New(rand.NewPCG(1, 2))
	sizes := make([]float32, rows*runs)
	for i := range sizes {
		spread := []int{1, 3, 12, 60}[i/runs%4]
		sizes[i] = float32(math.Ldexp(1, random.IntN(spread)-spread/2))
	}
	copy(sizes, []float32{0, 1, 0, 0, 0x1p-90, 1, 0x1p80, 0x1p-80, 1, 0x1p79, 0, 0x1p-20})
	const zeros, damaged = 5, 9
	clear(sizes[zeros*runs:][:runs])
	sizes[damaged*runs+1] = float32(math.NaN())
	gate := make([]float32, rows*hidden)
	for i := range gate {
		gate[i] = sizes[i/compiler.RunValues] * float32(random.NormFloat64())
	}

	// The first matmul adds no error: it makes ones.
	input := ggml.Input("", ggml.F32, rows, width)
	inputs := map[*ggml.Tensor][]byte{input: make([]byte, 4*rows*width)}
	gates := make([]byte, 2*len(gate))
	ggml.BF16.Encode(gates, gate)
	x := input.MatMul(ggml.Const(Normal(random, hidden, 1, width), hidden, width)).Add(ggml.Const(slices.Repeat([]float32{1}, hidden), hidden))
	x = x.Mul(ggml.Weight("", ggml.BF16, gates, rows, hidden)).Autocast()
	weights := Normal(random, out, 1, hidden)
	for col := 0; col < 64; col += 8 { // some threads then hold only zeros, which say nothing of their row's other sums
		clear(weights[col*hidden:][:4*hidden])
	}
	y := x.MatMul(ggml.Const(weights, out, hidden))
	want := testgraph.OracleOn(inputs, y)

	for precision, limit := range map[compiler.Precision]float64{compiler.Int8: 0x1p-5, compiler.FP8: 0x1p-4} {
		target := backend.Target(precision)
		if len(target.Quantizations) == 0 || (precision == compiler.FP8) != target.Quantizes(ggml.F8E4M3) {
			continue
		}
		got := runFused(t, backend, target, inputs, y, 1)
		for r := range rows {
			row := got[r*out:][:out]
			if r != damaged {
				testgraph.Near(t, "a row", row, want[r*out:][:out], limit)
			} else if slices.ContainsFunc(row, func(v float32) bool { return !math.IsNaN(float64(v)) }) {
				t.Errorf("a NaN became %g", row[0])
			}
		}
	}
}
