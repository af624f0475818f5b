package selfcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Speed is in operations a second. The zero value is a speed that has not been measured.
type Speed struct {
	F32       float64 `json:"f32"` // of a matmul
	MatMul    float64 `json:"matmul"`
	Attention float64 `json:"attention"`
	Int8      float64 `json:"int8,omitempty"` // of a matmul with the pass that quantizes its input; 0 if there is none
}

// Measured is false for the zero value.
func (s Speed) Measured() bool { return min(s.F32, s.MatMul, s.Attention) > 0 }

// Overall is the speed on a typical job: three fifths matmuls that can run in int8, a fifth that cannot, and a fifth
// attention.
func (s Speed) Overall() float64 {
	if !s.Measured() {
		return 0
	}
	return 5 / (3/max(s.MatMul, s.Int8) + 1/s.MatMul + 1/s.Attention)
}

// Beats reports whether both are measured, and s is faster by more than timings vary.
func (s Speed) Beats(other Speed) bool { return other.Measured() && s.Overall() > 1.25*other.Overall() }

// time measures the open set. A kernel that fails is blamed, which leaves the timing to be done again without it.
func (c *checker) time(ctx context.Context) error {
	backend, _ := c.working()
	traits := backend.Traits()
	traits.MaxBuffer = min(cmp.Or(traits.MaxBuffer, math.MaxInt), cmp.Or(c.Limits.MaxBuffer, 1<<30))
	backend = backend.With(traits)
	room, err := backend.FreeMemory()
	if err != nil {
		return err
	}
	if c.Limits.MaxMemory > 0 {
		room = min(room, c.Limits.MaxMemory-traits.Overhead)
	}
	if room < timingBytes || traits.MaxBuffer < timingBytes/4 {
		c.record.cramped = true
		return nil
	}

	var running *compiler.Plan
	speed, err := measure(ctx, backend, func(plan *compiler.Plan, work func() error) error {
		running = plan
		return c.attempt(ctx, kernelsOf(backend, plan)[:1], buildPatience, work)
	})
	switch {
	case errors.Is(err, compiler.ErrOutOfMemory) || (err == nil && !speed.Measured()):
		c.record.cramped = true
	case err != nil:
		return c.failed(ctx, kernelsOf(backend, running)[0], "fails when it is timed", err)
	case c.record.Speeds == nil:
		c.record.Speeds = map[string]Speed{c.Sets()[c.set].Name: speed}
	default:
		c.record.Speeds[c.Sets()[c.set].Name] = speed
	}
	return nil
}

// CPU is the CPU back end, which needs no check, but may be faster than a small GPU.
type CPU struct {
	Name    string // with its kernels and its number of threads
	Backend compiler.Backend
}

func (c CPU) key() string { return fmt.Sprint("cpu ", c.Name, " ", engineVersion()) }

// Known is the speed that an earlier run has measured.
func (c CPU) Known() Speed { return records.Load(c.key()).Speeds["cpu"] }

// Speed measures it, unless it is known. It is the zero value if that fails.
func (c CPU) Speed(ctx context.Context, again bool) Speed {
	if known := c.Known(); known.Measured() && !again {
		return known
	}
	unlock, _ := lock(ctx)
	defer unlock()
	speed, err := measure(ctx, c.Backend, func(_ *compiler.Plan, work func() error) error { return work() })
	if err != nil {
		return Speed{}
	}
	_ = records.Store(c.key(), record{Speeds: map[string]Speed{"cpu": speed}}) // or the next run measures it too
	return speed
}

const (
	smallestSide, largestSide = 256, 4096
	timingBytes               = 384 << 20             // what the largest side takes in F32
	longEnough                = 4 * time.Millisecond  // for a run to outweigh its submission
	warmEnough                = 60 * time.Millisecond // of runs, for a GPU's clock to rise
)

// stopwatch times ops on a back end.
type stopwatch struct {
	backend compiler.Backend
	guard   func(plan *compiler.Plan, work func() error) error // runs the work
	inputs  map[ggml.Type][]byte
	err     error // the first, after which all rates are 0
}

// chain applies an op, whose sizes are all n, to its own result some times.
type chain func(x *ggml.Tensor, n, times int) *ggml.Tensor

func matMuls(x *ggml.Tensor, n, times int) *ggml.Tensor {
	scale := float32(1 / math.Sqrt(float64(n)))
	weight := ggml.Weight("", ggml.Q4_K, benchmark.Random(ggml.Q4_K, n*n, scale), n, n)
	for range times {
		x = x.MatMul(weight).Autocast()
	}
	return x
}

func attentions(x *ggml.Tensor, n, times int) *ggml.Tensor {
	keys := x.Reshape(n, n/128, 128)
	x = keys
	for range times {
		x = ggml.Attention(x, keys, keys, ggml.AttentionOptions{}).Autocast()
	}
	return x
}

func measure(ctx context.Context, backend compiler.Backend, guard func(*compiler.Plan, func() error) error) (speed Speed, err error) {
	s := &stopwatch{backend: backend, guard: guard, inputs: map[ggml.Type][]byte{}}
	exact, fast := backend.Target(compiler.Exact), backend.Target(compiler.Fast)
	side := s.side(ctx, fast, matMuls)
	speed.MatMul = s.rate(ctx, fast, matMuls, side)
	speed.Attention = s.rate(ctx, fast, attentions, s.side(ctx, fast, attentions))
	if target := backend.Target(compiler.Int8); target.Quantizes(ggml.I8) {
		speed.Int8 = s.rate(ctx, target, matMuls, side)
		speed.MatMul = max(speed.MatMul, s.rate(ctx, fast, matMuls, side)) // now at the clock that int8 had
	}
	speed.F32 = speed.MatMul
	if fast.MatrixType != exact.MatrixType {
		speed.F32 = s.rate(ctx, exact, matMuls, s.side(ctx, exact, matMuls))
	}
	return speed, s.err
}

// side doubles an op's sizes until it takes long enough. So no run comes near a watchdog, however slow the device is.
func (s *stopwatch) side(ctx context.Context, target compiler.Target, op chain) int {
	n := smallestSide
	for n < largestSide {
		if took, _ := s.fastest(ctx, target, op, n, 1, 0); took >= longEnough {
			break
		}
		n *= 2
	}
	return n
}

// rate is an op's operations a second.
func (s *stopwatch) rate(ctx context.Context, target compiler.Target, op chain, n int) float64 {
	once, _ := s.fastest(ctx, target, op, n, 1, 0)
	times := min(1+int(longEnough/max(once, 1)), 32)
	took, flops := s.fastest(ctx, target, op, n, times, warmEnough)
	if took <= 0 {
		return 0
	}
	return flops / took.Seconds()
}

// fastest is the least time of the runs that fill a duration, which leaves out what other programs take.
func (s *stopwatch) fastest(
	ctx context.Context, target compiler.Target, op chain, n, times int, duration time.Duration,
) (took time.Duration, flops float64) {
	if s.err != nil {
		return 0, 0
	}
	target.MaxWork = math.MaxFloat32
	target.HoistBytes = timingBytes
	target.SideStream = false
	x := ggml.Input("x", target.MatrixType, n, n)
	plan := compiler.Compile(target, op(x, n, times).Reshape(-1).Slice(0, 0, 1).Copy())

	values := s.random(x)
	var runs []time.Duration
	s.err = s.guard(plan, func() (err error) {
		program, err := compiler.Load(ctx, s.backend, plan)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, program.Close()) }()
		var total time.Duration
		program.Timed = func(_ []*compiler.Instr, took time.Duration) {
			runs[len(runs)-1] += took
			total += took
		}
		err = program.Set(x, values)
		for err == nil && (len(runs) < 2 || (total < duration && len(runs) < 100)) { // the first run has the setup
			runs = append(runs, 0)
			err = program.Run(ctx, func(int, []byte) error { return nil }, nil)
		}
		return err
	})
	if s.err != nil {
		return 0, 0
	}
	return slices.Min(runs), plan.FLOPs()
}

// random gives values for an input. Making them takes longer than a fast device's runs, so they are kept.
func (s *stopwatch) random(x *ggml.Tensor) []byte {
	size := x.Type.Bytes(x.Len())
	if len(s.inputs[x.Type]) < size {
		s.inputs[x.Type] = benchmark.Random(x.Type, x.Len(), 1)
	}
	return s.inputs[x.Type][:size]
}
