package compiler

import "github.com/reel/reel/ggml"

// largestCode is the magnitude to which an OpQuantize scales each row's largest value.
var largestCode = map[ggml.Type]float32{ggml.F8E4M3: 448}

// quantizedRows is a matrix as codes [rows, cols] times F32 scales [rows, 1].
type quantizedRows struct{ codes, scales View }

type quantizedKey struct {
	tensor *ggml.Tensor
	codes  ggml.Type
}

// matMul lowers a matmul, in the first of the target's quantizations that accepts it.
func (l *lowering) matMul(t *ggml.Tensor) View {
	x, w := t.Src[0], t.Src[1]
	rows, cols := matrixShape(t.Shape)
	in := &Instr{Op: ggml.OpMatMul}
	if !l.hadamards[w] {
		in.Quantization = l.target.quantization(rows, l.views[w])
	}
	if in.Quantization == nil || in.Quantization.InKernel {
		in.In = []View{l.rows(l.matrix(x)), l.weight(l.views[w])}
		return l.emit(in, ggml.F32, t.Shape)
	}

	key := quantizedKey{x, in.Quantization.Type}
	input, ok := l.quantized[key]
	if !ok {
		input = l.quantize(l.matrix(x), key.codes)
		l.quantized[key] = input
	}
	weight := l.quantize(l.weight(l.views[w]), key.codes)
	shape := []int{rows, cols}
	in.In = []View{input.codes, weight.codes}
	in.Epilogue = []EpilogueOp{
		{Func: ggml.FuncMul, Operand: input.scales.broadcast(shape)},
		{Func: ggml.FuncMul, Operand: weight.scales.permuted([]int{1, 0}).broadcast(shape)},
	}
	return l.emit(in, ggml.F32, t.Shape)
}

// quantize adds an OpQuantize, whose two results are the codes and their scales.
func (l *lowering) quantize(v View, codes ggml.Type) quantizedRows {
	largest, ok := largestCode[codes]
	if !ok {
		panic("compiler: no kernel quantizes rows to " + codes.String())
	}
	v = l.rows(v)
	scales := newView(ggml.F32, []int{v.Shape[0], 1})
	in := &Instr{Op: ggml.OpQuantize, Attr: ggml.Attr{Value: 1 / largest}, In: []View{v}, Aux: []View{scales}}
	return quantizedRows{l.emit(in, codes, v.Shape), scales}
}
