package compiler

import "github.com/reel/reel/ggml"

// quantizedRows is a matrix as codes [rows, cols] times F32 scales [rows, 1]. Without scales it is the codes alone.
type quantizedRows struct{ codes, scales View }

// quantizedKey identifies the codes of a matmul's input, which all matmuls that take it in the same form share.
type quantizedKey struct {
	input    *ggml.Tensor
	codes    ggml.Type
	rotation int
	factors  *Buffer
}

// quantizationOf picks the first of the target's quantizations that accepts a matmul, or nil.
func (l *lowering) quantizationOf(t *ggml.Tensor) *Quantization {
	x, w := t.Src[0], t.Src[1]
	origin := l.origins[w]
	q := l.target.quantization(x, w, origin != nil && !origin.Type.Float(), l.narrow[t])
	switch {
	case l.stored[t] != nil:
		return q
	case q == nil, l.hadamards[w]:
		return nil
	case l.origins[x] != nil && !q.InKernel: // it makes a weight, as when a LoRA is merged
		return nil
	case origin == nil && q.equalizes():
		return nil
	}
	return q
}

func (l *lowering) matMul(t *ggml.Tensor) View {
	x, w := t.Src[0], t.Src[1]
	in := &Instr{Op: ggml.OpMatMul, Quantization: l.quantizationOf(t)}
	if l.hadamards[w] {
		in.Attr.Rotation = w.Dim(0)
	}
	if in.Quantization == nil || in.Quantization.InKernel {
		in.In = []View{l.rows(l.matrix(x)), l.weight(l.views[w])}
		return l.emit(in, ggml.F32, t.Shape)
	}

	input, weight := l.quantizedOperands(t, in.Quantization)
	rows, cols := matrixShape(t.Shape)
	shape := []int{rows, cols}
	in.In = []View{input.codes, weight.codes}
	in.Epilogue = []EpilogueOp{{Func: ggml.FuncMul, Operand: input.scales.broadcast(shape)}}
	if weight.scales.Buffer != nil {
		in.Epilogue = append(in.Epilogue, EpilogueOp{Func: ggml.FuncMul, Operand: weight.scales.permuted([]int{1, 0}).broadcast(shape)})
	}
	return l.emit(in, ggml.F32, t.Shape)
}

// quantizedOperands gives both operands of a matmul as codes. A weight that is stored as such is used as it is.
func (l *lowering) quantizedOperands(t *ggml.Tensor, q *Quantization) (input, weight quantizedRows) {
	x, w := t.Src[0], l.dense(l.views[t.Src[1]])
	var forInput, forWeight View // factors for the columns
	rotation := 0
	switch stored := l.stored[t]; {
	case stored != nil:
		weight = quantizedRows{w, l.inSetup(scalesOf(stored).Broadcast(w.Shape[0], 1))}
		rotation = stored.Quant.Rotation
		if stored.Quant.ColumnScales != nil {
			forInput = l.inSetup(stored.Quant.ColumnScales.Reshape(-1))
		}
	case q.equalizes():
		forInput, forWeight = l.equalizer(x)
		rotation = rotationFor(w.Shape[1])
	case w.Type == q.Type:
		weight.codes = w
	}

	key := quantizedKey{x, q.Type, rotation, forInput.Buffer}
	input, ok := l.quantized[key]
	if !ok {
		input = l.quantize(l.matrix(x), q.Type, rotation, forInput)
		l.quantized[key] = input
	}
	if weight.codes.Buffer == nil {
		if !w.Type.Float() {
			w = l.convert(w, l.target.MatrixType)
		}
		weight = l.quantize(w, q.Type, rotation, forWeight)
	}
	return input, weight
}

// quantize adds an OpQuantize. factors may have no buffer.
func (l *lowering) quantize(v View, codes ggml.Type, rotation int, factors View) quantizedRows {
	v = l.rows(v)
	scales := newView(ggml.F32, []int{v.Shape[0], 1})
	in := &Instr{Op: ggml.OpQuantize, Attr: ggml.Attr{Rotation: rotation}, In: []View{v}, Aux: []View{scales}}
	if factors.Buffer != nil {
		in.In = append(in.In, factors)
	}
	return quantizedRows{l.emit(in, codes, v.Shape), scales}
}
