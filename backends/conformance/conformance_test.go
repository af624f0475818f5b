package conformance

import (
	"context"
	"strings"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// faulty is the CPU back end with one instruction tampered with.
type faulty struct {
	compiler.Backend
	tamper func(*compiler.Instr)
}

func (f faulty) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	f.tamper(plan.Instrs[0])
	return f.Backend.Load(ctx, plan)
}

func TestFaultsAreCaught(t *testing.T) {
	scale := testenv.Must(testCase{name: "scale", build: func(r *random) tensor { return r.f32(7).Broadcast(300, 7).Scale(3) }}.graph())(t)
	for want, tamper := range map[string]func(*compiler.Instr){
		"relative error":         func(in *compiler.Instr) { in.Epilogue[0].Value = 3.0001 },
		"2093 of [300 7] is NaN": func(in *compiler.Instr) { in.Out.Shape = []int{299, 7} },
		"is NaN": func(in *compiler.Instr) { // reads just before its input
			block := *in.In[0].Buffer
			block.Offset -= 4
			in.In[0].Buffer = &block
		},
		"wrote outside": func(in *compiler.Instr) { // one more row
			in.Out.Shape = []int{301, 7}
			in.Out.Buffer = &compiler.Buffer{Offset: in.Out.Buffer.Offset, Size: 301 * 28}
		},
	} {
		backend := faulty{cpu.New(), tamper}
		if err := scale.run(t.Context(), backend, scale.plans(backend)[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// retargeted is a back end with other targets.
type retargeted struct {
	compiler.Backend
	targets [5]compiler.Target
}

func (a retargeted) Target(precision compiler.Precision) compiler.Target { return a.targets[precision] }

func TestACaseRunsAtEachPrecisionThatChangesIt(t *testing.T) {
	exact := compiler.Target{MatrixType: ggml.F32, Fuses: true}
	fast := compiler.Target{MatrixType: ggml.BF16, Fuses: true, MaxWork: 256}
	card := retargeted{targets: [5]compiler.Target{compiler.Exact: exact, compiler.Fast: fast, compiler.Mixed: fast, compiler.Int8: fast, compiler.FP8: {MatrixType: ggml.BF16, Fuses: true, Quantizations: []compiler.Quantization{{Type: ggml.F8E4M3, MinSize: 128}}}}}
	rounding := compiler.Target{MatrixType: ggml.F32, Fuses: true, RoundsInputs: true}
	integers := rounding
	integers.WeightTypes = ggml.Types()
	integers.Quantizations = []compiler.Quantization{{Type: ggml.I8, InKernel: true, QuantizedWeightsOnly: true}}
	host := retargeted{targets: [5]compiler.Target{compiler.Exact: exact, compiler.Fast: rounding, compiler.Mixed: integers, compiler.Int8: integers, compiler.FP8: rounding}}
	for _, c := range []struct {
		testCase
		onCard, onCPU int
	}{
		{testCase{name: "exp", build: func(r *random) tensor { return r.f32(7).Exp() }}, 1, 1},
		{testCase{name: "autocast", build: func(r *random) tensor { return r.f32(8).Exp().Autocast().Mean() }}, 2, 1},
		{testCase{name: "small matmul", build: func(r *random) tensor { return r.f32(8, 8).MatMul(r.f32(8, 8)) }}, 2, 2},
		{testCase{name: "attention", build: func(r *random) tensor { q := r.f32(8, 1, 8); return ggml.Attention(q, q, q, ggml.AttentionOptions{}) }}, 2, 2},
		{testCase{name: "quantized", build: func(r *random) tensor { return r.f32(8, 32).MatMul(r.weight(ggml.Q8_0, 8, 32)) }}, 2, 3},
		{testCase{name: "large matmul", build: func(r *random) tensor { return r.f32(128, 128).MatMul(r.f32(128, 128)) }}, 3, 2},
	} {
		g := testenv.Must(c.graph())(t)
		onCard, onCPU := len(g.plans(card)), len(g.plans(host))
		if onCard != c.onCard || onCPU != c.onCPU {
			t.Errorf("%s runs %d and %d times", c.name, onCard, onCPU)
		}
	}
}

func TestCasesReachEveryOpFunctionAndType(t *testing.T) {
	seen := map[any]bool{}
	for _, c := range smallCases() {
		for _, in := range compiler.Compile(cpu.New().Target(compiler.Exact), c.build(newRandom(c.name))).Instrs {
			seen[in.Op], seen[in.In[0].Type] = true, true
			for _, op := range in.Epilogue {
				seen[op.Func] = true
			}
		}
	}
	var all []any
	for op := ggml.OpCopy; op <= ggml.OpFilter; op++ {
		all = append(all, op)
	}
	for _, f := range ggml.Funcs() {
		all = append(all, f)
	}
	for _, kind := range ggml.Types() {
		all = append(all, kind)
	}
	for _, item := range all {
		if !seen[item] {
			t.Errorf("no case has %v", item)
		}
	}
}
