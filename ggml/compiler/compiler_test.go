package compiler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testgraph"
)

type tensor = *ggml.Tensor

var gpuTarget = compiler.Target{MatrixType: ggml.BF16, Fuses: true}

func feedForward(x tensor) tensor {
	weight := func(t ggml.Type, shape ...int) tensor { return ggml.Weight("", t, nil, shape...) }
	h := x.RMSNorm(1e-6).Mul(weight(ggml.F32, 256)).Add(weight(ggml.F32, 3, 256).Rows(weight(ggml.I32, 100)))
	h = h.MatMul(weight(ggml.Q4_K, 1024, 256)).Add(weight(ggml.F32, 1024)).GELU()
	return x.Add(h.MatMul(weight(ggml.BF16, 256, 1024)).Add(weight(ggml.F32, 256)).Mul(weight(ggml.F32, 256)))
}

func TestFeedForwardFusesIntoFourKernels(t *testing.T) {
	var got []string
	for _, in := range compiler.Compile(gpuTarget, feedForward(ggml.Input("", ggml.F32, 100, 256))).Instrs {
		got = append(got, fmt.Sprint(in.Op, " ", len(in.Epilogue), " ", in.Out.Type))
	}
	if want := []string{"norm 2 BF16", "rows 0 BF16", "matmul 2 BF16", "matmul 3 F32", "output 0 F32"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestPartsOfAConcatAreStoredInPlace(t *testing.T) {
	x := ggml.Input("", ggml.F32, 8, 64)
	shared := x.SiLU()
	for name, c := range map[string]struct {
		joined tensor
		copies int
	}{
		"rows":                {ggml.Concat(0, x.RMSNorm(0), x.GELU()), 0},
		"columns":             {ggml.Concat(1, x.RMSNorm(0), x.GELU()), 2},
		"a part that is read": {ggml.Concat(0, shared, shared.RMSNorm(0)), 1},
	} {
		plan := compiler.Compile(gpuTarget, c.joined)
		copies := slices.DeleteFunc(plan.Instrs, func(in *compiler.Instr) bool { return in.Op != ggml.OpCopy })
		if len(copies) != c.copies {
			t.Errorf("%s takes %d copies", name, len(copies))
		}
	}
}

func TestArenaDoesNotGrowWithDepth(t *testing.T) {
	arena := func(layers int) int {
		x := ggml.Input("", ggml.F32, 100, 256)
		for range layers {
			x = feedForward(x)
		}
		return compiler.Compile(gpuTarget, x).Arena
	}
	if few, many := arena(4), arena(48); many > few {
		t.Errorf("4 layers take %d bytes and 48 take %d", few, many)
	}
}

func TestWhatOnlyTheSetupReadsTakesNoSpareMemory(t *testing.T) {
	y := ggml.Input("", ggml.BF16, 8, 256)
	for range 8 {
		update := ggml.Weight("", ggml.BF16, nil, 256, 16).MatMul(ggml.Weight("", ggml.BF16, nil, 256, 16))
		y = y.MatMul(ggml.Weight("", ggml.Q4_K, nil, 256, 256).Add(update))
	}
	target := gpuTarget
	target.HoistBytes = 256 * 256 * (8*2 + 4) // the merged weights, and one in F32 on its way
	if plan := compiler.Compile(target, y); len(plan.Instrs)-plan.Setup != 8+1 {
		t.Errorf("%d instructions are left for each run", len(plan.Instrs)-plan.Setup)
	}
}

func TestOnlyWhatCanOverlapTakesTheSideStream(t *testing.T) {
	weight := func(rows, cols int) tensor { return ggml.Weight("", ggml.BF16, nil, rows, cols) }
	large := ggml.Input("", ggml.BF16, 8192, 512).MatMul(weight(512, 512))
	between, beside := large.Slice(0, 0, 1).RMSNorm(0), ggml.Input("", ggml.F32, 1, 512).RMSNorm(0)
	target, got := gpuTarget, []bool{}
	target.SideStream = true
	for _, in := range compiler.Compile(target, large.Mul(between).Add(beside)).Instrs {
		got = append(got, in.Side)
	}
	if !slices.Equal(got, []bool{false, false, true, false, false}) {
		t.Errorf("the side stream has %v", got)
	}
}

// Random graphs of views and shared values try lowering, fusion and the reuse of memory in ways no model does.
func TestRandomGraphsMatchTheOracle(t *testing.T) {
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		values := make([]float32, 48)
		for i := range values {
			values[i] = float32(r.NormFloat64())
		}
		made := []tensor{ggml.Const(values, 4, 2, 6)}
		pick := func() tensor { return made[max(0, len(made)-1-r.IntN(4))] }
		for range 12 {
			x, y, axis := pick(), pick(), r.IntN(3)
			made = append(made, []func() tensor{
				func() tensor { return x.Permute(r.Perm(3)...) },
				func() tensor { return x.Reshape(x.Dim(axis), -1, 2) },
				func() tensor { return x.Flip(axis) },
				func() tensor { return y.Reshape(x.Shape...).Sub(x) },
				func() tensor { return x.Slice(axis, 0, 1).Sin().Mul(x) },
				func() tensor { return x.Add(y.Reshape(x.Shape...).Mean()) },
				func() tensor { return x.RMSNorm(0.1).Scale(0.5).Shift(0.25) },
				func() tensor { return x.MatMul(y.Reshape(-1, x.Dim(2)).Repeat(0, 24).Slice(0, 0, x.Dim(2))).Sigmoid() },
				func() tensor { return ggml.Concat(axis, x.Cos(), x).Slice(axis, 1, 1+x.Dim(axis)) },
			}[r.IntN(9)]())
		}
		first, second := made[r.IntN(len(made))], made[len(made)-1]
		testgraph.Near(t, fmt.Sprint("graph ", seed), testgraph.Run(t, first, second), append(testgraph.Oracle(first), testgraph.Oracle(second)...), 1e-5)
	}
}

func TestPlansKeepToADevicesLimits(t *testing.T) {
	x := ggml.Input("", ggml.F32, 3000, 256)
	heads := x.MatMul(ggml.Weight("", ggml.Q4_K, make([]byte, ggml.Q4_K.Bytes(2048*256)), 2048, 256)).Reshape(1500, 64, 64)
	y := ggml.Attention(heads, heads, heads, ggml.AttentionOptions{Causal: true}).Reshape(10, 30, 80, 256)
	y = y.Conv(x.Slice(0, 0, 27*16).Reshape(16, 3, 3, 3, 256), ggml.Window{}).Mean()
	target := compiler.Target{MatrixType: ggml.BF16, Fuses: true, MaxBuffer: 300_000, MaxWork: 1e8}
	plan := compiler.Compile(target, y)
	if size := plan.LargestAllocation(); size > target.MaxBuffer {
		t.Errorf("a buffer has %d bytes", size)
	}
	for _, in := range plan.Instrs {
		if in.Work() > target.MaxWork {
			t.Fatalf("a %s has the work %g", in.Op, in.Work())
		}
	}
	if got, want := plan.FLOPs(), compiler.Compile(gpuTarget, y).FLOPs(); got != want {
		t.Errorf("the chunks have %g operations and the whole has %g", got, want)
	}
	target.MaxBuffer = 100_000
	if compiler.Compile(target, y).LargestAllocation() != 1500*64*2 {
		t.Error("the keys of one head, which cannot be cut, are not the largest buffer")
	}
}

func TestSpareMemoryDequantizesEachWeightOnce(t *testing.T) {
	x, w := ggml.Input("", ggml.BF16, 8, 256), ggml.Weight("", ggml.Q4_K, nil, 256, 256)
	y := x.MatMul(w).MatMul(ggml.Weight("", ggml.Q6_K, nil, 256, 256)).MatMul(w)
	for keep, want := range map[int][2]int{0: {0, 7}, 256 * 256 * 2: {1, 6}, 1 << 20: {2, 6}} {
		target := gpuTarget
		target.HoistBytes = keep
		if plan := compiler.Compile(target, y); [2]int{plan.Setup, len(plan.Instrs)} != want {
			t.Errorf("with %d bytes, %d of %d instructions are setup", keep, plan.Setup, len(plan.Instrs))
		}
	}
}

func TestSpansKeepTheEpilogueAndSkipMaskedBlocks(t *testing.T) {
	x := ggml.Input("", ggml.BF16, 100, 2, 64)
	spans := []ggml.Span{{Tokens: 10, Causal: true}, {Tokens: 30}, {Tokens: 60}}
	y := ggml.Attention(x, x, x, ggml.AttentionOptions{Spans: spans}).Mul(ggml.Input("", ggml.F32, 100, 2, 1)).Cast(ggml.BF16)
	var got []string
	for _, in := range compiler.Compile(gpuTarget, y).Instrs {
		got = append(got, fmt.Sprint(in.Op, " ", in.Depth(), " ", len(in.Epilogue)))
	}
	if want := []string{"attention 10 1", "attention 40 1", "attention 100 1", "output 0 0"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

var fp8Target = compiler.Target{
	MatrixType: ggml.BF16, Fuses: true,
	Quantizations: []compiler.Quantization{{Type: ggml.F8E4M3, MinSize: 128, DepthMultiple: 16}},
}

func TestAMatMulTakesTheFirstQuantizationThatAcceptsIt(t *testing.T) {
	target := fp8Target
	target.WeightTypes = []ggml.Type{ggml.Q8_0}
	integers := compiler.Quantization{Type: ggml.I8, InKernel: true, QuantizedWeightsOnly: true, MinSize: 32, DepthMultiple: 256}
	target.Quantizations = slices.Concat([]compiler.Quantization{integers}, fp8Target.Quantizations)
	for _, c := range []struct {
		rows, depth  int
		stored, want ggml.Type
	}{
		{128, 256, ggml.Q8_0, ggml.I8},
		{128, 256, ggml.BF16, ggml.F8E4M3},
		{128, 160, ggml.Q8_0, ggml.F8E4M3},
		{128, 136, ggml.BF16, ggml.BF16},
		{31, 256, ggml.Q8_0, ggml.BF16},
	} {
		y := ggml.Input("", ggml.BF16, c.rows, c.depth).MatMul(ggml.Weight("", c.stored, nil, 128, c.depth))
		instrs := compiler.Compile(target, y).Instrs
		got := ggml.BF16
		if q := instrs[len(instrs)-2].Quantization; q != nil {
			got = q.Type
		}
		if got != c.want {
			t.Errorf("%+v multiplies in %s", c, got)
		}
	}
}

// OpQuantize has two results. The test follows the plan twice over, as two runs do, and checks that every buffer that an
// instruction reads has been written and not been overwritten since.
func TestBothResultsOfAnInstructionLiveUntilTheyAreRead(t *testing.T) {
	w := ggml.Weight("", ggml.BF16, nil, 256, 256)
	x := ggml.Input("", ggml.BF16, 128, 256)
	y := x.MatMul(w).MatMul(ggml.Weight("", ggml.BF16, nil, 256, 256)).MatMul(w)
	const codesAndScales = 256*256 + 256*4
	for budget, wantSetup := range map[int]int{0: 0, codesAndScales - 1: 0, codesAndScales: 1, 1 << 20: 2} {
		target := fp8Target
		target.HoistBytes = budget
		plan := compiler.Compile(target, y)
		if plan.Setup != wantSetup {
			t.Errorf("with %d bytes the setup has %d instructions", budget, plan.Setup)
		}
		intact := map[*compiler.Buffer]bool{plan.Buffers[0]: true} // the input
		write := func(b *compiler.Buffer) {
			for other := range intact {
				if b.Offset < other.Offset+other.Size && other.Offset < b.Offset+b.Size {
					delete(intact, other)
				}
			}
			intact[b] = true
		}
		for i, in := range slices.Concat(plan.Instrs, plan.Instrs[plan.Setup:]) {
			in.Writes(write)
			in.Reads(func(b *compiler.Buffer) {
				if b.Weight == nil && !intact[b] {
					t.Errorf("with %d bytes, instruction %d (%s) reads a buffer that is not intact", budget, i, in.Op)
				}
			})
		}
	}
}
