// Package conformance is the one suite that every back end passes: each op and stored type against the oracle.
//
// Every buffer of a case's arena starts out as NaNs and has a guard region on each side, so a value that is not
// written, a read past an input and a write past an output all show.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"reflect"
	"regexp"
	"slices"
	"sync"

	"github.com/reel/reel/backends/oracle"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
)

const (
	guardBytes  = 4096
	poisonByte  = 0xff    // a NaN in every floating-point type
	poisonBytes = 4 << 20 // of each end of a large buffer

	// Limits on the relative L2 error. No single value may be off by more than outlierFactor times as much.
	exactLimit    = 1e-5   // F32 sums of up to a few hundred thousand terms
	bf16Limit     = 8e-3   // twice the rounding step of BF16
	int8Limit     = 0x1p-6 // twice the step of 8-bit integers
	fp8Limit      = 0x1p-4 // half the rounding step of E4M3
	outlierFactor = 10
)

// testCase builds a graph from random leaves.
type testCase struct {
	name        string
	build       func(r *random) *ggml.Tensor
	hasOutliers bool
	int8Scores  bool // it runs only where its attention can have int8 scores, and then with those
}

// Result is the outcome of one case at one precision.
type Result struct {
	Name    string
	Skipped bool  // the device has too little memory for it, or too small buffers
	Err     error // nil if it passed or was skipped
}

// Results runs the suite, with the cases of real size if large is set. Those take up to 18 GB, and minutes on
// a CPU.
func Results(ctx context.Context, backend compiler.Backend, large bool) iter.Seq[Result] {
	cases := smallCases()
	if large {
		cases = append(cases, largeCases()...)
	}
	return results(ctx, backend, cases)
}

func results(ctx context.Context, backend compiler.Backend, cases []testCase) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		for _, c := range cases {
			g, err := c.graph()
			if err != nil {
				yield(Result{Name: c.name, Err: err})
				return
			}
			for _, plan := range g.plans(backend) {
				result := Result{Name: fmt.Sprintf("%s (%s)", c.name, inputsOf(plan.Target)), Err: g.run(ctx, backend, plan)}
				if errors.Is(result.Err, errTooLarge) || errors.Is(result.Err, compiler.ErrBufferLimit) {
					result.Skipped, result.Err = true, nil
				}
				if ctx.Err() != nil || !yield(result) {
					return
				}
			}
		}
	}
}

// Test runs the small cases in a Go test: all, or those whose names match the regular expression in REEL_TEST_CASES.
func Test(t interface {
	Context() context.Context
	Errorf(format string, args ...any)
}, backend compiler.Backend,
) {
	wanted := regexp.MustCompile(os.Getenv("REEL_TEST_CASES"))
	cases := slices.DeleteFunc(smallCases(), func(c testCase) bool { return !wanted.MatchString(c.name) })
	for result := range results(t.Context(), backend, cases) {
		if result.Err != nil || result.Skipped {
			t.Errorf("%s: skipped %v, error %v", result.Name, result.Skipped, result.Err)
		}
	}
}

var errTooLarge = errors.New("too large for the device")

// graph is a case's outputs, and the values of its inputs.
type graph struct {
	inputs      map[*ggml.Tensor][]byte
	outputs     []*ggml.Tensor
	hasOutliers bool
	int8Scores  bool
	expected    func() [][]float64 // the oracle's values of the outputs, computed once
}

func (c testCase) graph() (graph, error) {
	r := newRandom(c.name)
	g := graph{hasOutliers: c.hasOutliers, int8Scores: c.int8Scores, inputs: r.inputs}
	err := ggml.Build(func() { g.outputs = samples(c.build(r)) })
	g.expected = sync.OnceValue(g.askOracle)
	return g, err
}

// plans has one for each precision that changes the kernels or their types.
func (g graph) plans(backend compiler.Backend) (plans []*compiler.Plan) {
	var seen []*compiler.Plan
	for _, precision := range []compiler.Precision{compiler.Exact, compiler.Fast, compiler.Mixed, compiler.Int8, compiler.FP8} {
		if precision == compiler.FP8 && g.hasOutliers {
			continue
		}
		target := backend.Target(precision)
		if g.int8Scores {
			target.Int8Tokens = 1
		}
		unsplit := target
		unsplit.MaxBuffer, unsplit.MaxWork = 0, 0
		this := compiler.Compile(unsplit, g.outputs...)
		repeated := slices.ContainsFunc(seen, func(other *compiler.Plan) bool { return alike(other, this) })
		if !repeated && g.int8Scores == hasInt8Scores(this) {
			target.Guard = guardBytes
			plans = append(plans, compiler.Compile(target, g.outputs...))
			seen = append(seen, this)
		}
	}
	return plans
}

// alike reports whether two plans run the same kernels on the same types.
func alike(a, b *compiler.Plan) bool {
	hasMatMuls := slices.ContainsFunc(a.Instrs, func(in *compiler.Instr) bool { return in.Depth() > 0 })
	return (a.RoundsInputs == b.RoundsInputs || !hasMatMuls) && reflect.DeepEqual(a.Instrs, b.Instrs)
}

// multipliesIn reports whether one of the plan's matmuls runs on codes of the type.
func multipliesIn(plan *compiler.Plan, codes ggml.Type) bool {
	return slices.ContainsFunc(plan.Instrs, func(in *compiler.Instr) bool {
		return in.Quantization != nil && in.Quantization.Type == codes
	})
}

func inputsOf(target compiler.Target) string {
	switch {
	case target.Quantizes(ggml.F8E4M3):
		return ggml.F8E4M3.String()
	case target.Quantizes(ggml.I8):
		return "integers"
	case target.RoundsInputs:
		return "rounded"
	}
	return target.MatrixType.String()
}

func (g graph) run(ctx context.Context, backend compiler.Backend, plan *compiler.Plan) (err error) {
	free, err := backend.FreeMemory()
	if err != nil {
		return err
	}
	if backend.Memory(plan) > free/10*8 {
		return errTooLarge
	}
	if err := backend.Prepare(plan); err != nil {
		return err
	}
	program, err := compiler.Load(ctx, backend, plan)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, program.Close()) }()

	if err := poison(program, plan); err != nil {
		return err
	}
	for input, data := range g.inputs {
		if err := program.Set(input, data); err != nil {
			return err
		}
	}
	check := func(i int, got []byte) error { return g.compare(i, got, limitFor(plan)) }
	if err := program.Run(ctx, check, nil); err != nil {
		return err
	}
	return checkGuards(program, plan)
}

// samples is t itself or, if t is large, ranges of it: both ends, the middle, and where 32-bit offsets wrap.
func samples(t *ggml.Tensor) (parts []*ggml.Tensor) {
	const length = 600
	n := t.Len()
	if n < 1<<20 {
		return []*ggml.Tensor{t}
	}
	for _, at := range []int{0, n / 2, 1<<30 - length/2, 1<<31 - length/2, 1<<32 - length/2, n - length} {
		if at+length <= n {
			parts = append(parts, t.Reshape(n).Slice(0, at, at+length))
		}
	}
	return parts
}

// whole makes a buffer of all of the arena, guard regions included.
func whole(plan *compiler.Plan) *compiler.Buffer { return &compiler.Buffer{Size: plan.Arena} }

func poison(program *compiler.Program, plan *compiler.Plan) error {
	var nans []byte
	for _, b := range plan.Buffers {
		start, end := b.Offset-guardBytes, b.Offset+b.Size+guardBytes
		n := min(end-start, poisonBytes)
		if len(nans) < n {
			nans = bytes.Repeat([]byte{poisonByte}, n)
		}
		for _, at := range slices.Compact([]int{start, end - n}) {
			if err := program.Write(whole(plan), at, nans[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkGuards(program *compiler.Program, plan *compiler.Plan) error {
	guard := make([]byte, guardBytes)
	for _, b := range plan.Buffers {
		for _, at := range []int{b.Offset - guardBytes, b.Offset + b.Size} {
			err := program.Read(whole(plan), at, guardBytes, func(at int, part []byte) { copy(guard[at:], part) })
			if err != nil {
				return err
			}
			if bytes.Count(guard, []byte{poisonByte}) != guardBytes {
				return fmt.Errorf("a kernel wrote outside a buffer of %d bytes", b.Size)
			}
		}
	}
	return nil
}

// limitFor is wider only if the plan rounds something that the oracle does not.
func limitFor(plan *compiler.Plan) float64 {
	if multipliesIn(plan, ggml.F8E4M3) {
		return fp8Limit
	}
	if multipliesIn(plan, ggml.I8) {
		return int8Limit
	}
	if hasInt8Scores(plan) {
		return int8ScoresLimit
	}
	for _, in := range plan.Instrs {
		switch in.Op {
		case ggml.OpOutput, ggml.OpCopy:
		case ggml.OpMatMul, ggml.OpAttention, ggml.OpNeighborhood, ggml.OpConv:
			if in.In[0].Type != ggml.F32 || plan.RoundsInputs {
				return bf16Limit
			}
			fallthrough
		default:
			if in.Out.Type != ggml.F32 {
				return bf16Limit
			}
		}
	}
	return exactLimit
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// askOracle leaves out the outputs that only move data, whose bits are compared.
func (g graph) askOracle() [][]float64 {
	want, all := oracle.New(g.inputs), make([][]float64, len(g.outputs))
	for n, t := range g.outputs {
		if want.Bits(t, 0) != nil {
			continue
		}
		all[n] = make([]float64, t.Len())
		for i := range all[n] {
			all[n][i] = float64(float32(want.At(t, i)))
		}
	}
	return all
}

func (g graph) compare(output int, data []byte, limit float64) error {
	t, expected := g.outputs[output], g.expected()[output]
	if expected == nil {
		want := oracle.New(g.inputs)
		for i := range t.Len() {
			got := data[t.Type.Bytes(i):t.Type.Bytes(i+1)]
			if !bytes.Equal(got, want.Bits(t, i)) {
				return fmt.Errorf("value %d has the bits %x, not %x", i, got, want.Bits(t, i))
			}
		}
		return nil
	}
	if t.Op == ggml.OpCast && len(t.Src[0].Src) == 0 {
		limit = 0 // converting stored values has one right answer
	}
	got := make([]float32, t.Len())
	blocks.Dequantize(t.Type, got, data)
	var signal, noise float64
	for i, w := range expected {
		if finite(w) {
			signal += w * w
			noise += (float64(got[i]) - w) * (float64(got[i]) - w)
		}
	}
	rms := math.Sqrt(signal / float64(len(got)))
	for i, w := range expected {
		v := float64(got[i])
		near := finite(w) && math.Abs(v-w) <= outlierFactor*limit*(rms+math.Abs(w))
		if !near && v != w && (!math.IsNaN(v) || !math.IsNaN(w)) {
			return fmt.Errorf("value %d of %v is %g, not %g", i, t.Shape, v, w)
		}
	}
	if noise > limit*limit*signal {
		return fmt.Errorf("the relative error is %.2g, over the limit of %.2g", math.Sqrt(noise/signal), limit)
	}
	return nil
}
