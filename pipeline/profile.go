package pipeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Profile collects the time that the device spends on each kind of op. Ops then run one at a time and are waited
// for, which adds some microseconds to each. The zero value is ready; a Profile serves one call at a time.
type Profile struct{ ops []OpTime }

// OpTime is the total for ops of one kind and size in one stage.
type OpTime struct {
	Stage Stage
	Op    string // such as "matmul"; these names follow the engine and may change
	Size  string // rows x columns of the result, then the length of each sum if it has one
	Calls int
	Time  time.Duration
	FLOPs float64 // of products, attention and convolutions; 0 for the other ops
}

// Ops lists the totals, longest first.
func (p *Profile) Ops() []OpTime {
	if p == nil {
		return nil
	}
	return slices.SortedStableFunc(slices.Values(p.ops), func(a, b OpTime) int { return cmp.Compare(b.Time, a.Time) })
}

func (p *Profile) add(stage Stage, in *compiler.Instr, took time.Duration) {
	size := fmt.Sprint(in.Out.Len())
	if in.Op != ggml.OpCopy {
		size = fmt.Sprintf("%dx%d", in.Out.Shape[0], in.Out.Shape[1])
	}
	if depth := in.Depth(); depth > 0 {
		size += fmt.Sprint("x", depth)
	}
	at := slices.IndexFunc(p.ops, func(o OpTime) bool { return o.Stage == stage && o.Size == size && o.Op == in.Op.String() })
	if at < 0 {
		at, p.ops = len(p.ops), append(p.ops, OpTime{Stage: stage, Op: in.Op.String(), Size: size})
	}
	p.ops[at].Calls++
	p.ops[at].Time += took
	p.ops[at].FLOPs += in.FLOPs()
}
