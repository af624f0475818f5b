package executor

import (
	"cmp"
	"context"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
)

// Graph is one stage's computation, compiled.
type Graph struct {
	Stage           string
	Inputs, Outputs []*ggml.Tensor // all F32
	Plan            *compiler.Plan
	Memory          int // bytes that it takes on the device

	fingerprint func() [32]byte   // if it has a slot; only a later job needs it
	stays       bool              // on the device after a use
	program     *compiler.Program // while it is on the device
	started     bool              // by Start, so its next run has its inputs
}

func (g *Graph) unload() error {
	if g == nil || g.program == nil {
		return nil
	}
	program := g.program
	g.program, g.started = nil, false
	return program.Close()
}

// WithLoaded has a graph and its weights on the device while use runs. So has helper, unless nil.
func (e *Executor) WithLoaded(ctx context.Context, job *Job, g, helper *Graph, use func() error) (err error) {
	if err := cmp.Or(ctx.Err(), e.preloadError()); err != nil {
		return err
	}
	job.Progress(g.Stage, true, 0)
	if err := job.CheckFiles(); err != nil {
		return err
	}
	wanted := []*Graph{g}
	if helper != nil {
		wanted = append(wanted, helper)
	}
	e.begin(g)
	e.begin(helper)
	finished := false
	defer func() {
		for _, w := range wanted {
			if !finished || !w.stays { // a run that broke off leaves streamed weights out of step
				err = cmp.Or(err, e.Explain(job, w.Stage, w.unload()))
			}
		}
	}()
	err = e.load(ctx, wanted)
	if err == nil {
		err = cmp.Or(g.program.SetUp(ctx), ctx.Err())
	}
	if err != nil {
		return e.Explain(job, g.Stage, err)
	}
	if job.Timed != nil {
		g.program.Timed = func(batch []*compiler.Instr, took time.Duration) { job.Timed(g.Stage, batch[0], took) }
		g.program.Waited = func(took time.Duration) { job.Timed(g.Stage, nil, took) }
	}
	err = use()
	g.program.Timed, g.program.Waited = nil, nil
	finished = err == nil
	return err
}

// Call is one run of a graph.
type Call struct {
	// Inputs are the values of the graph's first inputs. The others keep those of the run before.
	Inputs [][]float32
	// Receive gets each output as soon as it is complete. The values are valid only during that call.
	Receive func(output int, values []float32) error
	// Scan, unless nil, is lent each output in parts, several at once, and Receive then gets no values. at counts values.
	Scan func(output, at int, values []float32)
	// AllowsNaN lets outputs that are not finite reach Receive.
	AllowsNaN bool
	// Progress, unless nil, is told the fraction of the run that is done, up to but without 1.
	Progress func(fraction float64)
}

// Start lets a graph run up to its first output during the stage of another, if both are on a device that can run two.
// The graph's next run must have the same inputs. The caller ends with stop, which abandons a run that nobody has taken up.
func (e *Executor) Start(ctx context.Context, job *Job, g, beside *Graph, inputs [][]float32) (stop func() error, err error) {
	stop = func() error {
		if !g.started {
			return nil
		}
		return e.Explain(job, g.Stage, g.unload())
	}
	if !g.Plan.Concurrent || job.Timed != nil {
		return stop, nil
	}
	if err := cmp.Or(e.preloadError(), job.CheckFiles()); err != nil || g.program == nil || beside.program == nil {
		return stop, err
	}
	if err := g.set(inputs); err != nil {
		return stop, e.Explain(job, g.Stage, err)
	}
	g.started = true
	g.program.Start(ctx)
	return stop, nil
}

func (g *Graph) set(inputs [][]float32) error {
	for i, values := range inputs {
		if err := g.program.Set(g.Inputs[i], ggml.Reinterpret[byte](values)); err != nil {
			return err
		}
	}
	return nil
}

// Run needs the graph loaded.
func (e *Executor) Run(ctx context.Context, job *Job, g *Graph, call Call) error {
	if g.started {
		g.started = false
	} else if err := g.set(call.Inputs); err != nil {
		return e.Explain(job, g.Stage, err)
	}
	if call.Scan != nil {
		g.program.Scan = func(output, at int, part []byte) { call.Scan(output, at/4, ggml.Reinterpret[float32](part)) }
		defer func() { g.program.Scan = nil }()
	}
	var refusal error // which is not the device's fault
	receive := func(output int, data []byte) error {
		values := ggml.Reinterpret[float32](data)
		if !call.AllowsNaN {
			refusal = CheckFinite(g.Stage, values)
		}
		if refusal == nil {
			refusal = call.Receive(output, values)
		}
		return refusal
	}
	err := g.program.Run(ctx, receive, func(fraction float64) {
		if fraction < 1 && call.Progress != nil {
			call.Progress(fraction)
		}
	})
	if refusal != nil {
		return refusal
	}
	return cmp.Or(e.Explain(job, g.Stage, err), ctx.Err())
}

// RunOnce loads a graph for a stage of a single run. It reports that stage's progress.
func (e *Executor) RunOnce(ctx context.Context, job *Job, g *Graph, call Call) error {
	call.Progress = func(fraction float64) { job.Progress(g.Stage, false, fraction) }
	return e.WithLoaded(ctx, job, g, nil, func() error {
		call.Progress(0)
		if err := e.Run(ctx, job, g, call); err != nil {
			return err
		}
		call.Progress(1)
		return nil
	})
}

// CheckFinite is a fault.ErrNotFinite if a stage's values have a NaN or an infinity.
func CheckFinite(stage string, values []float32) error {
	// Adding one to an exponent of all ones, and to no other, carries into the sign bit.
	const exponent, one = 0x7f800000, 0x00800000
	var carries uint32
	for _, bits := range ggml.Reinterpret[uint32](values) {
		carries |= bits&exponent + one
	}
	if carries>>31 == 0 {
		return nil
	}
	return fault.Errorf(fault.ErrNotFinite, "the %s stage gave a NaN or an infinity; a model file may be damaged, "+
		"so download it again, or try the precision f32", stage)
}
