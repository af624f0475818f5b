package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

func countReaders(instrs []*Instr) map[*Buffer]int {
	readers := make(map[*Buffer]int, 2*len(instrs))
	for _, in := range instrs {
		in.Reads(func(b *Buffer) { readers[b]++ })
	}
	return readers
}

// foldLookups lets an epilogue op read a table through an index where it would read the looked-up rows. Per-token
// modulation then costs no more memory than its few distinct rows.
func foldLookups(instrs []*Instr, largestTable int) []*Instr {
	lookups := map[*Buffer]*Instr{}
	for _, in := range instrs {
		if in.Op == ggml.OpRows && len(in.In) == 2 && in.In[0].Type.Float() && in.In[0].Buffer.Size < largestTable/2 {
			lookups[in.Out.Buffer] = in
		}
		for i := range in.Epilogue {
			op := &in.Epilogue[i]
			lookup := lookups[op.Operand.Buffer]
			if lookup != nil && op.Operand.whole() && slices.Equal(op.Operand.Shape, lookup.Out.Shape) {
				op.Operand, op.Index = lookup.In[0], lookup.In[1]
			}
		}
	}
	readers := countReaders(instrs)
	return slices.DeleteFunc(instrs, func(in *Instr) bool { return in.Op == ggml.OpRows && readers[in.Out.Buffer] == 0 })
}

// fuseEpilogues appends each element-wise instruction to the one that computes its input, if nothing else reads that
// input. A norm with its modulation, a matmul with bias, activation, gate and residual, and the conversion
// to a 16-bit type for the next matmul all come about by this one rule.
func fuseEpilogues(instrs []*Instr) []*Instr {
	readers := countReaders(instrs)
	writer := map[*Buffer]int{} // position of the instruction that could take on an epilogue
	producer := func(v View) int {
		if at, ok := writer[v.Buffer]; ok && readers[v.Buffer] == 1 && v.whole() {
			return at
		}
		return -1
	}
	for at, in := range instrs {
		if in.Op == ggml.OpMap {
			if commutes(in) && producer(in.Epilogue[0].Operand) > producer(in.In[0]) {
				in.In[0], in.Epilogue[0].Operand = in.Epilogue[0].Operand, in.In[0]
			}
			// The joint instruction runs at the later position, where the operands of both exist. After a mere
			// conversion it stays where it was, and where its input is likelier to be in a cache.
			from := producer(in.In[0])
			absorbed := from >= 0 && instrs[from].absorb(in)
			if absorbed {
				if len(in.Epilogue) == 0 && in.Out.Type != ggml.F32 {
					instrs[at] = nil
					continue
				}
				in = instrs[from]
				instrs[from], instrs[at] = nil, in
			}
		}
		// A 16-bit result is rounded, and an op after that must see the rounded value.
		if in.Op > ggml.OpCopy && !in.reduces() && in.Out.Type == ggml.F32 {
			writer[in.Out.Buffer] = at
		}
	}
	return slices.DeleteFunc(instrs, func(in *Instr) bool { return in == nil })
}

func commutes(in *Instr) bool {
	if len(in.Epilogue) == 0 {
		return false
	}
	op := in.Epilogue[0]
	return (op.Func == ggml.FuncAdd || op.Func == ggml.FuncMul) && op.Operand.Buffer != nil && op.Index.Buffer == nil
}

// absorb takes over the epilogue and the output of next, if they can be expressed over in's rows and columns.
func (in *Instr) absorb(next *Instr) bool {
	if len(in.Epilogue)+len(next.Epilogue) > MaxEpilogueOps {
		return false
	}
	epilogue := slices.Clone(next.Epilogue)
	if !slices.Equal(in.Out.Shape, next.Out.Shape) {
		for i, op := range epilogue {
			if op.Operand.Buffer == nil {
				continue
			}
			if op.Index.Buffer != nil {
				return false
			}
			reshaped, ok := op.Operand.asOperand(in.Out.Shape[0], in.Out.Shape[1])
			if !ok {
				return false
			}
			epilogue[i].Operand = reshaped
		}
	}
	in.Epilogue = append(in.Epilogue, epilogue...)
	in.Out = denseView(next.Out.Buffer, next.Out.Type, in.Out.Shape)
	return true
}

// fuseRoPE lets a norm apply the RoPE that follows it, if nothing else reads the norm's result and the target's kernel
// accepts both. A row of the norm is all heads of a token, or one of the heads that share their angles.
func fuseRoPE(instrs []*Instr, accepts func(norm *Instr) bool) []*Instr {
	readers := countReaders(instrs)
	norms := map[*Buffer]int{} // the position of each candidate, by its result
	for at, in := range instrs {
		if in.Op == ggml.OpNorm && readers[in.Out.Buffer] == 1 && accepts(in) {
			norms[in.Out.Buffer] = at
		}
		from, ok := norms[in.In[0].Buffer]
		if !ok || in.Op != ggml.OpRoPE || len(in.Epilogue) > 0 {
			continue
		}
		x, cos, sin := in.In[0], in.In[1], in.In[2]
		norm := instrs[from].clone()
		norm.In = append(norm.In, cos, sin)
		norm.Attr.Interleaved = in.Attr.Interleaved
		norm.Out = denseView(in.Out.Buffer, in.Out.Type, norm.Out.Shape)
		rowIsToken := norm.Out.Shape[0] == cos.Shape[0]
		rowIsHead := cos.Shape[1] == 1 && norm.Out.Shape[1] == 2*cos.Shape[2]
		if x.whole() && (rowIsToken || rowIsHead) && accepts(norm) {
			instrs[from], instrs[at] = nil, norm
		}
	}
	return slices.DeleteFunc(instrs, func(in *Instr) bool { return in == nil })
}

// fuseQuantize lets an OpQuantize do the work of the norm, the element-wise ops or the dequantization that make its
// input, which then never goes to memory. A norm that has other readers is stored for them on the way.
func fuseQuantize(instrs []*Instr, accepts func(*Instr) bool) []*Instr {
	readers := countReaders(instrs)
	producers := map[*Buffer]int{} // the position of each candidate, by its result
	for at, in := range instrs {
		absorbable := in.Op == ggml.OpNorm || in.Op == ggml.OpMap || in.Op == ggml.OpRows
		if absorbable && len(in.In) == 1 && in.In[0].Strides[1] == 1 {
			producers[in.Out.Buffer] = at
		}
		x := in.In[0]
		from, ok := producers[x.Buffer]
		if !ok || in.Op != ggml.OpQuantize || !x.whole() {
			continue
		}
		producer := instrs[from]
		fused := in.clone()
		fused.In[0], fused.Epilogue = producer.In[0], producer.Epilogue
		if producer.Op == ggml.OpNorm {
			fused.Attr.Normalize, fused.Attr.Center, fused.Attr.Value = true, producer.Attr.Center, producer.Attr.Value
		}
		shared := readers[x.Buffer] > 1
		if shared {
			fused.Aux = append(fused.Aux, producer.Out)
		}
		if !slices.Equal(x.Shape, producer.Out.Shape) || (shared && !fused.Attr.Normalize) || !accepts(fused) {
			continue
		}
		delete(producers, x.Buffer)
		if shared { // the other readers may come first. The factors are ready even so, since the setup makes them
			instrs[from], instrs[at] = fused, nil
		} else {
			instrs[from], instrs[at] = nil, fused
		}
	}
	return slices.DeleteFunc(instrs, func(in *Instr) bool { return in == nil })
}
