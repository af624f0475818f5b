package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// elideCopies lets an instruction store its result where a copy would take it, such as to its rows of a concatenation.
// It leaves alone what depends on weights alone, which could then not be hoisted.
func elideCopies(instrs []*Instr) []*Instr {
	const reach = 48 // instructions. The whole destination takes memory from the first store on
	readers := countReaders(instrs)
	constant := map[*Buffer]bool{}
	producers := map[*Buffer]int{} // the position of each candidate, by its result
	for at, in := range instrs {
		varies := false
		in.Reads(func(b *Buffer) { varies = varies || (b.Weight == nil && !constant[b]) })
		in.Writes(func(b *Buffer) {
			earlier, written := constant[b]
			constant[b] = !varies && (earlier || !written)
		})
		if in.Op != ggml.OpCopy {
			if varies && in.Op != ggml.OpOutput && len(in.Aux) == 0 && in.Out.whole() {
				producers[in.Out.Buffer] = at
			}
			continue
		}
		src, dst := in.In[0], in.Out
		from, ok := producers[src.Buffer]
		if !ok || at-from > reach || readers[src.Buffer] != 1 || !src.whole() {
			continue
		}
		out := &instrs[from].Out
		if dst.dense() && !dst.whole() && dst.Type == out.Type && dst.Type.Bytes(dst.Offset)%Alignment == 0 {
			out.Buffer, out.Offset = dst.Buffer, dst.Offset
			instrs[at] = nil
		}
	}
	return slices.DeleteFunc(instrs, func(in *Instr) bool { return in == nil })
}
