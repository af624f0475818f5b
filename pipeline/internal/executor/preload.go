package executor

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/reel/reel/ggml/compiler"
)

// preloading is a graph that a goroutine puts on the device while the next one is planned. Allocating takes some drivers
// as long as that.
type preloading struct {
	graph *Graph
	job   *Job
	room  int // what freeMemory found on the device before, which the back end cannot be asked meanwhile

	done    sync.WaitGroup
	program *compiler.Program
	err     error
}

// Preload starts to upload a graph's weights before its stage, behind those of the graphs that were loaded before it.
// A graph without inputs may also start to run. It reports false, and does nothing, unless there is room beside all that
// is on the device. An error of the load itself comes from the next Preload or WithLoaded.
func (e *Executor) Preload(ctx context.Context, job *Job, g *Graph) (bool, error) {
	if err := e.preloadError(); err != nil || g.program != nil {
		return err == nil, err
	}
	if e.OnCPU || job.Timed != nil { // the first has nothing to upload, and the second times each stage by itself
		return false, nil
	}
	free, err := e.unusedMemory()
	if err != nil || g.Memory > free {
		return false, e.Explain(job, g.Stage, err)
	}
	p := &preloading{graph: g, job: job, room: free + e.loadedMemory()}
	p.done.Go(func() {
		if p.program, p.err = compiler.Load(ctx, e.Backend, g.Plan); p.err == nil && len(g.Inputs) == 0 {
			p.program.Start(ctx)
		}
	})
	e.preloading = p
	return true, nil
}

// awaitPreloading comes before each use of the back end but planning.
func (e *Executor) awaitPreloading() {
	p := e.preloading
	if p == nil {
		return
	}
	p.done.Wait()
	e.preloading = nil
	switch {
	case p.err == nil:
		p.graph.program = p.program
		e.preloaded = append(e.preloaded, p.graph)
	case !errors.Is(p.err, compiler.ErrOutOfMemory): // after that its stage tries again, with the others gone
		e.preloadErr = e.Explain(p.job, p.graph.Stage, p.err)
	}
}

func (e *Executor) preloadError() error {
	e.awaitPreloading()
	return e.preloadErr
}

// DropPreloaded unloads the graphs whose stages never began, so that a job that has failed leaves no upload running.
func (e *Executor) DropPreloaded() (err error) {
	e.awaitPreloading()
	e.preloadErr = nil
	for _, g := range e.preloaded {
		err = errors.Join(err, g.unload())
	}
	e.preloaded = nil
	return err
}

// begin notes that a graph's stage has begun.
func (e *Executor) begin(g *Graph) {
	e.preloaded = slices.DeleteFunc(e.preloaded, func(other *Graph) bool { return other == g })
}
