package compiler

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/reel/reel/ggml"
)

// Program replays a plan.
type Program struct {
	Executable
	// Timed, unless nil, is told how long each batch took.
	Timed func(batch []*Instr, took time.Duration)
	// Waited, unless nil, is told how long each batch waited for its weights, which Timed then leaves out.
	Waited func(took time.Duration)
	// Scan, unless nil, is lent each output in parts, several at once, and Run's receive then gets no data.
	// That saves copying large outputs.
	Scan func(output, at int, part []byte)

	plan   *Plan
	work   []float64 // the work done before each instruction, and after the last
	ready  bool
	output []byte
	ahead  *runAhead // until a run has caught up with it
}

// weightAwaiter is an Executable whose weights may still be on their way when a run starts.
type weightAwaiter interface {
	// AwaitWeights returns when Run can start at once.
	AwaitWeights(ctx context.Context, first int) error
}

// Load puts a plan on a device. The caller closes the program.
func Load(ctx context.Context, backend Backend, plan *Plan) (*Program, error) {
	executable, err := backend.Load(ctx, plan)
	if err != nil {
		return nil, err
	}
	p := &Program{Executable: executable, plan: plan, work: make([]float64, len(plan.Instrs)+1)}
	for i := plan.Setup; i < len(plan.Instrs); i++ {
		p.work[i+1] = p.work[i] + plan.Instrs[i].Work()
	}
	return p, nil
}

// SetUp runs the plan's setup, unless that has been done. A back end may leave some of it to the first run.
func (p *Program) SetUp(ctx context.Context) (err error) {
	if p.ahead != nil { // which has done the setup, or begins with it
		return nil
	}
	for at := 0; at < p.plan.Setup && !p.ready && err == nil; {
		at, err = p.runBatch(ctx, at)
	}
	p.ready = err == nil
	return err
}

// Set gives an input its values, which last until it is set again. An input that no output depends on is ignored.
func (p *Program) Set(input *ggml.Tensor, data []byte) error {
	if size := input.Type.Bytes(input.Len()); len(data) != size {
		return fmt.Errorf("input %s takes %d bytes, not %d", input.Name, size, len(data))
	}
	for _, part := range p.plan.inputs[input] {
		if err := p.Write(part.Buffer, 0, data[:part.Buffer.Size]); err != nil {
			return err
		}
		data = data[part.Buffer.Size:]
	}
	return nil
}

// Run executes the plan. It passes each output to receive, with its position among Compile's outputs; the data
// is valid during that call only. progress, unless nil, is told the fraction of the work that is done.
func (p *Program) Run(ctx context.Context, receive func(output int, data []byte) error, progress func(float64)) error {
	if err := p.SetUp(ctx); err != nil {
		return err
	}
	defer p.stopAhead()
	instrs := p.plan.Instrs
	for at := p.plan.Setup; at < len(instrs); {
		if in := instrs[at]; in.Op == ggml.OpOutput && p.ahead == nil {
			at++
			if p.Scan != nil && p.Timed == nil && p.plan.Concurrent && at < len(instrs) {
				p.startAhead(ctx, at)
			}
			if err := p.read(in); err != nil {
				return err
			}
			if err := receive(in.Attr.Start, p.output); err != nil {
				return err
			}
			continue
		}
		next, err := p.advance(ctx, at)
		if err != nil {
			return err
		}
		at = next
		if progress != nil {
			progress(p.work[at] / p.work[len(instrs)])
		}
	}
	return nil
}

// advance runs a batch, or waits for those that run ahead. It returns the position of the next instruction.
func (p *Program) advance(ctx context.Context, at int) (int, error) {
	if p.ahead != nil {
		return p.catchUp(ctx)
	}
	return p.runBatch(ctx, at)
}

func (p *Program) runBatch(ctx context.Context, first int) (int, error) {
	if err := ctx.Err(); err != nil {
		return first, err
	}
	began := time.Now()
	if awaiter, ok := p.Executable.(weightAwaiter); ok && p.Waited != nil {
		if err := awaiter.AwaitWeights(ctx, first); err != nil {
			return first, err
		}
		p.Waited(time.Since(began))
		began = time.Now()
	}
	next, err := p.Executable.Run(ctx, first)
	if p.Timed != nil && err == nil {
		p.Timed(p.plan.Instrs[first:next], time.Since(began))
	}
	return next, err
}

func (p *Program) read(output *Instr) error {
	p.output = p.output[:0]
	start := 0
	for _, v := range output.In {
		size := v.Type.Bytes(v.Len())
		drain := func(at int, part []byte) { p.Scan(output.Attr.Start, start+at, part) }
		if p.Scan == nil {
			p.output = slices.Grow(p.output, size)[:start+size]
			drain = func(at int, part []byte) { copy(p.output[start+at:], part) }
		}
		if err := p.Read(v.Buffer, v.Type.Bytes(v.Offset), size, drain); err != nil {
			return err
		}
		start += size
	}
	return nil
}

// Batch is the end of the longest run of instructions from first whose work stays under the limit. It holds at
// least one, and reaches neither an output nor past the setup.
func (p *Plan) Batch(first int, limit float64) int {
	next, work := first+1, p.Instrs[first].Work()
	for ; !p.Unbatched && next != p.Setup && p.Instrs[next].Op != ggml.OpOutput; next++ {
		work += p.Instrs[next].Work()
		if work > limit {
			break
		}
	}
	return next
}
