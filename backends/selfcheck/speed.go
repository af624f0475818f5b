package selfcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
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

// clearly is the margin by which a device, a set or a tile must be faster than the one that reel expects to be.
const clearly = 1.25

// Beats reports whether both are measured, and s is faster by more than timings vary.
func (s Speed) Beats(other Speed) bool {
	return other.Measured() && s.Overall() > clearly*other.Overall()
}

// accelerated reports whether the timing shows matrix hardware that is real and well used, so that no later set and no
// smaller tile need be timed.
func (s Speed) accelerated() bool { return s.Overall() >= 4*s.F32 }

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

	var running *shaders.Kernel
	s := newStopwatch(func(b compiler.Backend, plan *compiler.Plan, work func() error) error {
		running = kernelsOf(b.(*gpu.Backend), plan)[0]
		return c.attempt(ctx, []*shaders.Kernel{running}, buildPatience, work)
	})
	speed := s.speed(ctx, backend)
	var slow []string
	if !speed.accelerated() {
		slow = slowTiles(ctx, s, backend)
	}
	if len(slow) > 0 {
		rest, _ := without(backend, slow...)
		speed = s.speed(ctx, rest)
	}
	switch {
	case errors.Is(s.err, compiler.ErrOutOfMemory) || (s.err == nil && !speed.Measured()):
		c.record.cramped = true
	case s.err != nil:
		return c.failed(ctx, running, "fails when it is timed", s.err)
	default:
		// Another program that keeps a steady load on the device leaves the runs even, and can make a good kernel look slow.
		doubtful := s.uneven || len(slow) > 0 || (traits.PrefersInt8 && speed.dropsInt8())
		c.record.setTiming(traits.Name, Timing{Speed: speed, Slow: slow, Uneven: s.uneven, Expires: expiry(doubtful, c.record.Timings[traits.Name])})
	}
	return nil
}

// slowTiles names the kernels that a smaller tile clearly beats on large operands, as it does if they spill registers.
func slowTiles(ctx context.Context, s *stopwatch, backend *gpu.Backend) (slow []string) {
	workloads := []workload{{backend, compiler.Exact, matMuls}, {backend, compiler.Exact, convs}}
	if backend.Traits().Matrix != nil {
		workloads = append(workloads, workload{backend, compiler.Fast, matMuls}, workload{backend, compiler.Fast, convs})
	}
	if len(backend.Traits().Int8) > 1 {
		workloads = append(workloads, workload{backend, compiler.Int8, matMuls})
	}
	for _, large := range workloads {
		side := s.side(ctx, large)
		kernel := mainKernel(large, side)
		rest, ok := without(backend, kernel.Name)
		small := workload{rest, large.precision, large.op}
		if !ok || mainKernel(small, side).TileCols >= kernel.TileCols {
			continue
		}
		if s.rate(ctx, small, side, 0) > clearly*s.rate(ctx, large, side, 0) {
			slow = append(slow, kernel.Name)
		}
	}
	return slow
}

func mainKernel(w workload, side int) *shaders.Kernel {
	plan, _ := w.plan(side, 1)
	return kernelsOf(w.backend.(*gpu.Backend), plan)[0]
}

// CPU is the CPU back end, which needs no check, but may be faster than a small GPU.
type CPU struct {
	Name    string // with its kernels and its number of threads
	Backend compiler.Backend
}

func (c CPU) key() string { return fmt.Sprint("cpu ", c.Name, " ", engineVersion()) }

// Known is the speed that an earlier run has measured.
func (c CPU) Known() Speed { return records.Load(c.key()).Timings["cpu"].speed() }

// Speed measures it, unless it is known. It is the zero value if that fails.
func (c CPU) Speed(ctx context.Context, again bool) Speed {
	if known := c.Known(); known.Measured() && !again {
		return known
	}
	unlock, _ := lock(ctx)
	defer unlock()
	s := newStopwatch(func(_ compiler.Backend, _ *compiler.Plan, work func() error) error { return work() })
	speed := s.speed(ctx, c.Backend)
	if s.err != nil {
		return Speed{}
	}
	timing := Timing{Speed: speed, Expires: expiry(s.uneven, records.Load(c.key()).Timings["cpu"])}
	_ = records.Store(c.key(), record{Timings: map[string]Timing{"cpu": timing}}) // or the next run measures it too
	return speed
}
