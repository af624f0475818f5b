// Package gpu is what the GPU back ends have in common: it lays out memory, stages transfers, picks kernels and
// works out their launches. A back end adds a thin Driver.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package gpu

import (
	"context"
	"errors"
	"fmt"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/shaders"
)

// StagingBytes is the most that one Upload or Download moves.
const StagingBytes = 8 << 20

// Driver is one open device.
type Driver interface {
	Traits() Traits
	FreeMemory() (int, error)
	// Alloc returns memory aligned to ggml.Alignment, or an error that wraps ggml.ErrOutOfMemory.
	Alloc(size int) (shaders.Address, error)
	Free(shaders.Address) error
	// Upload and Download lend the callback staging memory of the size, and return when the copy is complete.
	// Up to Traits.Transfers of them are called at once.
	Upload(to shaders.Address, size int, fill func(staging []byte)) error
	Download(from shaders.Address, size int, drain func(staging []byte)) error
	// Record loads the kernels, and prepares launches that are to run in order any number of times.
	Record([]Launch) (Recording, error)
	Close() error
}

// Recording is a sequence of launches.
type Recording interface {
	// Run returns when all have finished.
	Run() error
	Close() error
}

// Launch runs Args.Groups groups of a kernel.
type Launch struct {
	Kernel *shaders.Kernel
	Args   shaders.Args
}

// Traits is what the shared code needs to know of a device.
type Traits struct {
	Processors int     // multiprocessors or compute units, to judge how many groups keep the device busy
	Transfers  int     // that can be under way at once
	BatchWork  float64 // the work, as ggml.Instr.Work counts it, to submit at a time
	Matrix     *MatrixKernels
}

// MatrixKernels run on matrix hardware. They take operands of one 16-bit type in aligned chunks of eight values;
// other operands go to the portable kernels. Each list is ordered by size.
type MatrixKernels struct {
	Type                    ggml.Type
	MatMul, Conv, Attention []*shaders.Kernel
}

// Backend is a ggml.Backend on top of a Driver.
type Backend struct{ Driver }

// Target narrows matrix inputs if the device has hardware for that and the precision allows it.
func (b Backend) Target(precision ggml.Precision) ggml.Target {
	target := ggml.Target{Matrix: ggml.F32, Fuses: true}
	if matrix := b.Traits().Matrix; matrix != nil && precision == ggml.Fast {
		target.Matrix = matrix.Type
	}
	return target
}

// Memory counts the arena and the weights, which stay in their stored types.
func (Backend) Memory(plan *ggml.Plan) int {
	size := plan.Arena + partialSumBytes
	for _, weight := range plan.Weights {
		size += ggml.Aligned(weight.Size)
	}
	return size
}

// Load takes one allocation for the arena, scratch space and weights, in that order.
func (b Backend) Load(ctx context.Context, plan *ggml.Plan) (ggml.Executable, error) {
	size := b.Memory(plan)
	base, err := b.Alloc(size)
	if err != nil {
		return nil, fmt.Errorf("allocating %d MiB on the GPU: %w", size>>20, err)
	}
	e := &executable{driver: b.Driver, base: base, weights: map[*ggml.Block]shaders.Address{}, batches: map[int]batch{}}
	var pieces []piece
	at := plan.Arena + partialSumBytes
	for _, weight := range plan.Weights {
		e.weights[weight] = base + shaders.Address(at)
		pieces = append(pieces, piece{at, weight.Weight.Data})
		at += ggml.Aligned(weight.Size)
	}
	if err = e.record(plan); err == nil {
		err = upload(ctx, b.Driver, base, pieces)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

type executable struct {
	driver  Driver
	base    shaders.Address
	weights map[*ggml.Block]shaders.Address
	batches map[int]batch // by their first instruction
}

type batch struct {
	Recording
	end int
}

func (e *executable) address(b *ggml.Block) shaders.Address {
	if b.Weight != nil {
		return e.weights[b]
	}
	return e.base + shaders.Address(b.Offset)
}

func (e *executable) record(plan *ggml.Plan) error {
	l := launcher{Traits: e.driver.Traits(), address: e.address, partialSums: e.base + shaders.Address(plan.Arena)}
	first := 0
	for end, in := range plan.Instrs {
		if in.Op != ggml.OpOutput {
			continue
		}
		for first < end {
			next := plan.Batch(first, end, l.BatchWork)
			var launches []Launch
			for _, in := range plan.Instrs[first:next] {
				launches = append(launches, l.launches(in)...)
			}
			recording, err := e.driver.Record(launches)
			if err != nil {
				return err
			}
			e.batches[first], first = batch{recording, next}, next
		}
		first++
	}
	return nil
}

func (e *executable) Run(_ context.Context, first, _ int) (int, error) {
	return e.batches[first].end, e.batches[first].Run()
}

func (e *executable) Write(b *ggml.Block, offset int, data []byte) error {
	return upload(context.Background(), e.driver, e.address(b), []piece{{offset, data}})
}

func (e *executable) Read(b *ggml.Block, offset int, data []byte) error {
	return download(e.driver, e.address(b)+shaders.Address(offset), data)
}

func (e *executable) Close() (err error) {
	for _, b := range e.batches {
		err = errors.Join(err, b.Close())
	}
	return errors.Join(err, e.driver.Free(e.base))
}
