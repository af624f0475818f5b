package ggml

// pager stores a block that is larger than a buffer as several. One in the arena is cut into equal pages, and a
// view must then lie within one of them. A weight is simply uploaded as the ranges that its readers need.
type pager struct {
	limit, weightLimit int // bytes
	pages              map[page]*Block
	intact             map[*Block]bool // made to be read at once, and so never cut
}

type page struct {
	block      *Block
	start, end int // values
}

// capacity is the number of values in a page. It stays under the limit in bytes also for quantised types, so
// that a kernel can count values with the same integers as bytes.
func (p *pager) capacity(v View) int {
	t, limit := v.Type, p.limit
	if v.Block.Weight != nil {
		limit = min(limit, p.weightLimit)
	}
	return min(p.limit, limit/t.Bytes(t.BlockValues())*t.BlockValues()) / Alignment * Alignment
}

func blockValues(b *Block, t Type) int { return b.Size / t.Bytes(t.BlockValues()) * t.BlockValues() }

func (p *pager) oversize(v View) bool {
	return blockValues(v.Block, v.Type) > p.capacity(v) && !p.intact[v.Block]
}

// extent is the range of the block's values that the view reaches.
func (v View) extent() (start, end int) {
	start, end = v.Offset, v.Offset+1
	for axis, size := range v.Shape {
		reach := (size - 1) * v.Strides[axis]
		start, end = start+min(reach, 0), end+max(reach, 0)
	}
	return start, end
}

// room is how far a view that starts where v does may reach.
func (p *pager) room(v View) (end int) {
	start, _ := v.extent()
	n := p.capacity(v)
	if v.Block.Weight != nil {
		return start + n
	}
	return start - start%n + n
}

// fits reports whether one buffer has all of the view.
func (p *pager) fits(v View) bool {
	_, end := v.extent()
	return !p.oversize(v) || end <= p.room(v)
}

// located is a view that fits, as a view of its page.
func (p *pager) located(v View) View {
	if !p.oversize(v) {
		return v
	}
	start, end := v.extent()
	if n := p.capacity(v); v.Block.Weight == nil {
		start -= start % n
		end = min(start+n, blockValues(v.Block, v.Type))
	}
	key := page{v.Block, start, end}
	if p.pages[key] == nil {
		p.pages[key] = &Block{Size: v.Type.Bytes(end - start)}
		if w := v.Block.Weight; w != nil {
			p.pages[key].Weight = Weight(w.Name, w.Type, w.Data[w.Type.Bytes(start):w.Type.Bytes(end)], end-start)
			p.pages[key].Weight.Forget = w.Forget
		}
	}
	v.Block, v.Offset = p.pages[key], v.Offset-start
	return v
}

// runs is a dense view as consecutive views, each in one page.
func (p *pager) runs(v View) (runs []View) {
	for v, _ = v.reshaped(v.Len()); !p.fits(v); {
		n := p.room(v) - v.Offset
		runs, v = append(runs, p.located(v.between(0, 0, n))), v.between(0, n, v.Len())
	}
	return append(runs, p.located(v))
}
