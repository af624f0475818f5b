package selfcheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// This file calls a driver that may fail, hang or crash.

// How long to wait. Some drivers compile a kernel at its first launch.
const (
	buildPatience = 5 * time.Minute
	runPatience   = time.Minute
)

var errHung = errors.New("it does not answer")

// open leaves the driver open with a set, and known to answer.
func (c *checker) open(ctx context.Context, set int) error {
	if c.backend != nil && c.set == set {
		return nil
	}
	c.close()
	driver, err := c.Open(set)
	if err != nil {
		return err
	}
	c.driver = driver
	c.backend = gpu.New(driver, gpu.Limits{})
	c.set = set
	return c.await(ctx, runPatience, func() error { return echo(driver) })
}

func (c *checker) close() {
	if c.backend != nil {
		_ = c.backend.Close() // after a fault this fails too, and tells nothing new
	}
	c.backend = nil
}

// echo sends bytes to the device and back. It launches no kernel, and fails once a fault has ruined the context.
func echo(driver gpu.Driver) (err error) {
	sent := bytes.Repeat([]byte("echo"), 64)
	address, err := driver.Alloc(len(sent))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, driver.Free(address)) }()
	if err := driver.Upload(address, len(sent), func(staging []byte) { copy(staging, sent) }); err != nil {
		return err
	}
	same := false
	if err := driver.Download(address, len(sent), func(staging []byte) { same = bytes.Equal(staging, sent) }); err != nil {
		return err
	}
	if !same {
		return errors.New("its memory does not give back what was written")
	}
	return nil
}

// await waits for work on the open driver. A call into a driver cannot be interrupted, so if the wait ends first, the
// driver is left to the work, and closes after it.
func (c *checker) await(ctx context.Context, patience time.Duration, work func() error) (err error) {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(patience):
		err = errHung
		hung.Store(c.key, true)
	}
	backend := c.backend
	c.backend = nil
	go func() {
		<-done
		_ = backend.Close() // nobody is left to tell
		hung.Delete(c.key)
	}()
	return err
}

// attempt is await for work that tries kernels. It notes them in the cache first, in case the process does not survive.
func (c *checker) attempt(ctx context.Context, kernels []*shaders.Kernel, patience time.Duration, work func() error) error {
	var names []string
	for _, kernel := range kernels {
		names = append(names, kernel.Name)
	}
	if !slices.Equal(names, c.record.Trying) {
		c.record.Trying = names
		c.store()
	}
	return c.await(ctx, patience, work)
}

// failed puts the failure of an attempt down to a kernel. It returns an error if the check cannot go on.
func (c *checker) failed(ctx context.Context, kernel *shaders.Kernel, what string, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if slices.Contains(c.record.faulty(), kernel.Name) || (errors.Is(cause, compiler.ErrOutOfMemory) && c.memoryIsShort()) {
		return cause
	}
	c.record.blame(c.Sets(), kernel.Name, fmt.Sprintf("%s: %v", what, cause))
	c.record.Trying = nil
	c.store()
	if c.backend == nil {
		return lostTo(kernel, cause)
	}
	driver := c.driver
	answers := func() error { return echo(driver) }
	if c.await(ctx, runPatience, answers) == nil {
		return nil
	}
	if c.backend == nil {
		return lostTo(kernel, errHung)
	}
	c.close() // a new context may be sound, though CUDA's errors last as long as the process
	if err := c.open(ctx, c.set); err != nil {
		return lostTo(kernel, cause)
	}
	return nil
}

func lostTo(kernel *shaders.Kernel, cause error) error {
	return fmt.Errorf("the kernel %s stopped it (%w); the next run will not try that kernel", kernel.Name, cause)
}

// memoryIsShort tells a full device from a kernel that OpenCL refuses with the same error.
func (c *checker) memoryIsShort() bool {
	free, err := c.driver.FreeMemory()
	return err == nil && free < c.driver.Traits().Overhead+64<<20
}
