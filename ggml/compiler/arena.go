package compiler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/reel/reel/ggml"
)

// Alignment is the multiple, in bytes, at which buffers start. It suits every device's widest access.
const Alignment = 256

// Aligned rounds a size up to the Alignment.
func Aligned(size int) int { return (size + Alignment - 1) / Alignment * Alignment }

// countUses counts the reads and writes of each buffer. Those that must last from run to run, the inputs and what the
// setup leaves for the other instructions, get one use more, which never comes.
func (p *Plan) countUses() map[*Buffer]int {
	uses := countReaders(p.Instrs)
	for _, in := range p.Instrs {
		in.Writes(func(b *Buffer) { uses[b]++ })
	}
	readInEachRun := countReaders(p.Instrs[p.Setup:])
	for _, in := range p.Instrs[:p.Setup] {
		in.Writes(func(b *Buffer) { uses[b] += min(readInEachRun[b], 1) })
	}
	for _, parts := range p.inputs {
		for _, part := range parts {
			uses[part.Buffer]++
		}
	}
	return uses
}

// place lists the plan's weights and gives every other buffer a range of the arena, which it holds from its
// first write to its last use.
func (p *Plan) place() {
	uses := p.countUses()
	sideUse := p.sideUse()
	handovers := p.handovers(sideUse)
	spaces := make([]arena, sideWrites|sideReads+1) // one for each kind of sideUse
	for i := range spaces {
		spaces[i] = arena{limit: p.allocationLimit(), lead: Aligned(p.Guard)}
	}
	placed := make(map[*Buffer]gap, len(uses))
	place := func(b *Buffer) {
		if _, ok := placed[b]; ok {
			return
		}
		if b.Weight != nil {
			placed[b] = gap{}
			p.Weights = append(p.Weights, b)
			return
		}
		placed[b] = spaces[sideUse[b]].take(Aligned(b.Size + p.Guard))
		p.Buffers = append(p.Buffers, b)
	}
	use := func(b *Buffer) {
		place(b)
		uses[b]--
		if uses[b] == 0 && b.Weight == nil && p.Guard == 0 {
			for _, free := range handovers.retire(b) {
				spaces[sideUse[free]].release(placed[free])
			}
		}
	}
	for _, input := range slices.SortedFunc(maps.Keys(p.inputs), ggml.ByAge) {
		for _, part := range p.inputs[input] {
			place(part.Buffer)
		}
	}
	lastOutput := &Instr{}
	for at, in := range p.Instrs {
		if at == p.Setup && p.DefersSetup {
			for i := range spaces {
				spaces[i].gaps = nil
			}
		}
		if in.Op == ggml.OpOutput && p.Concurrent {
			lastOutput.Reads(use)
			lastOutput = in
			in.Reads(place)
			continue
		}
		in.Writes(place) // before any operand is released, so that no result overlaps one
		in.Reads(use)
		in.Writes(use)
	}

	firstSegment := make([]int, len(spaces))
	for i, space := range spaces {
		firstSegment[i] = len(p.Segments)
		for _, size := range space.sizes {
			p.Segments = append(p.Segments, Segment{p.Arena, size})
			p.Arena += size
		}
	}
	for _, b := range p.Buffers {
		segment := p.Segments[firstSegment[sideUse[b]]+placed[b].segment]
		b.Offset = segment.Offset + placed[b].offset
	}
}

type gap struct{ segment, offset, size int }

// arena hands out byte ranges, reusing the smallest gap that fits. It grows in segments, each an allocation.
type arena struct {
	limit int   // on the size of a segment, unless it holds a single range
	lead  int   // bytes left free at the start of each
	gaps  []gap // in order, never adjacent
	sizes []int
}

func (a *arena) take(size int) gap {
	best := -1
	for i, g := range a.gaps {
		if g.size >= size && (best < 0 || g.size < a.gaps[best].size) {
			best = i
		}
	}
	if best < 0 {
		return a.grow(size)
	}
	g := a.gaps[best]
	a.gaps[best] = gap{g.segment, g.offset + size, g.size - size}
	if g.size == size {
		a.gaps = slices.Delete(a.gaps, best, best+1)
	}
	return gap{g.segment, g.offset, size}
}

// grow lengthens the last segment, from a gap at its end if there is one, or else starts another.
func (a *arena) grow(size int) gap {
	last := len(a.sizes) - 1
	if last >= 0 {
		start, kept := a.sizes[last], len(a.gaps)
		if kept > 0 && a.gaps[kept-1].segment == last && a.gaps[kept-1].offset+a.gaps[kept-1].size == start {
			start, kept = a.gaps[kept-1].offset, kept-1
		}
		if start+size <= a.limit {
			a.sizes[last] = start + size
			a.gaps = a.gaps[:kept]
			return gap{last, start, size}
		}
	}
	a.sizes = append(a.sizes, a.lead+size)
	return gap{last + 1, a.lead, size}
}

func (a *arena) release(g gap) {
	at, _ := slices.BinarySearchFunc(a.gaps, g, func(x, y gap) int {
		return cmp.Or(cmp.Compare(x.segment, y.segment), cmp.Compare(x.offset, y.offset))
	})
	a.gaps = slices.Insert(a.gaps, at, g)
	for _, i := range []int{at, at - 1} {
		if i < 0 || i+1 >= len(a.gaps) {
			continue
		}
		this, next := &a.gaps[i], a.gaps[i+1]
		if this.segment == next.segment && this.offset+this.size == next.offset {
			this.size += next.size
			a.gaps = slices.Delete(a.gaps, i+1, i+2)
		}
	}
}
