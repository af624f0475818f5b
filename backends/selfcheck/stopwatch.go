package selfcheck

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

const (
	smallestSide, largestSide = 256, 4096
	timingBytes               = 384 << 20              // what the largest side takes in F32
	longEnough                = 4 * time.Millisecond   // for one op to fill a device
	chainTime                 = 20 * time.Millisecond  // for a run to outweigh its submission
	warmEnough                = 100 * time.Millisecond // of runs, of which the fastest counts
)

// guard runs the work that loads and times a plan.
type guard func(backend compiler.Backend, plan *compiler.Plan, work func() error) error

// stopwatch times ops.
type stopwatch struct {
	guard  guard
	values map[ggml.Type][]byte
	err    error // the first, after which all rates are 0
	uneven bool  // some op's runs were
}

func newStopwatch(g guard) *stopwatch { return &stopwatch{guard: g, values: map[ggml.Type][]byte{}} }

// expiry is when a timing should be taken again, or the zero value for never. Some hosts always give doubtful ones, so a
// timing that replaces an expired one stays.
func expiry(doubtful bool, earlier Timing) time.Time {
	if doubtful && earlier.Expires.IsZero() {
		return time.Now().Add(10 * time.Minute)
	}
	return time.Time{}
}

// uneven reports whether most of the later runs, which follow the rise of the clock, take half as long again as the fastest.
func uneven(runs []time.Duration) bool {
	later := slices.Sorted(slices.Values(runs[len(runs)/2:]))
	return len(later) > 1 && later[len(later)/2] > slices.Min(runs)*3/2
}

// random gives a leaf's values. Making them takes longer than a fast device's runs, so they are kept.
func (s *stopwatch) random(leaf *ggml.Tensor) []byte {
	size := leaf.Type.Bytes(leaf.Len())
	if len(s.values[leaf.Type]) < size {
		s.values[leaf.Type] = benchmark.Random(leaf.Type, leaf.Len(), 1)
	}
	return s.values[leaf.Type][:size]
}

// chain applies an op to a square matrix, and then to its own result, some times in all.
type chain func(x *ggml.Tensor, times int) *ggml.Tensor

// weight keeps the size of the values that it multiplies.
func weight(t ggml.Type, shape ...int) *ggml.Tensor {
	values := ggml.Input("", t, shape...).Len()
	scale := 1 / math.Sqrt(float64(values/shape[0]))
	return ggml.Weight("", t, benchmark.Random(t, values, float32(scale)), shape...)
}

func matMuls(x *ggml.Tensor, times int) *ggml.Tensor {
	w := weight(ggml.Q4_K, x.Shape...)
	for range times {
		x = x.MatMul(w).Autocast()
	}
	return x
}

func convs(x *ggml.Tensor, times int) *ggml.Tensor {
	w := weight(ggml.BF16, 128, 1, 3, 3, 128)
	x = x.Reshape(1, x.Dim(0)/16, x.Dim(0)/8, 128)
	for range times {
		x = x.Conv(w, ggml.Window{Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}}).Autocast()
	}
	return x
}

func attentions(x *ggml.Tensor, times int) *ggml.Tensor {
	keys := x.Reshape(x.Dim(0), -1, 128)
	x = keys
	for range times {
		x = ggml.Attention(x, keys, keys, ggml.AttentionOptions{}).Autocast()
	}
	return x
}

// workload is an op at a precision on a back end.
type workload struct {
	backend   compiler.Backend
	precision compiler.Precision
	op        chain
}

// plan has one batch, and converts its weight in the setup.
func (w workload) plan(side, times int) (plan *compiler.Plan, input *ggml.Tensor) {
	target := w.backend.Target(w.precision)
	target.MaxWork = math.MaxFloat32
	target.HoistBytes = timingBytes
	target.SideStream = false
	input = ggml.Input("x", target.MatrixType, side, side)
	return compiler.Compile(target, w.op(input, times).Reshape(-1).Slice(0, 0, 1).Copy()), input
}

func (s *stopwatch) speed(ctx context.Context, backend compiler.Backend) (speed Speed) {
	matMul, attention := workload{backend, compiler.Fast, matMuls}, workload{backend, compiler.Fast, attentions}
	var side int
	speed.MatMul, side = s.bestRate(ctx, matMul)
	// An idle GPU runs at a fifth of its clock, and NVIDIA's Vulkan driver raises that only after 0.3 s of work. The rates
	// can be compared if the matmul's is the same before and after the others.
	for range 3 {
		speed.Attention, _ = s.bestRate(ctx, attention)
		if backend.Target(compiler.Int8).Quantizes(ggml.I8) {
			speed.Int8 = s.rate(ctx, workload{backend, compiler.Int8, matMuls}, side, warmEnough)
		}
		before := speed.MatMul
		if speed.MatMul = max(before, s.rate(ctx, matMul, side, warmEnough)); speed.MatMul <= clearly*before {
			break
		}
	}
	speed.F32 = speed.MatMul
	if backend.Target(compiler.Fast).MatrixType != ggml.F32 {
		speed.F32, _ = s.bestRate(ctx, workload{backend, compiler.Exact, matMuls})
	}
	return speed
}

// bestRate goes on to larger sizes while the rate itself shows that the op is too short, whatever its single runs took.
func (s *stopwatch) bestRate(ctx context.Context, w workload) (rate float64, side int) {
	for side = s.side(ctx, w); ; side *= 2 {
		rate = s.rate(ctx, w, side, warmEnough)
		plan, _ := w.plan(side, 1)
		if side == largestSide || plan.FLOPs() >= rate*longEnough.Seconds()/2 {
			return rate, side
		}
	}
}

// side doubles an op's sizes until it takes long enough. So no run comes near a watchdog, however slow the device is.
func (s *stopwatch) side(ctx context.Context, w workload) int {
	side := smallestSide
	for side < largestSide && s.once(ctx, w, side) < longEnough {
		side *= 2
	}
	return side
}

// rate is an op's operations a second, in the fastest of the runs that fill a duration. That leaves out what other
// programs take of the device.
func (s *stopwatch) rate(ctx context.Context, w workload, side int, duration time.Duration) float64 {
	const mostTimes = 128
	took, flops, times := s.once(ctx, w, side), 0.0, 1
	for flops == 0 || (took < chainTime*2/3 && times < mostTimes) {
		times = min(1+times*int(chainTime)/int(max(took, 1)), mostTimes)
		if took, flops = s.fastest(ctx, w, side, times, duration); took <= 0 {
			return 0
		}
	}
	return flops / took.Seconds()
}

// enough reports whether the runs after the first, which has the setup, fill a duration.
func enough(runs []time.Duration, duration time.Duration) bool {
	var total time.Duration
	for _, run := range runs[min(len(runs), 1):] {
		total += run
	}
	return len(runs) >= 2 && (total >= duration || len(runs) >= 100)
}

// once is the time of a single op. A driver may delay the first runs of a plan by milliseconds, so more runs must
// confirm a long time. A small op would otherwise pass for large enough, and its rate say nothing of the device.
func (s *stopwatch) once(ctx context.Context, w workload, side int) time.Duration {
	took, _ := s.fastest(ctx, w, side, 1, 0)
	if took >= longEnough/2 {
		took, _ = s.fastest(ctx, w, side, 1, warmEnough)
	}
	return took
}

func (s *stopwatch) fastest(ctx context.Context, w workload, side, times int, duration time.Duration) (took time.Duration, flops float64) {
	if s.err != nil {
		return 0, 0
	}
	plan, input := w.plan(side, times)
	values := s.random(input)
	var runs []time.Duration
	s.err = s.guard(w.backend, plan, func() (err error) {
		program, err := compiler.Load(ctx, w.backend, plan)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, program.Close()) }()
		err = program.Set(input, values)
		for err == nil && !enough(runs, duration) {
			var run time.Duration
			since := startClock()
			afterBatch := func(float64) { run = since() } // which leaves out reading the result
			err = program.Run(ctx, func(int, []byte) error { return nil }, afterBatch)
			runs = append(runs, run)
		}
		return err
	})
	if s.err != nil {
		return 0, 0
	}
	s.uneven = s.uneven || uneven(runs)
	return slices.Min(runs), plan.FLOPs()
}
