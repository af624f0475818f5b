package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// No tile of a matmul or of attention has a whole row, which a scale for the row would need. So their epilogues
// quantize with a scale for each run of a rotation, and the next matmul rescales its sums from run to run.

// RunValues is the length of those runs.
const RunValues = longRotation

// StoresRuns reports whether the instruction is a matmul or an attention that quantizes its result.
func (in *Instr) StoresRuns() bool {
	return (in.Op == ggml.OpMatMul || in.Op == ggml.OpAttention) && len(in.Aux) > 0
}

// KeepsResult reports whether it stores that result too, and not only the codes.
func (in *Instr) KeepsResult() bool { return in.StoresRuns() && len(in.Aux) == 2 }

// TakesRuns reports whether the instruction is a matmul of such a result.
func (in *Instr) TakesRuns() bool {
	return in.Op == ggml.OpMatMul && len(in.In) == 3 && !in.StoresRuns()
}

// runFusion is the state of quantizeInEpilogues.
type runFusion struct {
	slots            [][]*Instr        // what now stands for each of the plan's instructions
	writers, readers map[*Buffer][]int // the slots that use each buffer of an OpQuantize
	accepts          func(replaced *Instr, by []*Instr) bool
}

// quantizeInEpilogues drops each OpQuantize whose work the instructions before and after it can take on. It follows
// splitting, so there may be several of either.
func (p *Plan) quantizeInEpilogues() {
	instrs := p.Instrs[p.Setup:]
	f := runFusion{writers: map[*Buffer][]int{}, readers: map[*Buffer][]int{}, accepts: p.RunScaled}
	for _, in := range instrs {
		f.slots = append(f.slots, []*Instr{in})
		if isPlainQuantize(in) {
			for _, b := range []*Buffer{in.In[0].Buffer, in.Out.Buffer, in.Aux[0].Buffer} {
				f.writers[b], f.readers[b] = nil, nil
			}
		}
	}
	for at, in := range instrs {
		in.Writes(func(b *Buffer) { note(f.writers, b, at) })
		in.Reads(func(b *Buffer) { note(f.readers, b, at) })
	}
	for at, in := range instrs {
		if !isPlainQuantize(in) {
			continue
		}
		fused := f.takeOver(in, false)
		if fused == nil {
			fused = f.takeOver(in, true)
		}
		for slot, replacements := range fused {
			f.slots[slot], f.slots[at] = replacements, nil
		}
	}
	p.Instrs = append(p.Instrs[:p.Setup], slices.Concat(f.slots...)...)
}

// note adds a slot to a buffer's list, if it has one.
func note(lists map[*Buffer][]int, b *Buffer, at int) {
	if list, tracked := lists[b]; tracked {
		lists[b] = append(list, at)
	}
}

// isPlainQuantize reports whether the instruction only quantizes rows of a result of other instructions, in whole runs.
func isPlainQuantize(in *Instr) bool {
	if in.Op != ggml.OpQuantize || in.Attr.Normalize || len(in.Epilogue) > 0 {
		return false
	}
	x := in.In[0]
	return x.Buffer.Weight == nil && x.inRowsOf(x.Shape[1]) && in.Out.whole() && in.Aux[0].whole() &&
		x.Shape[1]%RunValues == 0 && in.Attr.Rotation%RunValues == 0
}

// inRowsOf reports whether the view is some whole rows of its buffer, if those have that many values.
func (v View) inRowsOf(width int) bool {
	return v.dense() && v.Offset%width == 0 && v.Len()%width == 0
}

func (v View) overlaps(other View) bool {
	start, end := v.extent()
	otherStart, otherEnd := other.extent()
	return v.Buffer == other.Buffer && start < otherEnd && otherStart < end
}

// takeOver gives the new contents of the slots whose instructions make an OpQuantize needless, or nil. Unless they
// `keep` its input, that never goes to memory, and is only rounded to BF16.
func (f runFusion) takeOver(quantize *Instr, keep bool) map[int][]*Instr {
	x, codes, rowScales := quantize.In[0], quantize.Out, quantize.Aux[0].Buffer
	needed := x.Type != ggml.BF16 || f.othersRead(quantize)
	if (needed && !keep) || !slices.Equal(f.readers[codes.Buffer], f.readers[rowScales]) {
		return nil
	}
	width := x.Shape[1]
	scales := newView(ggml.F32, []int{width / RunValues, x.Shape[0]})

	fused, stored := map[int][]*Instr{}, 0
	for _, at := range f.writers[x.Buffer] {
		for _, writer := range f.slots[at] {
			if !writer.Out.overlaps(x) {
				fused[at] = append(fused[at], writer)
				continue
			}
			if !writer.Out.inRowsOf(width) || !writer.canStoreRuns(width) {
				return nil
			}
			inside, parts := writer.cutAround(x)
			stored += inside.Out.Len()
			inside.storeRuns(quantize, scales, keep)
			if !f.accepts(writer, parts) {
				return nil
			}
			fused[at] = append(fused[at], parts...)
		}
	}
	for _, at := range f.readers[codes.Buffer] {
		reader := f.slots[at][0] // only attention is cut
		if reader.Op != ggml.OpMatMul || !reader.In[0].inRowsOf(width) || reader.StoresRuns() || reader.Epilogue[0].Operand.Buffer != rowScales {
			return nil
		}
		in := reader.clone()
		in.In, in.Epilogue = append(in.In, scalesFor(in.In[0], scales)), in.Epilogue[1:]
		fused[at] = []*Instr{in}
		if !f.accepts(reader, fused[at]) {
			return nil
		}
	}
	if stored != x.Len() {
		return nil
	}
	return fused
}

// othersRead reports whether any other instruction reads the input of an OpQuantize.
func (f runFusion) othersRead(quantize *Instr) bool {
	x := quantize.In[0]
	for _, at := range f.readers[x.Buffer] {
		for _, in := range f.slots[at] {
			if in != quantize && slices.ContainsFunc(in.operands(), func(v *View) bool { return v.overlaps(x) }) {
				return true
			}
		}
	}
	return false
}

// cutAround gives a copy of the instruction in up to three parts, of which one writes just the rows that are in x. That
// is for joint attention, whose text and image tokens go on to different matmuls.
func (in *Instr) cutAround(x View) (inside *Instr, parts []*Instr) {
	width := x.Shape[1]
	whole, tokens := in.unfolded(), in.Out.Len()/width
	start := (x.Offset - in.Out.Offset) / width
	start, end := max(start, 0), min(start+x.Shape[0], tokens)
	if start > 0 {
		parts = append(parts, whole.chunk(0, 0, start).folded())
	}
	inside = whole.chunk(0, start, end).folded()
	parts = append(parts, inside)
	if end < tokens {
		parts = append(parts, whole.chunk(0, end, tokens).folded())
	}
	return inside, parts
}

// storeRuns makes an instruction that writes some of an OpQuantize's input write its codes, and their part of the scales.
func (in *Instr) storeRuns(quantize *Instr, scales View, keep bool) {
	codes := in.Out
	codes.Buffer, codes.Type = quantize.Out.Buffer, quantize.Out.Type
	codes.Offset -= quantize.In[0].Offset
	in.In = append(in.In, quantize.In[1:]...)
	in.Aux, in.Attr.Rotation = []View{scalesFor(codes, scales)}, quantize.Attr.Rotation
	if keep {
		in.Aux = append(in.Aux, codes)
	} else {
		in.Out = codes
	}
}

// scalesFor is the part of the scales [runs, tokens] for some whole rows of the codes.
func scalesFor(codes, scales View) View {
	width := scales.Shape[0] * RunValues
	return scales.between(1, codes.Offset/width, (codes.Offset+codes.Len())/width)
}

// canStoreRuns reports whether the instruction is an 8-bit matmul, or a plain attention, whose result has that many
// values for each token. Attention with int8 scores is slower if it quantizes.
func (in *Instr) canStoreRuns(width int) bool {
	if in.StoresRuns() { // for another OpQuantize of the same result
		return false
	}
	if in.Op == ggml.OpAttention {
		return len(in.In) == 3 && count(in.In[0].Shape[1:]) == width
	}
	return in.Op == ggml.OpMatMul && in.Quantization != nil && !in.TakesRuns() && in.Out.Shape[1] == width
}
