package ggml

import (
	"cmp"
	"slices"
)

// Alignment is the multiple, in bytes, at which blocks start. It suits every device's widest access.
const Alignment = 256

// Aligned rounds a size up to the Alignment.
func Aligned(size int) int { return (size + Alignment - 1) / Alignment * Alignment }

// place lists the plan's weights and gives every other block a range of the arena, which it holds from its
// first write to its last read. Inputs hold theirs for good, so that they last from run to run.
func (p *Plan) place(guard int) {
	readers := countReaders(p.Instrs)
	space := arena{end: Aligned(guard)}
	placed := map[*Block]bool{}
	place := func(b *Block) {
		switch {
		case placed[b]:
		case b.Weight != nil:
			p.Weights = append(p.Weights, b)
		default:
			b.Offset = space.take(Aligned(b.Size + guard))
			p.Blocks = append(p.Blocks, b)
		}
		placed[b] = true
	}
	for _, b := range p.inputs {
		readers[b]++
		place(b)
	}
	for _, in := range p.Instrs {
		if in.Out.Block != nil {
			place(in.Out.Block)
		}
		in.reads(func(b *Block) {
			place(b)
			if readers[b]--; readers[b] == 0 && b.Weight == nil && guard == 0 {
				space.release(gap{b.Offset, Aligned(b.Size)})
			}
		})
	}
	p.Arena = space.end
}

type gap struct{ offset, size int }

// arena hands out byte ranges, reusing the smallest gap that fits.
type arena struct {
	gaps []gap // by offset, never adjacent
	end  int
}

func (a *arena) take(size int) (offset int) {
	best := -1
	for i, g := range a.gaps {
		if g.size >= size && (best < 0 || g.size < a.gaps[best].size) {
			best = i
		}
	}
	if best < 0 {
		a.release(gap{a.end, size}) // joins a gap at the end, if there is one
		best = len(a.gaps) - 1
		a.gaps[best].size = size
		a.end = a.gaps[best].offset + size
	}
	g := a.gaps[best]
	if a.gaps[best] = (gap{g.offset + size, g.size - size}); g.size == size {
		a.gaps = slices.Delete(a.gaps, best, best+1)
	}
	return g.offset
}

func (a *arena) release(g gap) {
	at, _ := slices.BinarySearchFunc(a.gaps, g, func(x, y gap) int { return cmp.Compare(x.offset, y.offset) })
	a.gaps = slices.Insert(a.gaps, at, g)
	for _, i := range []int{at, at - 1} {
		if i >= 0 && i+1 < len(a.gaps) && a.gaps[i].offset+a.gaps[i].size == a.gaps[i+1].offset {
			a.gaps[i].size += a.gaps[i+1].size
			a.gaps = slices.Delete(a.gaps, i+1, i+2)
		}
	}
}
