package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// streamOrder makes the main and the side stream of a batch wait for each other where, and only where, they touch the
// same memory.
type streamOrder struct {
	// unawaited has, for each stream, its instructions since the last that the other stream waited for.
	unawaited [2][]issued
}

// tinyWork is about that of moving 130,000 values.
const tinyWork = 1 << 23

type issued struct {
	*compiler.Instr
	last int // its last launch in the batch
}

// add appends an instruction's launches to a batch.
func (s *streamOrder) add(batch []Launch, in *compiler.Instr, launches []Launch) []Launch {
	own, other := flag(in.Side), flag(!in.Side)
	for i := range launches {
		launches[i].Side = in.Side
	}
	pending := s.unawaited[other]
	if i := lastToAwait(pending, in); i >= 0 {
		launches[0].After = new(pending[i].last)
		s.unawaited[other] = pending[i+1:]
	}
	batch = append(batch, launches...)
	s.unawaited[own] = append(s.unawaited[own], issued{in, len(batch) - 1})
	return batch
}

// lastToAwait is the position of the last of the other stream's instructions that one has to wait for, or -1.
func lastToAwait(pending []issued, in *compiler.Instr) int {
	for i, earlier := range slices.Backward(pending) {
		if !overwrites(in, earlier.Instr) && !overwrites(earlier.Instr, in) {
			continue
		}
		// Each wait stalls a stream for some microseconds, so one also covers the tiny instructions that follow.
		for i+1 < len(pending) && pending[i+1].last == pending[i].last+1 && pending[i+1].Work() <= tinyWork {
			i++
		}
		return i
	}
	return -1
}

// overwrites reports whether a writes memory that b uses. Reductions may share the scratch space.
func overwrites(a, b *compiler.Instr) bool {
	found := a.Op == ggml.OpReduce && b.Op == ggml.OpReduce
	a.Writes(func(out *compiler.Buffer) {
		check := func(used *compiler.Buffer) {
			found = found || (used.Weight == nil && used.Offset < out.Offset+out.Size && out.Offset < used.Offset+used.Size)
		}
		b.Writes(check)
		b.Reads(check)
	})
	return found
}
