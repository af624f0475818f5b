// Package gpu is what the GPU back ends have in common: it lays out memory, stages and streams weights, picks
// kernels and works out their launches. A back end adds a thin Driver.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package gpu

import "github.com/reel/reel/shaders"

// StagingBytes is the most that one Upload or Download moves.
const StagingBytes = 8 << 20

// Driver is one open device.
type Driver interface {
	Traits() Traits
	FreeMemory() (int, error)
	// Alloc returns memory aligned to compiler.Alignment, or an error that wraps compiler.ErrOutOfMemory.
	Alloc(size int) (shaders.Address, error)
	Free(shaders.Address) error
	// Upload and Download give the callback staging memory of the size, and return when the copy is complete.
	// Up to Traits.Transfers of them are called at once, also while a recording runs.
	Upload(to shaders.Address, size int, fill func(staging []byte)) error
	Download(from shaders.Address, size int, drain func(staging []byte)) error
	// Compile makes a kernel ready for launches, until the driver closes. It is called for several at once.
	Compile(*shaders.Kernel) (handle uintptr, err error)
	// Record prepares batches of launches, each of which is to run in order any number of times.
	Record(batches [][]Launch) (Recording, error)
	Close() error
}

// Recording is batches of launches.
type Recording interface {
	// Run returns when all launches of the batch have finished.
	Run(batch int) error
	Close() error
}

// Launch runs Args.Groups groups of a kernel.
type Launch struct {
	Kernel *shaders.Kernel
	Handle uintptr // from Compile
	Args   shaders.Args
	// With Traits.SideStream, a launch follows the earlier ones of its own stream, and After of the other, if not nil.
	Side  bool
	After *int // in the batch
}

// Traits is what the shared code needs to know of a device.
type Traits struct {
	SMs       int // streaming multiprocessors or compute units, to judge how many groups keep the device busy
	Transfers int // that can be under way at once
	// BatchWork is the work, as compiler.Instr.Work counts it, to submit at a time in F32. It takes a slow device of
	// this kind a few tenths of a second, far from the 2 s after which Windows resets a GPU.
	BatchWork float64
	// MatrixFactor is how many times as much to submit on matrix hardware. A driver guesses both, and a timing corrects them.
	MatrixFactor  float64
	MaxBuffer     int  // bytes; 0 for no limit
	MaxHoistBytes int  // see compiler.Target
	Overhead      int  // bytes of device memory that the driver takes for itself
	FreesLater    bool // Driver.Free returns at once, and the memory goes while kernels run
	Unified       bool // the device's memory is the host's
	SideStream    bool // launches can go to a second stream
	Concurrent    bool // recordings can run while any other method is called
	KernelSet          // the one that the driver was opened with
}

// Largest32BitBuffer leaves a kernel whose Index has 32 bits some room to count past the end of a buffer.
const Largest32BitBuffer = 1<<31 - 16<<20

// Pool lends out a fixed number of things, such as staging buffers, which start out as zero values.
type Pool[T any] chan *T

// NewPool makes a pool of n.
func NewPool[T any](n int) Pool[T] {
	pool := make(Pool[T], n)
	for range n {
		pool <- new(T)
	}
	return pool
}

// With waits for one to be free.
func (p Pool[T]) With(use func(*T) error) error {
	item := <-p
	defer func() { p <- item }()
	return use(item)
}

// Drain takes all of them out, for good.
func (p Pool[T]) Drain(release func(*T)) {
	for range cap(p) {
		release(<-p)
	}
}
