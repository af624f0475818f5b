package compiler

import (
	"context"
	"errors"
)

// Precision chooses between speed and exactness.
type Precision uint8

const (
	// Fast lets matrix inputs and autocast activations have 16 bits. Sums always have 32.
	Fast Precision = iota
	// Exact computes everything in F32.
	Exact
	// Mixed is Fast, but large matmuls whose weights are stored in 8 bits or fewer may run in 8 bits, in a form that
	// survives outlier channels.
	Mixed
	// FP8 is Fast with 8-bit inputs for large matmuls, on a device whose Target.Quantizations then lists F8E4M3.
	FP8
	// Int8 is Mixed on weights of any type, also where that is not faster, on a device whose Target.Quantizations then
	// lists I8.
	Int8
)

// ErrOutOfMemory is wrapped by a back end's error when the device cannot hold a plan.
var ErrOutOfMemory = errors.New("out of memory")

// ErrBufferLimit is wrapped by Prepare's error when an operand that cannot be cut is larger than one allocation.
var ErrBufferLimit = errors.New("an operand is larger than a buffer")

// Backend runs plans on one device. Its methods, and those of its executables, are called one at a time,
// unless its Target is Concurrent. Target and Memory may be called at any time.
type Backend interface {
	// Target says how to compile for this device.
	Target(Precision) Target
	// FreeMemory is the number of bytes that Load could take now.
	FreeMemory() (int, error)
	// Memory is the number of bytes that Load takes for the plan.
	Memory(*Plan) int
	// Prepare says whether the device can run the plan if memory allows, and makes its kernels ready.
	Prepare(*Plan) error
	// Load allocates the arena, makes the weights available and picks the kernels.
	Load(context.Context, *Plan) (Executable, error)
	Close() error
}

// Executable is a plan on a device.
type Executable interface {
	// Write copies to a buffer, starting at a byte offset in it.
	Write(b *Buffer, offset int, data []byte) error
	// Read passes drain a range of a buffer in parts of whole values, several at once. at counts from the offset.
	Read(b *Buffer, offset, size int, drain func(at int, part []byte)) error
	// Run executes at most a Plan.Batch of instructions, a fraction of a second's worth, and waits for them.
	// It returns the position of the next one.
	Run(ctx context.Context, first int) (next int, err error)
	Close() error
}
