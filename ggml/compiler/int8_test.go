package compiler_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

func eightBitTarget(codes ggml.Type) compiler.Target {
	return compiler.Target{
		MatrixType: ggml.BF16, Fuses: true, FusedQuantize: func(*compiler.Instr) bool { return true },
		Quantizations: []compiler.Quantization{{Type: codes, QuantizedWeightsOnly: true, MinSize: 128, DepthMultiple: 64}},
	}
}

// eachRun describes the instructions after the setup: the op, the type that it reads, and what it has absorbed.
func eachRun(plan *compiler.Plan) string {
	var lines []string
	for _, in := range plan.Instrs[plan.Setup:] {
		line := fmt.Sprint(in.Op, " ", in.In[0].Type)
		if in.Attr.Normalize {
			line += " norm"
		}
		if len(in.Aux) == 2 {
			line += " kept"
		}
		if in.Op != ggml.OpOutput && in.Op != ggml.OpCopy {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, ", ")
}

func scaledByRows(codes ggml.Type, rotation int) *ggml.Tensor {
	w := ggml.Weight("", codes, nil, 256, 256)
	w.Quant = &ggml.Quant{Scales: ggml.Weight("", ggml.F32, nil, 256, 1), BlockRows: 1, BlockCols: 256, Rotation: rotation}
	return w
}

func TestWhatAnEightBitMatMulDoesInEachRun(t *testing.T) {
	x := ggml.Input("", ggml.BF16, 128, 256)
	weight := func(stored ggml.Type) *ggml.Tensor { return ggml.Weight("", stored, nil, 256, 256) }
	norm := x.RMSNorm(0).Mul(ggml.Input("", ggml.F32, 256))
	narrow := ggml.Weight("", ggml.Q4_K, nil, 32, 256)
	merged := func(base *ggml.Tensor) *ggml.Tensor {
		factor := ggml.Weight("", ggml.BF16, nil, 256, 128)
		return factor.MatMul(factor).Add(base.Autocast()).Autocast()
	}
	for _, c := range []struct {
		name  string
		codes ggml.Type
		spare int
		y     *ggml.Tensor
		want  string
	}{
		{"streamed", ggml.I8, 0, x.MatMul(weight(ggml.Q4_K)), "quantize BF16, quantize Q4_K, matmul I8"},
		{"converted once", ggml.I8, 1 << 20, x.MatMul(weight(ggml.Q4_K)), "quantize BF16, matmul I8"},
		{"16 bits stay", ggml.I8, 0, x.MatMul(weight(ggml.BF16)), "matmul BF16"},
		{"convrot as stored", ggml.I8, 0, x.MatMul(scaledByRows(ggml.I8, 256)), "quantize BF16, matmul I8"},
		{"plain int8 is rotated", ggml.I8, 0, x.MatMul(scaledByRows(ggml.I8, 0)), "quantize BF16, quantize I8, matmul I8"},
		{"scaled FP8 as stored", ggml.F8E4M3, 0, x.MatMul(scaledByRows(ggml.F8E4M3, 0)), "quantize BF16, matmul F8_E4M3"},
		{"plain FP8 as stored", ggml.F8E4M3, 0, x.MatMul(weight(ggml.F8E4M3)), "quantize BF16, matmul F8_E4M3"},
		{"FP8 in a norm", ggml.F8E4M3, 1 << 20, norm.MatMul(weight(ggml.Q4_K)), "quantize BF16 norm, matmul F8_E4M3"},
		{
			"one norm for two", ggml.I8, 1 << 20, norm.MatMul(weight(ggml.Q4_K)).Mul(norm.MatMul(weight(ggml.Q6_K))),
			"quantize BF16 norm, matmul I8, matmul I8",
		},
		{
			"a norm for both kinds", ggml.I8, 1 << 20, norm.MatMul(weight(ggml.BF16)).Mul(norm.MatMul(weight(ggml.Q6_K))),
			"quantize BF16 norm kept, matmul BF16, matmul I8",
		},
		{
			"a narrow matmul shares the codes", ggml.I8, 1 << 20, norm.MatMul(narrow).Mul(norm.MatMul(weight(ggml.Q6_K)).Slice(1, 0, 32)),
			"quantize BF16 norm, matmul I8, matmul I8",
		},
		{"but makes none", ggml.I8, 1 << 20, x.MatMul(narrow), "matmul BF16"},
		{"a LoRA on FP8", ggml.I8, 1 << 20, x.MatMul(merged(scaledByRows(ggml.F8E4M3, 0))), "quantize BF16, matmul I8"},
		{"a LoRA on 16 bits", ggml.I8, 1 << 20, x.MatMul(merged(weight(ggml.BF16))), "matmul BF16"},
	} {
		target := eightBitTarget(c.codes)
		target.HoistBytes = c.spare
		if got := eachRun(compiler.Compile(target, c.y)); got != c.want {
			t.Errorf("%s: %s", c.name, got)
		}
	}
}

func TestGuidancePassesShareTheirEqualizer(t *testing.T) {
	w := scaledByRows(ggml.F8E4M3, 0)
	var passes []*ggml.Tensor
	var setups []int
	for range 2 {
		passes = append(passes, ggml.Input("", ggml.BF16, 128, 256).MatMul(w))
		setups = append(setups, compiler.Compile(eightBitTarget(ggml.I8), passes...).Setup)
	}
	if slices.Min(setups) == 0 || setups[0] != setups[1] {
		t.Errorf("the setups have %v instructions", setups)
	}
}

// A prompt goes into the keys and values of every block.
func TestAnEqualizerDequantizesOneWeightAtATime(t *testing.T) {
	arena := func(weights int) int {
		x := ggml.Input("", ggml.BF16, 128, 256)
		y := x
		for range weights {
			w := ggml.Weight("", ggml.F8E4M3, nil, 256, 256)
			y = x.MatMul(w.Cast(ggml.F32).Scale(2)).Add(y)
		}
		return compiler.Compile(eightBitTarget(ggml.I8), y).Arena
	}
	if few, many := arena(4), arena(64); many > 2*few {
		t.Errorf("4 weights take %d bytes and 64 take %d", few, many)
	}
}
