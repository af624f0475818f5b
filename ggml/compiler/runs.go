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

// users lists the positions of the instructions that write, and that read, each buffer.
type users struct{ writers, readers map[*Buffer][]int }

// quantizeInEpilogues drops each OpQuantize whose work the instructions before and after it can take on. It follows
// splitting, so there may be several of either.
func (p *Plan) quantizeInEpilogues() {
	instrs := p.Instrs[p.Setup:]
	u := users{map[*Buffer][]int{}, map[*Buffer][]int{}}
	for _, in := range instrs {
		if isPlainQuantize(in) {
			for _, b := range []*Buffer{in.In[0].Buffer, in.Out.Buffer, in.Aux[0].Buffer} {
				u.writers[b], u.readers[b] = nil, nil
			}
		}
	}
	for at, in := range instrs {
		in.Writes(func(b *Buffer) { note(u.writers, b, at) })
		in.Reads(func(b *Buffer) { note(u.readers, b, at) })
	}
	for at, in := range instrs {
		if !isPlainQuantize(in) {
			continue
		}
		fused := u.takeOver(instrs, in, false, p.RunScaled)
		if fused == nil {
			fused = u.takeOver(instrs, in, true, p.RunScaled)
		}
		for position, replacement := range fused {
			instrs[position], instrs[at] = replacement, nil
		}
	}
	p.Instrs = slices.DeleteFunc(p.Instrs, func(in *Instr) bool { return in == nil })
}

// note adds a position to a buffer's list, if it has one.
func note(lists map[*Buffer][]int, b *Buffer, at int) {
	if list, tracked := lists[b]; tracked {
		lists[b] = append(list, at)
	}
}

// isPlainQuantize reports whether the instruction only quantizes a result of other instructions, in whole runs.
func isPlainQuantize(in *Instr) bool {
	if in.Op != ggml.OpQuantize || in.Attr.Normalize || len(in.Epilogue) > 0 {
		return false
	}
	x := in.In[0]
	return x.Buffer.Weight == nil && x.whole() && in.Out.whole() && in.Aux[0].whole() &&
		x.Shape[1]%RunValues == 0 && in.Attr.Rotation%RunValues == 0
}

// takeOver gives the instructions that make an OpQuantize needless, by the positions of those that they replace, or nil.
// Unless they `keep` its input, that never goes to memory, and is only rounded to BF16.
func (u users) takeOver(instrs []*Instr, quantize *Instr, keep bool, accepts func(*Instr) bool) map[int]*Instr {
	x, codes, rowScales := quantize.In[0], quantize.Out, quantize.Aux[0].Buffer
	needed := len(u.readers[x.Buffer]) > 1 || x.Type != ggml.BF16
	if (needed && !keep) || !slices.Equal(u.readers[codes.Buffer], u.readers[rowScales]) {
		return nil
	}
	width := x.Shape[1]
	scales := newView(ggml.F32, []int{width / RunValues, x.Shape[0]})
	// scalesOf is false unless the view is some whole rows of x, or of the codes.
	scalesOf := func(v View) (View, bool) {
		return scales.between(1, v.Offset/width, (v.Offset+v.Len())/width), v.dense() && v.Offset%width == 0 && v.Len()%width == 0
	}

	fused, stored := map[int]*Instr{}, 0
	for _, at := range u.writers[x.Buffer] {
		in := instrs[at].clone()
		own, ok := scalesOf(in.Out)
		if !ok || !in.canStoreRuns(width) {
			return nil
		}
		in.In = append(in.In, quantize.In[1:]...)
		in.Aux, in.Attr.Rotation = []View{own}, quantize.Attr.Rotation
		ownCodes := in.Out
		ownCodes.Buffer, ownCodes.Type = codes.Buffer, codes.Type
		if keep {
			in.Aux = append(in.Aux, ownCodes)
		} else {
			in.Out = ownCodes
		}
		fused[at] = in
		stored += in.Out.Len()
	}
	for _, at := range u.readers[codes.Buffer] {
		in := instrs[at].clone()
		own, ok := scalesOf(in.In[0])
		if !ok || in.Op != ggml.OpMatMul || in.StoresRuns() || in.Epilogue[0].Operand.Buffer != rowScales {
			return nil
		}
		in.In, in.Epilogue = append(in.In, own), in.Epilogue[1:]
		fused[at] = in
	}
	for _, in := range fused {
		if !accepts(in) {
			return nil
		}
	}
	if stored != x.Len() {
		return nil
	}
	return fused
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
