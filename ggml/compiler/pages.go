package compiler

import "github.com/reel/reel/ggml"

// pager stores a buffer that is larger than an allocation as several. One in the arena is cut into equal pages, and a
// view must then lie within one of them. A weight is simply uploaded as the ranges that its readers need.
type pager struct {
	limit, weightLimit int // bytes
	pages              map[page]*Buffer
	intact             map[*Buffer]bool // made to be read at once, and so never cut
}

type page struct {
	buffer     *Buffer
	start, end int // values
}

// capacity is the number of values in a page. It stays under the limit in bytes also for quantized types, so
// that a kernel can count values with the same integers as bytes.
func (p *pager) capacity(v View) int {
	t, limit := v.Type, p.limit
	if v.Buffer.Weight != nil {
		limit = min(limit, p.weightLimit)
	}
	return min(p.limit, limit/t.Bytes(t.BlockValues())*t.BlockValues()) / Alignment * Alignment
}

func bufferValues(b *Buffer, t ggml.Type) int {
	return b.Size / t.Bytes(t.BlockValues()) * t.BlockValues()
}

func (p *pager) oversize(v View) bool {
	return bufferValues(v.Buffer, v.Type) > p.capacity(v) && !p.intact[v.Buffer]
}

// extent is the range of the buffer's values that the view reaches.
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
	if v.Buffer.Weight != nil {
		return start + n
	}
	return start - start%n + n
}

// fits reports whether one allocation has all of the view.
func (p *pager) fits(v View) bool {
	_, end := v.extent()
	return !p.oversize(v) || end <= p.room(v)
}

// onPage is a view that fits, as a view of its page.
func (p *pager) onPage(v View) View {
	if !p.oversize(v) {
		return v
	}
	start, end := v.extent()
	if v.Buffer.Weight == nil {
		n := p.capacity(v)
		start -= start % n
		end = min(start+n, bufferValues(v.Buffer, v.Type))
	}
	key := page{v.Buffer, start, end}
	if p.pages[key] == nil {
		p.pages[key] = &Buffer{Size: v.Type.Bytes(end - start)}
		if w := v.Buffer.Weight; w != nil {
			p.pages[key].Weight = ggml.Weight(w.Name, w.Type, w.Data[w.Type.Bytes(start):w.Type.Bytes(end)], end-start)
			p.pages[key].Weight.Files = w.Files
		}
	}
	v.Buffer, v.Offset = p.pages[key], v.Offset-start
	return v
}

// runs is a dense view as consecutive views, each in one page.
func (p *pager) runs(v View) (runs []View) {
	v, _ = v.reshaped(v.Len())
	for !p.fits(v) {
		n := p.room(v) - v.Offset
		runs = append(runs, p.onPage(v.between(0, 0, n)))
		v = v.between(0, n, v.Len())
	}
	return append(runs, p.onPage(v))
}
