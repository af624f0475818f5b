package ggml

import (
	"context"
	"errors"
	"fmt"
)

// Precision chooses between speed and exactness.
type Precision uint8

const (
	// Fast lets matrix inputs and narrowed activations have 16 bits. Sums always have 32.
	Fast Precision = iota
	// Exact computes everything in F32.
	Exact
)

// ErrOutOfMemory is wrapped by a back end's error when the device cannot hold a plan.
var ErrOutOfMemory = errors.New("out of memory")

// Backend runs plans on one device. Its methods, and those of its executables, are called one at a time.
type Backend interface {
	// Target says how to compile for this device.
	Target(Precision) Target
	// FreeMemory is the number of bytes that Load could take now.
	FreeMemory() (int, error)
	// Memory is the number of bytes that Load takes for the plan.
	Memory(*Plan) int
	// Load allocates the arena, makes the weights available and picks the kernels.
	Load(context.Context, *Plan) (Executable, error)
	Close() error
}

// Executable is a plan on a device.
type Executable interface {
	// Write and Read copy to and from a block, starting at a byte offset in it.
	Write(b *Block, offset int, data []byte) error
	Read(b *Block, offset int, data []byte) error
	// Run executes instructions from the first up to, at most, the end, none of them an OpOutput, and waits
	// for them. It stops after a fraction of a second's worth and returns the position of the next one.
	Run(ctx context.Context, first, end int) (next int, err error)
	Close() error
}

// Program replays a plan.
type Program struct {
	Executable
	plan   *Plan
	work   []float64 // the work done before each instruction, and after the last
	output []byte
}

// Load puts a plan on a device. The caller closes the program.
func Load(ctx context.Context, backend Backend, plan *Plan) (*Program, error) {
	executable, err := backend.Load(ctx, plan)
	if err != nil {
		return nil, err
	}
	work := make([]float64, len(plan.Instrs)+1)
	for i, in := range plan.Instrs {
		work[i+1] = work[i] + in.Work()
	}
	return &Program{Executable: executable, plan: plan, work: work}, nil
}

// Set gives an input its values, which last until it is set again. An input that no output depends on is ignored.
func (p *Program) Set(input *Tensor, data []byte) error {
	if size := input.Type.Bytes(input.Len()); len(data) != size {
		return fmt.Errorf("input %s takes %d bytes, not %d", input.Name, size, len(data))
	}
	if block := p.plan.inputs[input]; block != nil {
		return p.Write(block, 0, data)
	}
	return nil
}

// Run executes the plan. It passes each output to receive, with its position among Compile's outputs; the data
// is valid during that call only. progress, unless nil, is told the share of the work that is done.
func (p *Program) Run(ctx context.Context, receive func(output int, data []byte) error, progress func(float64)) error {
	instrs := p.plan.Instrs
	for at, end := 0, 0; end < len(instrs); end++ {
		if instrs[end].Op != OpOutput {
			continue
		}
		for at < end {
			err := ctx.Err()
			if err == nil {
				at, err = p.Executable.Run(ctx, at, end)
			}
			if err != nil {
				return err
			}
			if progress != nil {
				progress(p.work[at] / p.work[len(instrs)])
			}
		}
		at++
		v := instrs[end].In[0]
		size := v.Type.Bytes(v.Len())
		if len(p.output) < size {
			p.output = make([]byte, size)
		}
		if err := p.Read(v.Block, v.Type.Bytes(v.Offset), p.output[:size]); err != nil {
			return err
		}
		if err := receive(instrs[end].Attr.Start, p.output[:size]); err != nil {
			return err
		}
	}
	return nil
}

// Batch is the end of the longest run of instructions from first, up to end, whose work stays under the limit.
// It holds at least one.
func (p *Plan) Batch(first, end int, limit float64) int {
	next, work := first+1, p.Instrs[first].Work()
	for ; next < end; next++ {
		if work += p.Instrs[next].Work(); work > limit {
			break
		}
	}
	return next
}
