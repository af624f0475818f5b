package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

func compareWithOracle(ctx context.Context, t trial) error {
	return t.probe.Run(ctx, t.backend, t.plan)
}

// without is a back end that does without some kernels. ok is false if that leaves too few.
func without(backend *gpu.Backend, names ...string) (rest *gpu.Backend, ok bool) {
	traits := backend.Traits()
	traits.KernelSet, ok = traits.Without(names...)
	return backend.With(traits), ok
}

// working is the open back end without the faulty kernels.
func (c *checker) working() (*gpu.Backend, bool) { return without(c.backend, c.record.faulty()...) }

// verify builds and tries every kernel of the open set, until the set has passed or is lost.
func (c *checker) verify(ctx context.Context) error {
	progress := progress{done: map[string]bool{}, passed: map[*shaders.Kernel]bool{}}
	for {
		backend, ok := c.working()
		if !ok {
			return nil
		}
		faults := len(c.record.Faults)
		planned := c.prepareTrials(backend)
		err := c.build(ctx, backend, backend.Traits().Kernels())
		if err == nil && len(c.record.Faults) == faults {
			err = c.try(ctx, planned(), progress)
		}
		if err != nil {
			return err
		}
		if len(c.record.Faults) == faults {
			c.record.Passed = append(c.record.Passed, c.Sets()[c.set].Name)
			return nil
		}
	}
}

// prepareTrials plans the trials and asks the oracle in the background, while the driver builds the kernels.
func (c *checker) prepareTrials(backend *gpu.Backend) func() []trial {
	planned := sync.OnceValue(func() []trial { return trials(backend, c.probes()) })
	go func() {
		var workers errgroup.Group
		workers.SetLimit(runtime.GOMAXPROCS(0))
		for _, t := range slices.CompactFunc(slices.Clone(planned()), func(a, b trial) bool { return a.probe.Name == b.probe.Name }) {
			workers.Go(func() error {
				t.probe.Prepare()
				return nil
			})
		}
	}()
	return planned
}

// build blames each kernel that does not build.
func (c *checker) build(ctx context.Context, backend *gpu.Backend, kernels []*shaders.Kernel) error {
	together := len(kernels)
	if c.record.Singly {
		together = 1
	}
	for group := range slices.Chunk(kernels, together) {
		var failures map[*shaders.Kernel]error
		err := c.attempt(ctx, group, buildPatience, func() error {
			failures = backend.Build(group)
			return nil
		})
		if errors.Is(err, errHung) && len(group) > 1 {
			c.record.Singly = true
			return fmt.Errorf("building its kernels: %w", err)
		}
		if err != nil {
			return c.failed(ctx, group[0], "does not build", err)
		}
		for _, kernel := range group {
			if failures[kernel] == nil {
				continue
			}
			if err := c.failed(ctx, kernel, "does not build", failures[kernel]); err != nil {
				return err
			}
		}
		if len(failures) > 0 {
			return nil // the driver may have been opened anew
		}
	}
	return nil
}

// progress is what need not be tried again after a fault.
type progress struct {
	done   map[string]bool // the trials' names
	passed map[*shaders.Kernel]bool
}

// try runs trials up to the first that fails, and blames a kernel for that.
func (c *checker) try(ctx context.Context, trials []trial, p progress) error {
	for _, t := range trials {
		if p.done[t.name()] {
			continue
		}
		suspect := t.suspect(p.passed)
		err := c.attempt(ctx, []*shaders.Kernel{suspect}, runPatience, func() error { return c.compare(ctx, t) })
		if err != nil {
			return c.failed(ctx, suspect, fmt.Sprintf("fails the case %q", t.probe.Name), err)
		}
		p.done[t.name()] = true
		t.addTo(p.passed)
	}
	return nil
}
