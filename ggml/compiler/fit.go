package compiler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
)

const (
	usefulRing      = 768 << 20 // holds a block of the largest model for all passes of a step
	largestStreamed = 128 << 20 // a larger weight is split
)

// MemoryError says that a plan cannot be made small enough for a device. It wraps ErrOutOfMemory.
type MemoryError struct{ Need, Free int }

func (e *MemoryError) Error() string {
	return fmt.Sprintf("it needs %d MiB and %d MiB are free", (e.Need+1<<20-1)>>20, e.Free>>20)
}

func (*MemoryError) Unwrap() error { return ErrOutOfMemory }

// Fit plans the outputs for the memory that is free. Weights that do not fit are streamed. If there is memory to
// spare and the weights serve many times, what depends on them alone is computed once.
func Fit(backend Backend, target Target, free int, reused bool, outputs ...*ggml.Tensor) (*Plan, error) {
	// A job far beyond the device would be split into millions of instructions before that showed.
	large := func(t *ggml.Tensor) bool { return t.Op > ggml.OpCopy && t.Len() > free/16 }
	graph := ggml.Ancestors(outputs)
	if slices.ContainsFunc(graph, large) {
		whole := target
		whole.MaxBuffer, whole.MaxWork = 0, 0
		need := Compile(whole, outputs...).Arena
		if need > 2*free {
			return nil, &MemoryError{need, free}
		}
	}
	target.DefersSetup = target.StreamsWeights        // the first run can then start while weights are uploaded
	hoists := reused && target.MatrixType != ggml.F32 // beside F32 matmuls, dequantizing costs next to nothing
	if hoists {
		if plan := fitAmply(backend, target, free, graph, outputs); plan != nil {
			return plan, nil
		}
	}
	plan, err := fit(backend, target, free, hoists, outputs)
	if err != nil && target.DefersSetup && plan.Setup > 0 {
		target.DefersSetup = false
		plan, err = fit(backend, target, free, hoists, outputs)
	}
	if err != nil {
		return nil, err
	}
	return plan, nil
}

// FitOnce is Fit for a graph that runs once and reads each weight in one place. Large weights then only pass through the
// device: allocating and freeing room for all of them takes some drivers longer than the upload.
func FitOnce(backend Backend, target Target, free int, outputs ...*ggml.Tensor) (*Plan, error) {
	const budget = 2 * usefulRing
	if stored, _ := weightBytes(target, ggml.Ancestors(outputs)); target.StreamsWeights && stored > 2*budget {
		streaming := target
		streaming.DefersSetup, streaming.MaxWeight = true, largestStreamed
		plan := Compile(streaming, outputs...)
		if plan.stream(budget); backend.Memory(plan) <= free {
			return plan, nil
		}
	}
	return Fit(backend, target, free, false, outputs...)
}

// weightBytes is the size of a graph's weights as they are stored, and as matmuls take them.
func weightBytes(target Target, graph []*ggml.Tensor) (stored, dequantized int) {
	for _, t := range graph {
		if t.Op == ggml.OpWeight {
			stored += t.Type.Bytes(t.Len())
			dequantized += target.MatrixType.Bytes(t.Len())
		}
	}
	return stored, dequantized
}

// fitAmply saves compiling twice where memory is plentiful. It gives nil if it is not.
func fitAmply(backend Backend, target Target, free int, graph, outputs []*ggml.Tensor) *Plan {
	stored, dequantized := weightBytes(target, graph)
	if stored+dequantized > free/4*3 {
		return nil
	}
	target.HoistBytes = min(free-stored, cmp.Or(target.MaxHoistBytes, free))
	plan := Compile(target, outputs...)
	if backend.Memory(plan) > free-free/8 {
		return nil
	}
	return plan
}

// fit gives its smallest plan along with a MemoryError.
func fit(backend Backend, target Target, free int, hoists bool, outputs []*ggml.Tensor) (*Plan, error) {
	plan := Compile(target, outputs...)
	spare := free - backend.Memory(plan)
	switch {
	case spare >= 0 && hoists:
		target.HoistBytes = min(spare-spare/8, cmp.Or(target.MaxHoistBytes, spare))
		hoisted := Compile(target, outputs...)
		if backend.Memory(hoisted) <= free {
			plan = hoisted
		}
	case spare < 0 && target.StreamsWeights:
		smallest := max(64<<10, plan.ResidentBytes()/4096) // or a job that cannot fit would take minutes to plan
		target.MaxWeight = min(max((free-plan.Arena)/16, smallest), largestStreamed)
		plan = Compile(target, outputs...)
		plan.stream(free - (backend.Memory(plan) - plan.ResidentBytes()))
	}
	if need := backend.Memory(plan); need > free {
		return plan, &MemoryError{need, free}
	}
	return plan, nil
}

// stream divides a budget of bytes between the ring and the weights that stay. Those are spread evenly over the plan, so
// that the upload of the others is too.
func (p *Plan) stream(budget int) {
	largest := 0
	for _, in := range p.Instrs {
		size := 0
		in.Reads(func(b *Buffer) {
			if b.Weight != nil {
				size += Aligned(b.Size)
			}
		})
		largest = max(largest, size)
	}
	p.Ring = Aligned(max(4*largest, min(usefulRing, budget/2)))
	if limit := p.allocationLimit(); p.Ring > limit {
		p.Ring = (p.Ring + limit - 1) / limit * limit
	}
	fraction := float64(budget-p.Ring) / float64(p.ResidentBytes()) // of the weights that can stay
	credit := 0.0
	for _, b := range p.Weights {
		size := float64(Aligned(b.Size))
		credit += fraction * size
		if credit >= size {
			credit -= size
		} else {
			b.Streamed = true
		}
	}
}

// ResidentBytes is the space taken by the weights that are not streamed.
func (p *Plan) ResidentBytes() (size int) {
	for _, b := range p.Weights {
		if !b.Streamed {
			size += Aligned(b.Size)
		}
	}
	return size
}
