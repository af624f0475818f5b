package compiler

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
)

// hoist moves instructions that depend on weights alone to the front of the plan, to be run once, until their
// results fill the budget of bytes. Those are dequantized, reordered and merged weights, and tables of angles.
// What the lowering has meant for the setup moves there in any case.
func (p *Plan) hoist(budget int) {
	if budget == 0 {
		setup := slices.DeleteFunc(slices.Clone(p.Instrs), func(in *Instr) bool { return !in.hoisted })
		p.Instrs = append(setup, slices.DeleteFunc(p.Instrs, func(in *Instr) bool { return in.hoisted })...)
		return
	}
	h := &hoister{
		budget:     budget,
		writers:    map[*Buffer]int{},
		readers:    countReaders(p.Instrs),
		constant:   map[*Buffer]bool{},
		required:   map[*Buffer]bool{},
		byKey:      map[string]*Instr{},
		duplicates: map[*Buffer]*Buffer{},
	}
	for _, in := range p.Instrs {
		in.Writes(func(b *Buffer) { h.writers[b]++ })
	}
	perRun := slices.DeleteFunc(p.Instrs, h.take)
	p.Instrs = append(h.setup, perRun...)
}

type hoister struct {
	budget   int
	writers  map[*Buffer]int
	readers  map[*Buffer]int  // counts only the instructions that are not hoisted
	constant map[*Buffer]bool // the results of the setup that count against the budget
	required map[*Buffer]bool // and those that it has in any case
	// Each use of a weight dequantizes it anew, so the same instruction comes many times. Only the first is kept, and
	// duplicates leads from the results of the others to its results.
	byKey      map[string]*Instr
	duplicates map[*Buffer]*Buffer
	setup      []*Instr
}

// take reports whether an instruction has moved to the setup, or repeats one that is there.
func (h *hoister) take(in *Instr) bool {
	if in.hoisted {
		in.Writes(func(b *Buffer) { h.required[b] = true })
		h.setup = append(h.setup, in)
		return true
	}
	hoistable := in.Op != ggml.OpOutput
	for _, v := range in.operands() {
		if first := h.duplicates[v.Buffer]; first != nil {
			v.Buffer = first
		}
		hoistable = hoistable && (v.Buffer.Weight != nil || h.constant[v.Buffer] || h.required[v.Buffer])
	}
	size := 0
	in.Writes(func(b *Buffer) {
		hoistable = hoistable && h.writers[b] == 1
		size += Aligned(b.Size)
	})
	if !hoistable {
		return false
	}

	key := in.key()
	switch first := h.byKey[key]; {
	case first != nil:
		for i, v := range in.results() {
			kept := first.results()[i].Buffer
			h.duplicates[v.Buffer] = kept
			h.addReaders(kept, h.readers[v.Buffer])
		}
	case size <= h.budget:
		h.budget -= size
		in.hoisted = true
		in.Writes(func(b *Buffer) { h.constant[b] = true })
		h.byKey[key] = in
		h.setup = append(h.setup, in)
	default:
		return false
	}
	in.Reads(func(b *Buffer) { h.addReaders(b, -1) })
	return true
}

// addReaders keeps the budget in step with a buffer's readers: a result that only the setup reads costs nothing.
func (h *hoister) addReaders(b *Buffer, more int) {
	before := min(h.readers[b], 1)
	h.readers[b] += more
	if h.constant[b] {
		h.budget -= (min(h.readers[b], 1) - before) * Aligned(b.Size)
	}
}

// key is equal for instructions that give the same results.
func (in *Instr) key() string {
	text := fmt.Append(nil, in.Op, in.Attr, in.Quantization)
	for _, op := range in.Epilogue {
		text = fmt.Append(text, op.Func, op.Value, op.Operand.Buffer != nil, op.Index.Buffer != nil)
	}
	for _, v := range in.operands() {
		text = fmt.Appendf(text, "%p", v.Buffer)
	}
	for _, v := range in.Views() {
		text = fmt.Append(text, v.Type, v.Offset, v.Shape, v.Strides)
	}
	return string(text)
}
