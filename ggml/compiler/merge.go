package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// maxMergedValues is the size of a result up to which a matmul leaves much of a large GPU idle.
const maxMergedValues = 1 << 22

// mergeProjections makes one matmul of the small ones that project one input to an attention's queries, keys and values.
// It costs no copy: the setup writes their weights next to each other, and attention reads its columns of the result.
func mergeProjections(instrs []*Instr) []*Instr {
	m := merger{readers: countReaders(instrs), inSetup: map[*Buffer]*View{}, attended: map[*Buffer]*View{}}
	for _, in := range instrs {
		switch {
		case in.hoisted && in.Out.whole():
			m.inSetup[in.Out.Buffer] = &in.Out
		case in.Op == ggml.OpAttention:
			for i := range 3 {
				m.attended[in.In[i].Buffer] = &in.In[i]
			}
		}
	}
	kept := make([]*Instr, 0, len(instrs))
	for len(instrs) > 0 {
		first, count := instrs[0], 1
		for count < len(instrs) && m.suits(first) && m.suits(instrs[count]) && alike(first, instrs[count]) {
			count++
		}
		if count > 1 {
			m.merge(instrs[:count])
		}
		kept = append(kept, first)
		instrs = instrs[count:]
	}
	return kept
}

type merger struct {
	readers map[*Buffer]int
	// By their buffers: the results of the setup's instructions, and the operands of attention.
	inSetup, attended map[*Buffer]*View
}

// suits reports whether an instruction is a small plain matmul whose weight and result can both be moved.
func (m merger) suits(in *Instr) bool {
	if in.Op != ggml.OpMatMul || in.hoisted || in.Quantization != nil || len(in.Epilogue) > 0 || in.Out.Len() > maxMergedValues {
		return false
	}
	weight, heads := in.In[1], m.attended[in.Out.Buffer]
	return in.Out.whole() && weight.whole() && m.inSetup[weight.Buffer] != nil && m.readers[weight.Buffer] == 1 &&
		heads != nil && heads.whole() && heads.Shape[0] == in.Out.Shape[0] && m.readers[in.Out.Buffer] == 1
}

// alike reports whether two matmuls take the same input to results of the same form.
func alike(a, b *Instr) bool {
	x, y := a.In[0], b.In[0]
	sameInput := x.Buffer == y.Buffer && x.Offset == y.Offset && slices.Equal(x.Shape, y.Shape) && slices.Equal(x.Strides, y.Strides)
	return sameInput && a.In[1].Type == b.In[1].Type && a.Out.Type == b.Out.Type && slices.Equal(a.Out.Shape, b.Out.Shape)
}

// merge lets the first matmul do the work of all.
func (m merger) merge(matMuls []*Instr) {
	first := matMuls[0]
	rows, cols, depth := first.Out.Shape[0], first.Out.Shape[1], first.Depth()
	weights := newView(first.In[1].Type, []int{len(matMuls) * cols, depth})
	results := newView(first.Out.Type, []int{rows, len(matMuls) * cols})
	for i, in := range matMuls {
		weight := m.inSetup[in.In[1].Buffer]
		weight.Buffer, weight.Offset = weights.Buffer, i*cols*depth
		heads := m.attended[in.Out.Buffer]
		heads.Buffer, heads.Offset = results.Buffer, i*cols
		heads.Strides = []int{results.Strides[0], heads.Shape[2], 1}
	}
	first.In[1], first.Out = weights, results
}
