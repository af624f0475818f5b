package compiler

import (
	"context"

	"github.com/reel/reel/ggml"
)

// runAhead is a goroutine that runs a program up to its next output, while the caller plans other graphs or reads the
// last output. It calls none of the program's callbacks.
type runAhead struct {
	stop context.CancelFunc
	done chan struct{}
	next int // the instruction that it has reached
	err  error
}

// Start begins a run in the background, if the plan is Concurrent. Its inputs must be set. Run then completes it.
func (p *Program) Start(ctx context.Context) {
	switch {
	case !p.plan.Concurrent:
	case p.ready:
		p.startAhead(ctx, p.plan.Setup)
	default:
		p.startAhead(ctx, 0)
	}
}

func (p *Program) startAhead(ctx context.Context, first int) {
	ctx, stop := context.WithCancel(ctx)
	a := &runAhead{stop: stop, done: make(chan struct{}), next: first}
	p.ahead = a
	go func() {
		defer close(a.done)
		for a.err == nil && a.next < len(p.plan.Instrs) && p.plan.Instrs[a.next].Op != ggml.OpOutput {
			if a.err = ctx.Err(); a.err == nil {
				a.next, a.err = p.Executable.Run(ctx, a.next)
			}
		}
	}()
}

// catchUp waits for the goroutine, and returns the position that it has reached.
func (p *Program) catchUp(ctx context.Context) (int, error) {
	a := p.ahead
	defer a.stop()
	defer context.AfterFunc(ctx, a.stop)()
	<-a.done
	p.ahead = nil
	p.ready = p.ready || a.err == nil
	return a.next, a.err
}

// stopAhead ends the goroutine, if there is one. Nobody wants its result any more.
func (p *Program) stopAhead() {
	if p.ahead != nil {
		p.ahead.stop()
		<-p.ahead.done
		p.ahead = nil
	}
}

// Close takes the plan off the device.
func (p *Program) Close() error {
	p.stopAhead()
	return p.Executable.Close()
}
