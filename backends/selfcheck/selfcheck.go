// Package selfcheck finds out, once for each device and driver, which kernels are right and which are fastest.
//
// It builds every kernel of a set, compares each with the oracle on small cases, and times a matmul and an attention.
// What it finds is kept in the cache folder, so that a later start reads one small file.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package selfcheck

import (
	"context"
	"errors"
	"sync"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/gpu"
)

// Device is a GPU under one API.
type Device struct {
	API      string
	Identity gpu.Identity
	Sets     func() []gpu.KernelSet // best first
	Open     func(set int) (gpu.Driver, error)
}

// AnySet leaves the choice of a kernel set to the check.
const AnySet = -1

// Options adjust Check.
type Options struct {
	Set    int        // among Device.Sets, or AnySet
	Limits gpu.Limits // the user's, which the timings obey
	Again  bool       // forget what is known
	// Starting, unless nil, is called if there is something to find out, which takes seconds.
	Starting func()
}

// Known is what earlier checks have found. It does not touch the device. The error says that no set works.
func (d Device) Known() (Verdict, error) {
	verdict, _, err := records.Load(d.Key()).decide(d.Sets(), AnySet)
	return verdict, err
}

// hung holds the keys of the devices that a kernel of this process still occupies.
var hung sync.Map

// Check picks the kernels to use, and first finds out whatever is not known yet. With an error, the verdict still has
// the faults.
func (d Device) Check(ctx context.Context, options Options) (Verdict, error) {
	c := &checker{Device: d, Options: options, key: d.Key(), probes: sync.OnceValue(conformance.Probes), compare: compareWithOracle}
	return c.check(ctx)
}

// checker is one call of Check.
type checker struct {
	Device
	Options
	key     string
	record  record
	probes  func() []conformance.Probe
	compare func(context.Context, trial) error
	driver  gpu.Driver
	backend *gpu.Backend // nil unless the driver is open
	set     int          // that it is open with
}

func (c *checker) check(ctx context.Context) (Verdict, error) {
	verdict, next, err := records.Load(c.key).decide(c.Sets(), c.Set)
	if _, busy := hung.Load(c.key); busy {
		return verdict, errors.New("it is still busy with a kernel that hangs")
	}
	if next == nil && !c.Again {
		return verdict, err
	}
	if c.Starting != nil {
		c.Starting()
	}
	unlock, alone := lock(ctx)
	defer unlock()
	if ctx.Err() != nil {
		return verdict, ctx.Err()
	}
	if !c.Again {
		c.record = records.Load(c.key) // another process may have done the work meanwhile
	}
	if alone {
		c.record.blameForCrash(c.Sets())
	}
	defer c.close()
	defer func() {
		c.record.Trying = nil
		c.store()
	}()
	for {
		verdict, next, err := c.record.decide(c.Sets(), c.Set)
		if next == nil {
			return verdict, err
		}
		if err := c.do(ctx, *next); err != nil {
			verdict.Faults = c.record.Faults
			return verdict, err
		}
	}
}

// do completes a task, or finds a new fault, or fails.
func (c *checker) do(ctx context.Context, t task) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.open(ctx, t.set); err != nil {
		return err
	}
	if t.timing {
		return c.time(ctx)
	}
	return c.verify(ctx)
}

// store is only a short cut for later runs, so its failure costs time alone.
func (c *checker) store() { _ = records.Store(c.key, c.record) }
