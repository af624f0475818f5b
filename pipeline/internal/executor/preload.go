package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/reel/reel/ggml/compiler"
)

// Preload starts to upload a graph's weights before its stage, behind those of the graphs that were loaded before it.
// A graph without inputs may also start to run.
// It reports false, and does nothing, unless there is room beside all that is on the device.
func (e *Executor) Preload(ctx context.Context, job *Job, g *Graph) (bool, error) {
	if g.program != nil {
		return true, nil
	}
	if e.OnCPU || job.Timed != nil { // the first has nothing to upload, and the second times each stage by itself
		return false, nil
	}
	free, err := e.unusedMemory()
	if err != nil || g.Memory > free {
		return false, e.Explain(job, g.Stage, err)
	}
	program, err := compiler.Load(ctx, e.Backend, g.Plan)
	if errors.Is(err, compiler.ErrOutOfMemory) { // its stage tries again, with the others gone
		return false, nil
	}
	if err != nil {
		return false, e.Explain(job, g.Stage, err)
	}
	program.Start(ctx)
	g.program = program
	e.preloaded = append(e.preloaded, g)
	return true, nil
}

// DropPreloaded unloads the graphs whose stages never began, so that a job that has failed leaves no upload running.
func (e *Executor) DropPreloaded() (err error) {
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
