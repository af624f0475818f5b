package selfcheck

import (
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

func TestTimingFindsTheRates(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.sets[0].Int8 = tiles("int8")
		c.rates = map[string]float64{"new": 400e9, "int8": 900e9, "f32": 1e9}
		verdict, err := c.check(t.Context(), Options{Set: AnySet})
		got := verdict.Speed
		for _, ratio := range []float64{got.MatMul / 400e9, got.Attention / 400e9, got.Int8 / 900e9, got.F32 / 1e9} {
			if err != nil || math.Abs(ratio-1) > 0.01 {
				t.Fatalf("%+v, %v", got, err)
			}
		}
	})
}

func TestTimingsOnABusyDeviceAreTakenAgain(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		timed := func() bool {
			c.endProcess()
			c.want(t, "new")
			return c.opens > 0
		}
		c.shared = true
		if !timed() || timed() {
			t.Error("a job that follows at once should use the first one's timings")
		}
		time.Sleep(time.Hour)
		if !timed() {
			t.Error("uneven timings were kept")
		}
		time.Sleep(time.Hour)
		if timed() {
			t.Error("the timings were taken a third time")
		}
	})
}

func TestATimingThatDropsAKernelIsConfirmed(t *testing.T) {
	for kernel, used := range map[string]func(gpu.Traits) bool{
		"int8":           func(traits gpu.Traits) bool { return traits.PrefersInt8 },
		"new_matmul_128": func(traits gpu.Traits) bool { return traits.Has("new_matmul_128") },
	} {
		for _, recovers := range []bool{true, false} {
			onCard(t, func(t *testing.T, c *card) {
				later := func() bool {
					c.endProcess()
					time.Sleep(time.Hour)
					return used(c.want(t, "new"))
				}
				c.units = 2
				c.sets[0].Int8, c.sets[0].PrefersInt8 = tiles("int8"), true
				c.rates = map[string]float64{"new": 15e9, "int8": 18e9, "old": 5e9, "f32": 5e9}
				usual := maps.Clone(c.rates)
				c.rates[kernel] = 7e9
				if later() {
					t.Errorf("%s is slow, and was kept", kernel)
				}
				if recovers {
					c.rates = usual
				}
				if later() != recovers {
					t.Errorf("%s, recovers %v: the second timing was not followed", kernel, recovers)
				}
				if later() != recovers || c.opens > 0 {
					t.Errorf("%s, recovers %v: the second timing was not kept", kernel, recovers)
				}
			})
		}
	}
}

func TestLateFirstRunsChangeNoRate(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.waking = 3
		c.overhead = 200 * time.Microsecond
		c.rates["new"] = 400e9
		c.want(t, "new")
		time.Sleep(time.Hour)
		if known, _ := c.device().Known(); known.Speed.MatMul < 0.9*400e9 || known.Speed.Attention < 0.9*400e9 {
			t.Errorf("got %+v", known.Speed)
		}
	})
}

func TestAClockThatRisesLateChangesNoRate(t *testing.T) {
	for cold := 300 * time.Millisecond; cold <= 750*time.Millisecond; cold += 150 * time.Millisecond {
		onCard(t, func(t *testing.T, c *card) {
			c.cold = cold
			c.sets[0].Int8 = tiles("int8")
			c.rates = map[string]float64{"new": 400e9, "int8": 600e9, "f32": 50e9}
			s := newStopwatch(func(_ compiler.Backend, _ *compiler.Plan, work func() error) error { return work() })
			got := s.speed(t.Context(), gpu.New(&mockDriver{c, c.sets[0]}, gpu.Limits{}))
			if math.Abs(got.Int8/got.MatMul-1.5) > 0.02 || math.Abs(got.Attention/got.MatMul-1) > 0.02 {
				t.Errorf("after %v: %+v, %v", cold, got, s.err)
			}
		})
	}
}

func TestSlowSubmissionsChangeNoRate(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.overhead = 2 * time.Millisecond
		c.rates["new"] = 280e12
		s := newStopwatch(func(_ compiler.Backend, _ *compiler.Plan, work func() error) error { return work() })
		backend := gpu.New(&mockDriver{c, c.sets[0]}, gpu.Limits{})
		if rate, _ := s.bestRate(t.Context(), workload{backend, compiler.Fast, matMuls}); rate < 0.85*280e12 {
			t.Errorf("got %g, %v", rate, s.err)
		}
	})
}

func TestAStallWhileSizingChangesNoRate(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.stalls = 4 // both timings of a single op, for the size and again for the length of the chain
		c.overhead = 200 * time.Microsecond
		c.rates["new"] = 2e12
		s := newStopwatch(func(_ compiler.Backend, _ *compiler.Plan, work func() error) error { return work() })
		backend := gpu.New(&mockDriver{c, c.sets[0]}, gpu.Limits{})
		if rate, side := s.bestRate(t.Context(), workload{backend, compiler.Fast, matMuls}); rate < 0.9*2e12 || side < 1024 {
			t.Errorf("got %g at a side of %d, %v", rate, side, s.err)
		}
	})
}

func TestTheCPUIsTimedOnce(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	first := CPU{Backend: cpu.New()}.Speed(t.Context(), false)
	if second := (CPU{}).Speed(t.Context(), false); !first.Measured() || second != first {
		t.Errorf("%+v, and then %+v", first, second)
	}
}

func TestEmulatedMatricesLoseToALaterSet(t *testing.T) {
	for want, rates := range map[string]map[string]float64{
		"old": {"new": 3e9, "old": 9e9, "f32": 5e9},
		"f32": {"new": 3e9, "old": 3e9, "f32": 5e9},
		"new": {"new": 8e9, "old": 9e9, "f32": 5e9}, // too close to tell
	} {
		onCard(t, func(t *testing.T, c *card) {
			c.rates = rates
			c.want(t, want)
		})
	}
}

func TestATileThatSpillsGivesWayToASmallerOne(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.sets = c.sets[2:]
		c.units = 2
		c.rates["matmul_128"] = 2e9
		c.rates["conv_128"] = 4.5e9 // too close to tell
		kernels := c.want(t, "f32").Kernels()
		known, _ := c.device().Known()
		if slices.Contains(kernels, shaders.MatMul[1]) || !slices.Contains(kernels, shaders.Conv[1]) || known.Speed.MatMul < 4.9e9 {
			t.Errorf("got %+v", known)
		}
	})
}

func TestAFasterSetMustAlsoBeRight(t *testing.T) {
	onCard(t, func(t *testing.T, c *card) {
		c.rates["new"] = 6e9
		c.defects["old_conv_64"] = wrong
		c.defects["old_conv_128"] = wrong
		c.want(t, "new", "old_conv_128", "old_conv_64")
	})
}

func TestNothingIsTimedWithoutRoom(t *testing.T) {
	for _, limits := range []gpu.Limits{{MaxMemory: 512 << 20}, {MaxBuffer: 1 << 20}} {
		onCard(t, func(t *testing.T, c *card) {
			verdict, err := c.check(t.Context(), Options{Set: AnySet, Limits: limits})
			if err != nil || verdict.Set != 0 || verdict.Speed.Measured() {
				t.Errorf("%+v gave %+v, %v", limits, verdict, err)
			}
			if verdict, _ := c.check(t.Context(), Options{Set: AnySet}); !verdict.Speed.Measured() {
				t.Error("a later run with room was not timed")
			}
		})
	}
}

func TestInt8FollowsTheTimingOnlyBeyondAMargin(t *testing.T) {
	for _, c := range []struct {
		gain        float64
		guess, want bool
	}{
		{0.8, true, false}, {1, true, false}, {1.1, true, true}, {1.1, false, false}, {1.3, false, false}, {1.5, false, true},
		{0, true, true}, {0, false, false},
	} {
		verdict := Verdict{Speed: Speed{F32: 1, MatMul: 4, Attention: 4, Int8: 4 * c.gain}}
		if got := verdict.Apply(gpu.Traits{KernelSet: gpu.KernelSet{PrefersInt8: c.guess}}).PrefersInt8; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestUnevenTimingsOverruleNoGuess(t *testing.T) {
	timing := Timing{Speed: Speed{F32: 1, MatMul: 4, Attention: 4, Int8: 2}, Slow: []string{"new_matmul_128"}, Uneven: true}
	traits := gpu.Traits{KernelSet: mockSet("new")}
	traits.PrefersInt8 = true
	got := Verdict{Speed: timing.Speed, Timings: map[string]Timing{"new": timing}}.Apply(traits)
	if !got.PrefersInt8 || !got.Has("new_matmul_128") {
		t.Errorf("got %+v", got.KernelSet)
	}
}

// The rates are estimates from the vendors' peaks. What matters is that each driver's guess is far off.
func TestSubmissionsTakeAFewTenthsOfASecond(t *testing.T) {
	for name, c := range map[string]struct {
		kind        gpu.Kind
		units       int
		f32, matrix float64
	}{
		"a small Radeon, which Vulkan counts as 32 units": {gpu.Discrete, 32, 0.5e12, 0.8e12},
		"an Arc A380, whose matrices are slow":            {gpu.Discrete, 32, 1.5e12, 1e12},
		"an Arc A770, which OpenCL counts as 512 units":   {gpu.Discrete, 512, 4e12, 4e12},
		"Strix Halo, which counts as a small iGPU":        {gpu.Integrated, 8, 8e12, 25e12},
		"a phone":     {gpu.Integrated, 8, 0.03e12, 0.04e12},
		"an RTX 4090": {gpu.Discrete, 128, 45e12, 150e12},
	} {
		driver := &mockDriver{&card{kind: c.kind, units: c.units}, gpu.KernelSet{Matrix: shaders.TensorCores}}
		verdict := Verdict{Speed: Speed{F32: c.f32, MatMul: c.matrix, Attention: c.matrix}}
		backend := gpu.New(driver, gpu.Limits{}).With(verdict.Apply(driver.Traits()))
		exact, fast := backend.Target(compiler.Exact).MaxWork, backend.Target(compiler.Fast).MaxWork
		for _, seconds := range []float64{exact / c.f32, fast / c.matrix} {
			if seconds < 0.04 || seconds > 0.36 {
				t.Errorf("%s: a submission takes %.3f s", name, seconds)
			}
		}
		if seconds := fast / c.f32; seconds > 1 {
			t.Errorf("%s: an instruction that falls to the portable kernels takes %.1f s", name, seconds)
		}
	}
}
