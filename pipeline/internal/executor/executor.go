// Package executor compiles the graphs of a job's stages for one device, fits them into its memory, runs them, and
// keeps them for the next job.
package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
)

// Executor has the last graph of each slot. That stays on the device until another needs the room, so a job like the
// last one plans and uploads nothing, and one with another prompt or size uploads no weights of files. Its methods are
// called one at a time.
type Executor struct {
	Backend   compiler.Backend
	Device    string // its name, for messages
	OnCPU     bool
	Precision compiler.Precision
	// Int8Attention gives the diffusion model's long attentions int8 scores.
	Int8Attention bool
	// MaxVRAM matters here only if it is negative: that many bytes of the device are left free. The back end has any cap.
	MaxVRAM int
	MaxRAM  int // 0 is no cap
	// SingleJob says that no later job could use what stays on the device.
	SingleJob bool

	graphs     map[string]*Graph // by stage and slot
	preloaded  []*Graph          // whose stages have not begun
	preloading *preloading       // the next of those
	preloadErr error
}

// Job is what the executor needs to know of the job that a graph belongs to.
type Job struct {
	Host HostBudget
	// CheckFiles is an error if a file of weights can no longer be read.
	CheckFiles func() error
	// Progress is told that a stage is loading, and by RunOnce how much of it is done.
	Progress func(stage string, loading bool, fraction float64)
	// Timed, unless nil, is told the time of each instruction, and those then run one by one. A nil
	// instruction stands for waiting for weights.
	Timed func(stage string, in *compiler.Instr, took time.Duration)
}

// Spec is a graph, and how to compile it.
type Spec struct {
	Stage           string
	Inputs, Outputs []*ggml.Tensor
	Slot            string // under which, with the stage, the graph is kept for the next job; "" if it is not

	NeedsF32  bool
	Diffusion bool // it runs the diffusion model, which alone may have 8-bit matmuls
	Reused    bool // it runs many times, so what depends on its weights alone is worth computing once
	OnePass   bool // it runs once in a job, and reads each weight in one place
	Resident  bool // it must fit with all its weights, and not stream them
	OneStream bool // it does without a side stream, whose buffers share no memory with the others
	Reserved  int  // bytes of the device that another graph takes meanwhile
}

// CheckPrecision is an error if the device lacks the 8-bit matmul or attention that is asked for.
func (e *Executor) CheckPrecision() error {
	target := e.Backend.Target(e.Precision)
	switch {
	case e.Precision == compiler.FP8 && !target.Quantizes(ggml.F8E4M3):
		return fault.Errorf(fault.ErrRequest, "%s cannot compute in fp8, which needs CUDA on an H100 or H200; use the precision auto", e.Device)
	case e.Precision == compiler.Int8 && !target.Quantizes(ggml.I8):
		return fault.Errorf(fault.ErrRequest, "%s has no int8 matmul; use the precision auto", e.Device)
	case e.Int8Attention && e.Precision == compiler.Exact:
		return fault.Errorf(fault.ErrRequest, "8-bit attention cannot go with the precision f32; use another precision, or --int8-attention=false")
	case e.Int8Attention && len(target.Int8HeadSizes) == 0:
		return fault.Errorf(fault.ErrRequest,
			"%s has no 8-bit attention, which needs CUDA's tensor-core kernels on an RTX 20 or newer; use --int8-attention=false", e.Device)
	}
	return nil
}

// Target says how a graph is compiled.
func (e *Executor) Target(spec Spec) compiler.Target {
	target := e.Backend.Target(e.precisionFor(spec))
	if e.Int8Attention && spec.Diffusion {
		target.Int8Tokens = compiler.LongAttention
	}
	target.StreamsWeights = target.StreamsWeights && !spec.Resident
	target.SideStream = target.SideStream && !spec.OneStream
	return target
}

func (e *Executor) precisionFor(spec Spec) compiler.Precision {
	switch {
	case spec.NeedsF32 || e.Precision == compiler.Exact:
		return compiler.Exact
	case !spec.Diffusion:
		return compiler.Fast
	}
	return e.Precision
}

// Compile plans a graph for the memory that its stage will have, and checks that the device can run it.
func (e *Executor) Compile(job *Job, spec Spec) (*Graph, error) {
	g, err := e.compile(job, spec)
	return g, e.Explain(job, spec.Stage, err)
}

func (e *Executor) compile(job *Job, spec Spec) (*Graph, error) {
	free, err := e.freeMemory(job.Host)
	if err != nil {
		return nil, err
	}
	free = max(free-spec.Reserved, 0)
	g := &Graph{Stage: spec.Stage, Inputs: spec.Inputs, Outputs: spec.Outputs}
	if spec.Slot != "" {
		g.fingerprint = sync.OnceValue(func() [32]byte { return ggml.Fingerprint(spec.Inputs, spec.Outputs) })
		g.stays = !e.OnCPU // the CPU reads the weights where they are, and has better uses for the rest of the memory
	}
	slot, unbatched := spec.Stage+"/"+spec.Slot, job.Timed != nil
	old := e.graphs[slot]
	if old != nil && old.Memory <= free && old.Plan.Unbatched == unbatched && old.fingerprint() == g.fingerprint() {
		return old, nil
	}

	once := spec.OnePass && e.SingleJob
	unreadable := ggml.ReadMapped(func() {
		if once {
			g.Plan, err = compiler.FitOnce(e.Backend, e.Target(spec), free, g.Outputs...)
		} else {
			g.Plan, err = compiler.Fit(e.Backend, e.Target(spec), free, spec.Reused, g.Outputs...)
		}
	})
	if err := cmp.Or(unreadable, err); err != nil {
		return nil, err
	}
	g.Memory = e.Backend.Memory(g.Plan)
	g.Plan.Unbatched = unbatched
	g.Plan.ForgetWeights = e.MaxRAM > 0 || (once && !e.OnCPU)
	if !e.SingleJob {
		g.Plan.Slot = slot
	}
	e.awaitPreloading()
	if err := e.Backend.Prepare(g.Plan); err != nil {
		return nil, err
	}
	if spec.Slot == "" {
		return g, nil
	}
	if e.graphs == nil {
		e.graphs = map[string]*Graph{}
	}
	e.graphs[slot] = g
	return g, old.unload()
}

// Loaded lists the graphs that are on the device, smallest first.
func (e *Executor) Loaded() []*Graph {
	e.awaitPreloading()
	loaded := slices.Clone(e.preloaded)
	for _, g := range e.graphs {
		if !slices.Contains(loaded, g) {
			loaded = append(loaded, g)
		}
	}
	loaded = slices.DeleteFunc(loaded, func(g *Graph) bool { return g.program == nil })
	slices.SortFunc(loaded, func(a, b *Graph) int { return cmp.Compare(a.Memory, b.Memory) })
	return loaded
}

// load puts graphs on the device, and first takes off as many others as that needs.
func (e *Executor) load(ctx context.Context, wanted []*Graph) error {
	need := 0
	for _, g := range wanted {
		if g.program == nil {
			need += g.Memory
		}
	}
	for _, other := range e.Loaded() {
		if need == 0 { // asking for the free memory would wait for what the last stage is freeing
			break
		}
		free, err := e.unusedMemory()
		if err == nil && need > free && !slices.Contains(wanted, other) {
			err = other.unload()
		}
		if err != nil {
			return err
		}
	}
	for _, g := range wanted {
		if g.program != nil {
			continue
		}
		program, err := compiler.Load(ctx, e.Backend, g.Plan)
		if err != nil {
			return err
		}
		g.program = program
	}
	return nil
}

// Forget drops all graphs, and leaves nothing on the device.
func (e *Executor) Forget() error {
	err := e.DropPreloaded()
	for _, g := range e.graphs {
		err = errors.Join(err, g.unload())
	}
	clear(e.graphs)
	if backend, ok := e.Backend.(interface{ ForgetKept() error }); ok {
		err = errors.Join(err, backend.ForgetKept())
	}
	return err
}

const memoryAdvice = "make the result smaller or shorter, use smaller model files, or use another device"

// Explain gives an error of the device its kind, and a remedy.
func (e *Executor) Explain(job *Job, stage string, err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, ggml.ErrUnreadable):
		return cmp.Or(job.CheckFiles(), fault.Errorf(fault.ErrModel, "%s stage: %w; start again when the model and any LoRA are whole", stage, err))
	case errors.Is(err, compiler.ErrOutOfMemory):
		return fault.Errorf(compiler.ErrOutOfMemory, "%s, %s stage: %w; %s", e.Device, stage, err, memoryAdvice)
	case errors.Is(err, compiler.ErrBufferLimit):
		return fault.Errorf(compiler.ErrOutOfMemory, "%s, %s stage: %w; raise the limit on buffers, or %s", e.Device, stage, err, memoryAdvice)
	}
	return fault.Errorf(fault.ErrDevice, "%s failed in the %s stage: %w; check its driver, or use another back end", e.Device, stage, err)
}
