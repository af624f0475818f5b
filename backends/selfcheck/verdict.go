package selfcheck

import (
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/backends/gpu"
)

// Verdict says how to use a device.
type Verdict struct {
	Set     int // among Device.Sets, or AnySet if that is not known
	Speed   Speed
	Timings map[string]Timing // of each set that has been timed
	Faults  []Fault
}

// Unchecked is the verdict that trusts a set and the driver's guesses.
func Unchecked(set int) Verdict { return Verdict{Set: max(set, 0)} }

// task is something to find out about a set: whether its kernels are right, or how fast they are.
type task struct {
	set    int
	timing bool
}

// decide gives the verdict, or else the next task. The first set that works is taken, unless a later one is clearly
// faster: drivers have offered matrices that they only emulate.
func (r record) decide(sets []gpu.KernelSet, only int) (Verdict, *task, error) {
	open := Verdict{Set: AnySet, Timings: r.Timings, Faults: r.Faults}
	best := open
	for i, whole := range sets {
		set, works := whole.Without(r.faulty()...)
		if !works || (only != AnySet && i != only) {
			continue
		}
		first, speed := best.Set == AnySet, r.Timings[set.Name].speed()
		if first || (speed.Beats(best.Speed) && !r.Timings[sets[best.Set].Name].Uneven) {
			if !slices.Contains(r.Passed, set.Name) {
				return open, &task{set: i}, nil
			}
			best.Set = i
			best.Speed = speed
		}
		if !speed.Measured() && !r.cramped {
			return open, &task{set: i, timing: true}, nil
		}
		intact := len(set.Kernels()) == len(whole.Kernels())
		if best.Set == i && intact && speed.accelerated() {
			break
		}
	}
	if best.Set == AnySet {
		last := sets[len(sets)-1]
		if only != AnySet {
			last = sets[only]
		}
		return open, nil, fmt.Errorf("%s; update the driver, or run reel check to try again", r.fatal(last))
	}
	return best, nil, nil
}

// fatal is the fault with which a set was lost.
func (r record) fatal(set gpu.KernelSet) Fault {
	names := r.faulty()
	for i, fault := range r.Faults {
		if _, works := set.Without(names[:i+1]...); !works {
			return fault
		}
	}
	return Fault{}
}

// Timings vary, so a driver's guess stands unless it is off by these margins. Results then stay the same when the
// cache is deleted.
const (
	// The speed of an int8 matmul, its quantize pass included, over that of the 16-bit one.
	int8NotWorthIt, int8WorthIt = 1.05, 1.35
	// Seconds for a submission. Shorter ones leave the device idle between them, and Windows resets a GPU after 2.
	shortestBatch, usualBatch, longestBatch = 0.04, 0.1, 0.25
)

// dropsInt8 reports whether int8 was timed, and gains too little.
func (s Speed) dropsInt8() bool { return s.Int8 > 0 && s.Int8 < int8NotWorthIt*s.MatMul }

// Apply takes the faulty and the slow kernels out of a driver's traits, and corrects its guesses by the timings.
func (v Verdict) Apply(traits gpu.Traits) gpu.Traits {
	traits.KernelSet, _ = traits.Without(record{Faults: v.Faults}.faulty()...)
	timing := v.Timings[traits.Name]
	if rest, ok := traits.Without(timing.Slow...); ok && !timing.Uneven {
		traits.KernelSet = rest
	}
	speed := v.Speed
	if !speed.Measured() {
		return traits
	}
	switch {
	case timing.Uneven:
	case speed.dropsInt8():
		traits.PrefersInt8 = false
	case speed.Int8 > int8WorthIt*speed.MatMul:
		traits.PrefersInt8 = true
	}
	if seconds := traits.BatchWork / speed.F32; seconds < shortestBatch || seconds > longestBatch {
		traits.BatchWork = nearestPowerOfTwo(usualBatch * speed.F32)
	}
	// The guess is a cap, because some instructions of a 16-bit plan run on the portable kernels.
	factor := nearestPowerOfTwo(min(speed.MatMul, speed.Attention) / speed.F32)
	traits.MatrixFactor = min(factor, traits.MatrixFactor)
	return traits
}

func nearestPowerOfTwo(x float64) float64 { return math.Exp2(math.Round(math.Log2(x))) }
