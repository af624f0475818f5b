package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// assignStreams moves to the side stream the instructions that are too small to fill a device, such as those of the
// audio tokens. It leaves out those that lead from one large instruction to the next, because nothing could run beside them.
func (p *Plan) assignStreams() {
	const maxValues, maxFLOPs = 1 << 21, 1e10
	var waiting []*Instr       // the small instructions that depend on the last large one
	late := map[*Buffer]bool{} // the results of that one and of those
	markLate := func(b *Buffer) { late[b] = true }
	for _, in := range p.Instrs[p.Setup:] {
		in.Side = in.Op != ggml.OpOutput && max(in.Out.Len(), in.In[0].Len()) <= maxValues && in.FLOPs() <= maxFLOPs
		if in.Side {
			if anyOf(in.Reads, late) {
				waiting = append(waiting, in)
				in.Writes(markLate)
			}
			continue
		}
		needed := map[*Buffer]bool{}
		need := func(b *Buffer) { needed[b] = true }
		in.Reads(need)
		for _, earlier := range slices.Backward(waiting) {
			if anyOf(earlier.Writes, needed) {
				earlier.Side = false
				earlier.Reads(need)
			}
		}
		waiting = nil
		clear(late)
		in.Writes(markLate)
	}
}

// anyOf reports whether Instr.Reads or Instr.Writes visits a buffer of the set.
func anyOf(each func(func(*Buffer)), set map[*Buffer]bool) (found bool) {
	each(func(b *Buffer) { found = found || set[b] })
	return found
}

// How the side stream uses a buffer. Buffers share memory only if that is the same, or one stream would keep
// waiting for the other to be done with it.
const (
	sideWrites = 1 << iota
	sideReads
)

func (p *Plan) sideUse() map[*Buffer]int {
	use := map[*Buffer]int{}
	for _, in := range p.Instrs {
		if in.Side {
			in.Writes(func(b *Buffer) { use[b] |= sideWrites })
			in.Reads(func(b *Buffer) { use[b] |= sideReads })
		}
	}
	return use
}

// handovers are the buffers that the side stream writes for the main one. Their memory is reused only some time after
// its last use, or the side stream would wait for the main one before each write, and the main one for that write.
type handovers struct {
	buffers map[*Buffer]bool
	delayed []*Buffer // unused but not yet free, oldest first
	bytes   int       // of those
}

func (p *Plan) handovers(sideUse map[*Buffer]int) *handovers {
	h := &handovers{buffers: map[*Buffer]bool{}}
	for _, in := range p.Instrs {
		in.Reads(func(b *Buffer) {
			if !in.Side && in.Op != ggml.OpOutput && sideUse[b]&sideWrites != 0 {
				h.buffers[b] = true
			}
		})
	}
	return h
}

// retire takes a buffer after its last use, and returns those whose memory can now be used again.
func (h *handovers) retire(b *Buffer) (free []*Buffer) {
	const delayedBytes = 8 << 20
	if !h.buffers[b] {
		return []*Buffer{b}
	}
	h.delayed = append(h.delayed, b)
	h.bytes += b.Size
	for h.bytes > delayedBytes {
		free = append(free, h.delayed[0])
		h.bytes -= h.delayed[0].Size
		h.delayed = h.delayed[1:]
	}
	return free
}
