package compiler

import "github.com/reel/reel/ggml"

// lowering turns tensors into views and instructions, adding the copies and conversions that bring each
// operand into the form that Instr promises.
type lowering struct {
	expansion
	target    Target
	views     map[*ggml.Tensor]View
	leaves    map[*ggml.Tensor]View
	downcast  map[*ggml.Tensor]View          // matmul inputs in Target.MatrixType, converted once for all their readers
	quantized map[quantizedKey]quantizedRows // likewise as 8-bit codes
	inputs    map[*ggml.Tensor][]View
	instrs    []*Instr
	layer     string

	origins    map[*ggml.Tensor]*ggml.Tensor   // see findWeights
	takers     map[*ggml.Tensor][]*ggml.Tensor // likewise
	narrow     map[*ggml.Tensor]bool           // likewise
	equalizers map[*ggml.Tensor]equalizer      // by the first of their weights
}

// lower gives a plan that has only its instructions, one for each op that computes or moves something.
func lower(target Target, outputs []*ggml.Tensor) *Plan {
	l := &lowering{
		target:     target,
		leaves:     map[*ggml.Tensor]View{},
		downcast:   map[*ggml.Tensor]View{},
		quantized:  map[quantizedKey]quantizedRows{},
		inputs:     map[*ggml.Tensor][]View{},
		origins:    map[*ggml.Tensor]*ggml.Tensor{},
		narrow:     map[*ggml.Tensor]bool{},
		takers:     map[*ggml.Tensor][]*ggml.Tensor{},
		equalizers: map[*ggml.Tensor]equalizer{},
	}
	outputs, l.expansion = expandQuants(target, outputs)
	graph := ggml.Ancestors(outputs)
	l.views = make(map[*ggml.Tensor]View, len(graph))
	if len(target.Quantizations) > 0 {
		l.findWeights(graph)
	}
	numbers := map[*ggml.Tensor][]int{}
	for i, t := range outputs {
		numbers[t] = append(numbers[t], i)
	}
	for _, t := range graph {
		l.views[t] = l.lower(t)
		for _, i := range numbers[t] {
			l.output(t, i)
		}
	}
	return &Plan{Target: target, Instrs: l.instrs, inputs: l.inputs}
}

func newView(t ggml.Type, shape []int) View {
	return denseView(&Buffer{Size: t.Bytes(count(shape))}, t, shape)
}

// inSetup gives a small tensor that depends on weights alone, as dense F32. The plan's setup computes it whatever
// memory there is, and shares no result on the way with the other instructions.
func (l *lowering) inSetup(t *ggml.Tensor) View {
	views, downcast, layer, first := l.views, l.downcast, l.layer, len(l.instrs)
	l.views, l.downcast = map[*ggml.Tensor]View{}, map[*ggml.Tensor]View{}
	l.lowerDepthFirst(t)
	v := l.dense(l.convert(l.views[t], ggml.F32))
	for _, in := range l.instrs[first:] {
		in.hoisted = true
	}
	l.views, l.downcast, l.layer = views, downcast, layer
	return v
}

// lowerDepthFirst is done with one weight before it dequantizes the next, whenever their tensors were made.
func (l *lowering) lowerDepthFirst(t *ggml.Tensor) {
	if _, done := l.views[t]; done {
		return
	}
	for _, s := range t.Src {
		l.lowerDepthFirst(s)
	}
	l.views[t] = l.lower(t)
}

func (l *lowering) leaf(t *ggml.Tensor) View {
	v, ok := l.leaves[t]
	if ok {
		return v
	}
	v = newView(t.Type, t.Shape)
	if t.Op == ggml.OpWeight {
		v.Buffer.Weight = t
	} else {
		l.inputs[t] = []View{v}
	}
	l.leaves[t] = v
	return v
}

func (l *lowering) lower(t *ggml.Tensor) View {
	l.layer = t.Name
	if len(t.Src) == 0 {
		return l.leaf(t)
	}
	src := l.views[t.Src[0]]
	switch t.Op {
	case ggml.OpReshape:
		return l.reshape(src, t.Shape...)
	case ggml.OpPermute:
		return src.permuted(t.Attr.Order)
	case ggml.OpSlice:
		return src.sliced(t.Attr.Axis, t.Attr.Start, t.Shape)
	case ggml.OpFlip:
		return src.flipped(t.Attr.Axis)
	case ggml.OpBroadcast:
		return src.broadcast(t.Shape)
	case ggml.OpConcat:
		return l.concat(t)
	case ggml.OpCast:
		return l.convert(src, t.Type)
	case ggml.OpAutocast:
		return l.convert(src, l.target.MatrixType)
	case ggml.OpMap:
		return l.elementwise(t)
	case ggml.OpMatMul:
		return l.matMul(t)
	}
	return l.emit(&Instr{Op: t.Op, Attr: t.Attr, In: l.operands(t)}, ggml.F32, t.Shape)
}

func (l *lowering) operands(t *ggml.Tensor) []View {
	src := make([]View, len(t.Src))
	for i, s := range t.Src {
		src[i] = l.views[s]
	}
	switch t.Op {
	case ggml.OpRows:
		if picked, ok := pickRows(t.Src[0], t.Src[1]); ok {
			return []View{picked}
		}
		return []View{l.dense(src[0]), l.dense(src[1])}
	case ggml.OpReduce, ggml.OpNorm:
		return []View{l.rows(l.floats(src[0]))}
	case ggml.OpCondense:
		return []View{l.dense(l.floats(src[0]))}
	case ggml.OpRoPE:
		return []View{l.dense(l.floats(src[0])), l.dense(l.floats(src[1])), l.dense(l.floats(src[2]))}
	case ggml.OpConv:
		return []View{l.dense(l.matrix(t.Src[0])), l.weight(src[1])}
	case ggml.OpAttention:
		return l.attentionOperands(t)
	case ggml.OpNeighborhood:
		return []View{l.dense(l.matrix(t.Src[0])), l.dense(l.matrix(t.Src[1])), l.dense(l.matrix(t.Src[2]))}
	case ggml.OpFilter:
		return []View{l.dense(l.floats(src[0])), l.dense(l.convert(src[1], ggml.F32))}
	}
	panic("compiler: cannot lower " + t.Op.String())
}

// pickRows looks up constant rows of a weight at once, so that the rest of a vocabulary never reaches the device.
func pickRows(table, index *ggml.Tensor) (View, bool) {
	if table.Data == nil || index.Data == nil {
		return View{}, false
	}
	var data []byte
	rows, size := table.Dim(0), table.Type.Bytes(table.Dim(1))
	for _, row := range ggml.Reinterpret[int32](index.Data) {
		data = append(data, table.Data[min(max(int(row), 0), rows-1)*size:][:size]...)
	}
	v := newView(table.Type, []int{index.Len(), table.Dim(1)})
	v.Buffer.Weight = ggml.Weight(table.Name, table.Type, data, v.Shape...)
	return v, true
}

// emit adds an instruction with a new buffer for its result.
func (l *lowering) emit(in *Instr, t ggml.Type, shape []int) View {
	out := newView(t, shape)
	rows, cols := matrixShape(shape)
	in.Name = l.layer
	in.Out = denseView(out.Buffer, t, []int{rows, cols})
	l.instrs = append(l.instrs, in)
	return out
}

func (l *lowering) output(t *ggml.Tensor, number int) {
	v := l.dense(l.convert(l.views[t], t.Type))
	l.instrs = append(l.instrs, &Instr{Op: ggml.OpOutput, Name: t.Name, Attr: ggml.Attr{Start: number}, In: []View{v}})
}

func (l *lowering) copyTo(dst, src View) {
	l.instrs = append(l.instrs, &Instr{Op: ggml.OpCopy, Name: l.layer, In: []View{src}, Out: dst})
}

func (l *lowering) copied(v View) View {
	out := newView(v.Type, v.Shape)
	l.copyTo(out, v)
	return out
}

func (l *lowering) dense(v View) View {
	if v.dense() {
		return v
	}
	return l.copied(v)
}

func (l *lowering) reshape(v View, shape ...int) View {
	out, ok := v.reshaped(shape...)
	if !ok {
		out, _ = l.copied(v).reshaped(shape...)
	}
	return out
}

// operand is v as [rows, cols] with a column stride of 0 or 1.
func (l *lowering) operand(v View) View {
	m, ok := v.asOperand(matrixShape(v.Shape))
	if !ok {
		m, _ = l.copied(v).asOperand(matrixShape(v.Shape))
	}
	return m
}

// rows is v as [rows, cols] with a column stride of 1.
func (l *lowering) rows(v View) View {
	m := l.operand(v)
	if m.Strides[1] != 1 {
		return l.copied(m)
	}
	return m
}

func (l *lowering) convert(v View, to ggml.Type) View {
	switch {
	case v.Type == to:
		return v
	case v.Type.Float():
		return l.emit(&Instr{Op: ggml.OpMap, In: []View{l.operand(v)}}, to, v.Shape)
	}
	rows, cols := matrixShape(v.Shape)
	return l.emit(&Instr{Op: ggml.OpRows, In: []View{l.reshape(l.dense(v), rows, cols)}}, to, v.Shape)
}

func (l *lowering) floats(v View) View {
	if v.Type.Float() {
		return v
	}
	return l.convert(v, ggml.F32)
}

func (l *lowering) matrix(t *ggml.Tensor) View {
	v, ok := l.downcast[t]
	if !ok {
		v = l.convert(l.views[t], l.target.MatrixType)
		l.downcast[t] = v
	}
	return v
}

// weight prepares the second operand of a matmul or a convolution. The result is not kept for the next use, or the
// arena would come to hold a dequantized copy of the model.
func (l *lowering) weight(v View) View {
	v = l.dense(v)
	if l.target.readsWeights(v.Type) {
		return v
	}
	return l.convert(v, l.target.MatrixType)
}

func (l *lowering) concat(t *ggml.Tensor) View {
	stored := l.views[t.Src[0]].Type // autocast parts stay in 16 bits if all of them are
	for _, part := range t.Src {
		if l.views[part].Type != stored {
			stored = t.Type
			break
		}
	}
	out, at := newView(stored, t.Shape), 0
	for _, part := range t.Src {
		l.copyTo(out.sliced(t.Attr.Axis, at, part.Shape), l.convert(l.views[part], stored))
		at += part.Shape[t.Attr.Axis]
	}
	return out
}

func (l *lowering) elementwise(t *ggml.Tensor) View {
	operand := func(s *ggml.Tensor) View { return l.operand(l.floats(l.views[s]).broadcast(t.Shape)) }
	first := operand(t.Src[0])
	op := EpilogueOp{Func: t.Attr.Func, Value: t.Attr.Value}
	if len(t.Src) == 2 {
		op.Operand = operand(t.Src[1])
	}
	return l.emit(&Instr{Op: ggml.OpMap, In: []View{first}, Epilogue: []EpilogueOp{op}}, ggml.F32, t.Shape)
}
