package conformance

import (
	"context"
	"strings"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

// faulty is the CPU back end with one instruction tampered with.
type faulty struct {
	ggml.Backend
	tamper func(*ggml.Instr)
}

func (f faulty) Load(ctx context.Context, plan *ggml.Plan) (ggml.Executable, error) {
	f.tamper(plan.Instrs[0])
	return f.Backend.Load(ctx, plan)
}

func TestFaultsAreCaught(t *testing.T) {
	scale := testenv.Must(testCase{"scale", func(r *random) tensor { return r.f32(7).Broadcast(300, 7).Scale(3) }}.graph())(t)
	for want, tamper := range map[string]func(*ggml.Instr){
		"relative error":         func(in *ggml.Instr) { in.Steps[0].Value = 3.0001 },
		"2093 of [300 7] is NaN": func(in *ggml.Instr) { in.Out.Shape = []int{299, 7} },
		"is NaN": func(in *ggml.Instr) { // reads just before its input
			block := *in.In[0].Block
			block.Offset -= 4
			in.In[0].Block = &block
		},
		"wrote outside": func(in *ggml.Instr) { // one more row
			in.Out.Shape = []int{301, 7}
			in.Out.Block = &ggml.Block{Offset: in.Out.Block.Offset, Size: 301 * 28}
		},
	} {
		backend := faulty{cpu.New(), tamper}
		if err := scale.run(t.Context(), backend, scale.plans(backend)[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// aimed is a back end with other targets.
type aimed struct {
	ggml.Backend
	targets [4]ggml.Target
}

func (a aimed) Target(precision ggml.Precision) ggml.Target { return a.targets[precision] }

func TestACaseRunsAtEachPrecisionThatChangesIt(t *testing.T) {
	exact := ggml.Target{Matrix: ggml.F32, Fuses: true}
	fast := ggml.Target{Matrix: ggml.BF16, Fuses: true, MaxWork: 256}
	card := aimed{targets: [4]ggml.Target{ggml.Exact: exact, ggml.Fast: fast, ggml.Mixed: fast, ggml.FP8: {Matrix: ggml.BF16, Fuses: true, FP8: true}}}
	rounding := ggml.Target{Matrix: ggml.F32, Fuses: true, Rounds: true}
	integers := rounding
	integers.Integers, integers.DecodesWeights = true, true
	processor := aimed{targets: [4]ggml.Target{ggml.Exact: exact, ggml.Fast: rounding, ggml.Mixed: integers, ggml.FP8: rounding}}
	for _, c := range []struct {
		testCase
		onCard, onProcessor int
	}{
		{testCase{"exp", func(r *random) tensor { return r.f32(7).Exp() }}, 1, 1},
		{testCase{"narrow", func(r *random) tensor { return r.f32(8).Exp().Narrow().Mean() }}, 2, 1},
		{testCase{"small product", func(r *random) tensor { return r.f32(8, 8).MatMul(r.f32(8, 8)) }}, 2, 2},
		{testCase{"attention", func(r *random) tensor { q := r.f32(8, 1, 8); return ggml.Attention(q, q, q, false) }}, 2, 2},
		{testCase{"quantized", func(r *random) tensor { return r.f32(8, 32).MatMul(r.weight(ggml.Q8_0, 8, 32)) }}, 2, 3},
		{testCase{"large product", func(r *random) tensor { return r.f32(128, 128).MatMul(r.f32(128, 128)) }}, 3, 2},
	} {
		g := testenv.Must(c.graph())(t)
		if onCard, onProcessor := len(g.plans(card)), len(g.plans(processor)); onCard != c.onCard || onProcessor != c.onProcessor {
			t.Errorf("%s runs %d and %d times", c.name, onCard, onProcessor)
		}
	}
}

func TestCasesReachEveryOpFunctionAndType(t *testing.T) {
	seen := map[any]bool{}
	for _, c := range smallCases() {
		for _, in := range ggml.Compile(cpu.New().Target(ggml.Exact), c.build(newRandom(c.name))).Instrs {
			seen[in.Op], seen[in.In[0].Type] = true, true
			for _, step := range in.Steps {
				seen[step.Func] = true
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
