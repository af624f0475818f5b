// Package cpu is the CPU back end. It computes straight from weights of any stored type.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package cpu

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
)

// Backend runs plans on all cores with one instruction set.
type Backend struct {
	set       *simd.Set
	maxMemory int
}

// Variants returns a back end for each instruction set of this CPU, fastest first.
func Variants() []*Backend {
	var all []*Backend
	for _, set := range simd.Sets() {
		all = append(all, &Backend{set: set})
	}
	return all
}

// New returns the fastest variant.
func New() *Backend { return Variants()[0] }

// Capped is the back end with a limit on its working memory, in bytes; 0 is none.
func (b *Backend) Capped(maxMemory int) *Backend { return &Backend{b.set, maxMemory} }

// FreeMemory is the RAM that the system has available, or the cap. Swap space does not count: every step touches all of
// its working memory.
func (b *Backend) FreeMemory() (int, error) {
	free, err := availableMemory()
	return min(free, cmp.Or(b.maxMemory, free)), err
}

// Kernels names the instruction set: avx512, avx2, neon or go, and its BF16 and integer matmuls.
func (b *Backend) Kernels() string {
	name := b.set.Name
	if b.set.BF16.Downcast != nil {
		name += "+bf16"
	}
	if b.set.Integers.Tile != nil {
		name += "+" + b.set.Integers.Name
	}
	return name
}

// Target keeps activations in F32 and weights as they are stored. It lets matmuls round their inputs to BF16, or
// quantize them, if this CPU is faster that way.
func (b *Backend) Target(precision compiler.Precision) compiler.Target {
	target := compiler.Target{MatrixType: ggml.F32, WeightTypes: ggml.Types(), Fuses: true}
	target.RoundsInputs = precision != compiler.Exact && b.set.BF16.Downcast != nil
	switch {
	case b.set.Integers.Tile == nil:
	case precision == compiler.Mixed:
		target.Quantizations = []compiler.Quantization{fasterIntegers}
	case precision == compiler.Int8:
		target.Quantizations = []compiler.Quantization{anyIntegers}
	}
	return target
}

// Memory counts the arena, the largest copy that an op makes of its inputs, and the sizes of the weights' rows and columns.
// It leaves out the weights, which are read where their files are mapped.
func (*Backend) Memory(plan *compiler.Plan) int {
	copied, sizes := 0, 0
	for _, in := range plan.Instrs {
		switch {
		case in.Op == ggml.OpAttention:
			copied = max(copied, 2*4*in.In[1].Len())
		case in.Quantization != nil:
			runs := ceilDiv(in.Depth(), simd.RunValues)
			copied = max(copied, in.In[0].Shape[0]*runs*(2*simd.RunValues+12)) // 16 bits, and three words for each run
			copied = max(copied, 4*normBands*in.Depth())
			sizes += 4 * (runs*simd.RunValues + roundUp(in.Out.Shape[1], blockCols))
		case plan.RoundsInputs && in.Depth() > 0:
			copied = max(copied, 2*in.In[0].Len())
		}
	}
	return plan.Arena + copied + sizes
}

// Prepare accepts every plan.
func (*Backend) Prepare(*compiler.Plan) error { return nil }

// Close does nothing: all memory belongs to executables.
func (*Backend) Close() error { return nil }

// Load maps the arena outside Go's heap, so that Close returns it at once.
func (b *Backend) Load(_ context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	arena, err := mmap.MapRegion(nil, max(plan.Arena, 1), mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: %d MiB of working memory: %w", compiler.ErrOutOfMemory, plan.Arena>>20, err)
	}
	e := &executable{plan: plan, arena: arena, sizes: map[weightKey]weightSizes{}}
	for range runtime.GOMAXPROCS(0) {
		e.workers = append(e.workers, &worker{Set: b.set, executable: e})
	}
	return e, nil
}

type executable struct {
	plan       *compiler.Plan
	arena      mmap.MMap
	workers    []*worker
	cancel     <-chan struct{}           // of the current run
	unreadable atomic.Bool               // a weight could not be read
	packed     scratch                   // keys and values, or inputs in BF16 or integers, shared by the workers
	sizes      map[weightKey]weightSizes // of the weights that integer matmuls have used
}

func (e *executable) memory(b *compiler.Buffer) []byte {
	if b.Weight != nil {
		return b.Weight.Data
	}
	return e.arena[b.Offset:][:b.Size]
}

// bytes is the storage of v from its value number at on.
func (e *executable) bytes(v *compiler.View, at int) []byte {
	return e.memory(v.Buffer)[v.Type.Bytes(v.Offset+at):]
}

// floats is bytes for an F32 view.
func (e *executable) floats(v *compiler.View, at int) []float32 {
	return ggml.Reinterpret[float32](e.memory(v.Buffer))[v.Offset+at:]
}

func (e *executable) Write(b *compiler.Buffer, offset int, data []byte) error {
	copy(e.memory(b)[offset:], data)
	return nil
}

func (e *executable) Read(b *compiler.Buffer, offset, size int, drain func(at int, part []byte)) error {
	const part = 1 << 20
	e.cancel = nil
	data := e.memory(b)[offset:][:size]
	e.parallel(ceilDiv(size, part), func(_ *worker, i int) {
		drain(i*part, data[i*part:min(size, (i+1)*part)])
	})
	return nil
}

func (e *executable) Close() error { return e.arena.Unmap() }

func (e *executable) Run(ctx context.Context, first int) (int, error) {
	e.cancel = ctx.Done()
	next := e.plan.Batch(first, 5e9)
	for _, in := range e.plan.Instrs[first:next] {
		err := ggml.ReadMapped(func() { e.execute(in) })
		if e.unreadable.Swap(false) || err != nil {
			return next, ggml.ErrUnreadable
		}
		in.Reads(func(b *compiler.Buffer) {
			if e.plan.ForgetWeights && b.Weight != nil && b.Weight.Files != nil {
				b.Weight.Files.Forget(b.Weight.Data)
			}
		})
	}
	return next, ctx.Err()
}

// interrupted reports whether the run has been canceled, or a weight could not be read.
func (e *executable) interrupted() bool {
	select {
	case <-e.cancel:
		return true
	default:
		return e.unreadable.Load()
	}
}

// parallel runs the tasks 0 to n-1 on all workers, and drops the rest of them if the run is interrupted.
func (e *executable) parallel(n int, task func(w *worker, i int)) {
	var taken atomic.Int64
	takeTasks := func(w *worker) {
		for i := int(taken.Add(1)) - 1; i < n; i = int(taken.Add(1)) - 1 {
			if e.interrupted() {
				return
			}
			task(w, i)
		}
	}
	work := func(w *worker) {
		if err := ggml.ReadMapped(func() { takeTasks(w) }); err != nil {
			e.unreadable.Store(true)
		}
	}
	var others sync.WaitGroup
	for _, w := range e.workers[1:min(n, len(e.workers))] {
		others.Go(func() { work(w) })
	}
	work(e.workers[0])
	others.Wait()
}

// worker is one thread's kernels and scratch space.
type worker struct {
	*simd.Set
	*executable

	result, operand, input, panels, perRow, gathered scratch
	pointers                                         []*float32
	group                                            blocks.Unpacked
}

// scratch is space that grows to the largest size asked of it.
type scratch []float32

func (b *scratch) sized(n int) []float32 {
	if len(*b) < n {
		*b = make([]float32, n)
	}
	return (*b)[:n]
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func roundUp(a, b int) int { return ceilDiv(a, b) * b }
