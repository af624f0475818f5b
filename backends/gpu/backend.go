package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// Limits are a user's, on top of the device's own. 0 is none.
type Limits struct {
	MaxBuffer int // bytes in one allocation
	MaxMemory int // bytes in all, the driver's own included
}

// Backend is a compiler.Backend on top of a Driver.
type Backend struct {
	driver    Driver
	traits    Traits
	maxMemory int
	allocated int
	kept      []fileWeights // oldest first
	kernels   map[*shaders.Kernel]uintptr

	uploadsSent <-chan struct{} // that of the last executable's uploader
}

// New takes over the driver.
func New(driver Driver, limits Limits) *Backend {
	b := &Backend{driver: driver, traits: driver.Traits(), maxMemory: limits.MaxMemory, kernels: map[*shaders.Kernel]uintptr{}}
	if limits.MaxBuffer > 0 {
		b.traits.MaxBuffer = min(limits.MaxBuffer, cmp.Or(b.traits.MaxBuffer, limits.MaxBuffer))
	}
	return b
}

// Traits are the driver's, within the user's limits.
func (b *Backend) Traits() Traits { return b.traits }

// With is the back end with other traits. It shares the driver and the kernels that have been built, and is used in
// place of the original, or while that has nothing loaded.
func (b *Backend) With(traits Traits) *Backend {
	other := *b
	other.traits = traits
	return &other
}

// Close closes the driver.
func (b *Backend) Close() error { return b.driver.Close() }

// Target downcasts matmul inputs to BF16 if the device has hardware for that and the precision allows it.
func (b *Backend) Target(precision compiler.Precision) compiler.Target {
	target := compiler.Target{
		MatrixType: ggml.F32, Fuses: true, StreamsWeights: true,
		Quantizations: b.traits.quantizations(precision), FusedQuantize: takesFusedQuantize, RunScaled: b.sizer().takesRunScaled,
		SideStream: b.traits.SideStream, Concurrent: b.traits.Concurrent,
		MaxBuffer: b.traits.MaxBuffer, MaxWork: b.traits.BatchWork, MaxHoistBytes: b.traits.MaxHoistBytes,
	}
	if b.traits.Matrix != nil && precision != compiler.Exact {
		target.MatrixType = ggml.BF16
		target.MaxWork *= b.traits.MatrixFactor
		target.Int8HeadSizes = int8HeadSizes(b.traits.Matrix)
		if norms := b.traits.Matrix.FusedNorm; norms != nil {
			target.FusedNorm = func(in *compiler.Instr) bool { return firstThatTakes(norms, in) != nil }
		}
	}
	return target
}

// FreeMemory counts the weights that are only kept.
func (b *Backend) FreeMemory() (int, error) {
	free, err := b.room()
	for _, k := range b.kept {
		free += k.bytes()
	}
	return max(free, 0), err
}

// room is what can be allocated now. It leaves the driver its margin, and so may be negative.
func (b *Backend) room() (int, error) {
	free, err := b.driver.FreeMemory()
	free -= b.margin(free)
	if b.maxMemory > 0 {
		free = min(free, b.maxMemory-b.traits.Overhead-b.allocated)
	}
	return free, err
}

func (b *Backend) free(allocations []allocation) (err error) {
	for _, a := range allocations {
		err = errors.Join(err, b.driver.Free(a.address))
		b.allocated -= a.size
	}
	return err
}

// FreesInBackground reports whether closing an executable takes no time from the next.
func (b *Backend) FreesInBackground() bool { return b.traits.FreesLater }

// Memory counts the arena and the weights, which stay in their stored types.
func (*Backend) Memory(plan *compiler.Plan) int {
	return plan.Arena + ownBytes + plan.Ring + plan.ResidentBytes()
}

// Prepare compiles the plan's kernels.
func (b *Backend) Prepare(plan *compiler.Plan) error {
	if err := b.checkBuffers(plan); err != nil {
		return err
	}
	const perThread = 512 // instructions; a step has tens of thousands
	kernels := make([][]*shaders.Kernel, ceilDiv(len(plan.Instrs), perThread))
	var threads sync.WaitGroup
	for i, instrs := range slices.Collect(slices.Chunk(plan.Instrs, perThread)) {
		threads.Go(func() {
			for _, in := range instrs {
				kernels[i] = append(kernels[i], b.KernelsFor(in)...)
			}
		})
	}
	threads.Wait()
	return b.require(slices.Concat(kernels...))
}

func (b *Backend) checkBuffers(plan *compiler.Plan) error {
	need, limit := plan.LargestAllocation(), b.traits.MaxBuffer
	if limit > 0 && need > limit {
		return fmt.Errorf("%w: it needs %.1f MiB and the limit is %.1f", compiler.ErrBufferLimit, float64(need)/(1<<20), float64(limit)/(1<<20))
	}
	return nil
}

// require builds kernels, and is an error if one of them cannot be used.
func (b *Backend) require(kernels []*shaders.Kernel) error {
	if i := slices.IndexFunc(kernels, b.traits.avoids); i >= 0 {
		return fmt.Errorf("the job needs the kernel %s, which failed its self-check; use another back end", kernels[i].Name)
	}
	failures := b.Build(kernels)
	for _, kernel := range kernels {
		if err := failures[kernel]; err != nil {
			return fmt.Errorf("building the kernel %s: %w", kernel.Name, err)
		}
	}
	return nil
}

// KernelsFor lists the kernels that an instruction launches, in order.
func (b *Backend) KernelsFor(in *compiler.Instr) (kernels []*shaders.Kernel) {
	for _, launch := range b.sizer().launches(in) {
		kernels = append(kernels, launch.Kernel)
	}
	return kernels
}

// sizer is a launcher for plans that have no memory yet.
func (b *Backend) sizer() *launcher {
	return &launcher{Traits: b.traits, address: func(*compiler.Buffer) shaders.Address { return 0 }}
}

// Build compiles the kernels that are not ready yet, several at once, and returns the error of each that fails.
func (b *Backend) Build(kernels []*shaders.Kernel) map[*shaders.Kernel]error {
	var missing []*shaders.Kernel
	for _, kernel := range kernels {
		if b.kernels[kernel] == 0 && !slices.Contains(missing, kernel) {
			missing = append(missing, kernel)
		}
	}
	// The largest tiles take a driver the longest, and so start first.
	slices.SortStableFunc(missing, func(a, b *shaders.Kernel) int { return b.TileRows*b.TileCols - a.TileRows*a.TileCols })
	failures := map[*shaders.Kernel]error{}
	var compilers errgroup.Group
	var lock sync.Mutex
	compilers.SetLimit(runtime.GOMAXPROCS(0))
	for _, kernel := range missing {
		compilers.Go(func() error {
			handle, err := b.driver.Compile(kernel)
			lock.Lock()
			defer lock.Unlock()
			if err != nil {
				failures[kernel] = err
			} else {
				b.kernels[kernel] = handle
			}
			return nil
		})
	}
	_ = compilers.Wait() // the errors are in failures
	return failures
}

// Load returns while the weights are still on their way. A run waits for those that it needs next.
func (b *Backend) Load(_ context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	if err := b.checkBuffers(plan); err != nil {
		return nil, err
	}
	e := &executable{Backend: b, plan: plan}
	if err := e.load(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}
