package selfcheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// trial is a probe, planned so that it launches certain kernels.
type trial struct {
	probe   conformance.Probe
	backend *gpu.Backend
	plan    *compiler.Plan
	kernels []*shaders.Kernel // the one with the most work first
}

func (t trial) name() string {
	name := fmt.Sprint(t.probe.Name, " in ", t.plan.MatrixType, " on")
	for _, kernel := range t.kernels {
		name += " " + kernel.Name
	}
	return name
}

// beyond lists the trial's kernels that are not among some.
func (t trial) beyond(some map[*shaders.Kernel]bool) []*shaders.Kernel {
	return slices.DeleteFunc(slices.Clone(t.kernels), func(k *shaders.Kernel) bool { return some[k] })
}

func (t trial) addTo(kernels map[*shaders.Kernel]bool) {
	for _, kernel := range t.kernels {
		kernels[kernel] = true
	}
}

// suspect is the kernel to blame if the trial fails: one that has not passed another, or else the main one.
func (t trial) suspect(passed map[*shaders.Kernel]bool) *shaders.Kernel {
	return append(t.beyond(passed), t.kernels[0])[0]
}

// kernelsOf lists the kernels that a plan launches, the one with the most work first.
func kernelsOf(backend *gpu.Backend, plan *compiler.Plan) (kernels []*shaders.Kernel) {
	heaviestFirst := func(a, b *compiler.Instr) int { return cmp.Compare(b.Work(), a.Work()) }
	for _, in := range slices.SortedStableFunc(slices.Values(plan.Instrs), heaviestFirst) {
		for _, kernel := range slices.Backward(backend.KernelsFor(in)) { // the earlier launches prepare for the last
			if !slices.Contains(kernels, kernel) {
				kernels = append(kernels, kernel)
			}
		}
	}
	return kernels
}

// fewSMs makes small cases take the largest tiles, and gives each group of a persistent kernel several.
const fewSMs = 2

// targets are the ways of compiling that lead to different kernels.
var targets = []func(*gpu.Backend) compiler.Target{
	func(b *gpu.Backend) compiler.Target { return b.Target(compiler.Exact) },
	func(b *gpu.Backend) compiler.Target { return b.Target(compiler.Fast) },
	func(b *gpu.Backend) compiler.Target { return b.Target(compiler.Int8) },
	func(b *gpu.Backend) compiler.Target { return b.Target(compiler.FP8) },
}

// trials plans each probe once for each kernel that can take a part in it. They are in the order in which each brings in
// the fewest kernels that are new, so that a failure can be put down to one.
func trials(backend *gpu.Backend, probes []conformance.Probe) (all []trial) {
	seen := map[*shaders.Kernel]bool{}
	for _, probe := range probes {
		for left := trialsOf(backend, probe); len(left) > 0; {
			next := slices.MinFunc(left, func(a, b trial) int { return len(a.beyond(seen)) - len(b.beyond(seen)) })
			if !probe.Optional || len(next.beyond(seen)) > 0 {
				all = append(all, next)
			}
			next.addTo(seen)
			left = slices.DeleteFunc(left, func(t trial) bool { return t.plan == next.plan })
		}
	}
	return all
}

// trialsOf finds the kernels as a job would: it takes away one that the probe launches, and sees which steps in.
func trialsOf(backend *gpu.Backend, probe conformance.Probe) (found []trial) {
	few := backend.Traits()
	few.SMs = fewSMs
	seen := map[*shaders.Kernel]bool{}
	for _, target := range targets {
		for queue := []*gpu.Backend{backend.With(few), backend}; len(queue) > 0; queue = queue[1:] {
			t := trial{probe: probe, backend: queue[0]}
			t.plan = probe.Plan(target(t.backend))
			t.kernels = kernelsOf(t.backend, t.plan)
			needsFaulty := len(t.backend.Traits().Working(t.kernels)) < len(t.kernels) // the device does without such jobs
			if needsFaulty || len(t.kernels) == 0 {
				continue
			}
			if len(t.beyond(seen)) == 0 {
				if t.isolatesMainKernel(found) {
					found = append(found, t)
				}
				continue
			}
			found = append(found, t)
			t.addTo(seen)
			for _, kernel := range t.kernels {
				for _, name := range append([]string{kernel.Name}, kernel.Replaces...) {
					if rest, ok := without(t.backend, name); ok {
						queue = append(queue, rest)
					}
				}
			}
		}
	}
	return found
}

// isolatesMainKernel reports whether all the others that launch the trial's main kernel launch more beside it.
func (t trial) isolatesMainKernel(others []trial) bool {
	return !slices.ContainsFunc(others, func(other trial) bool {
		return other.kernels[0] == t.kernels[0] && len(other.kernels) <= len(t.kernels)
	})
}
