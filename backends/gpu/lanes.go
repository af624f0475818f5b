package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// lanes orders the two queues of a batch where, and only where, they touch the same memory.
type lanes struct {
	// unawaited has, for each lane, its instructions since the last that the other lane waited for.
	unawaited [2][]issued
}

// trifleWork is about that of moving 130,000 values.
const trifleWork = 1 << 23

type issued struct {
	*compiler.Instr
	last int // its last launch in the batch
}

// add appends an instruction's launches to a batch.
func (l *lanes) add(batch []Launch, in *compiler.Instr, launches []Launch) []Launch {
	own, other := &l.unawaited[flag(in.Side)], &l.unawaited[flag(!in.Side)]
	for i := range launches {
		launches[i].Side = in.Side
	}
	for i, earlier := range slices.Backward(*other) {
		if overwrites(in, earlier.Instr) || overwrites(earlier.Instr, in) {
			// Each wait stalls a lane for some microseconds, so one also covers the trifles that follow.
			for i+1 < len(*other) && (*other)[i+1].last == (*other)[i].last+1 && (*other)[i+1].Work() <= trifleWork {
				i++
			}
			launches[0].After, *other = new((*other)[i].last), (*other)[i+1:]
			break
		}
	}
	batch = append(batch, launches...)
	*own = append(*own, issued{in, len(batch) - 1})
	return batch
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
