package ggml

// lowering turns tensors into views and instructions, adding the copies and conversions that bring each
// operand into the form that Instr promises.
type lowering struct {
	target   Target
	views    map[*Tensor]View
	narrowed map[*Tensor]View       // matrix inputs, converted once for all their readers
	scaled   map[*Tensor]scaledRows // likewise in FP8
	inputs   map[*Tensor][]View
	instrs   []*Instr
	layer    string
}

func newLowering(target Target) *lowering {
	return &lowering{
		target: target, views: map[*Tensor]View{}, narrowed: map[*Tensor]View{}, inputs: map[*Tensor][]View{},
		scaled: map[*Tensor]scaledRows{},
	}
}

func newView(t Type, shape []int) View {
	return denseView(&Block{Size: t.Bytes(count(shape))}, t, shape)
}

func (l *lowering) lower(t *Tensor) View {
	l.layer = t.Name
	if len(t.Src) == 0 {
		v := newView(t.Type, t.Shape)
		if t.Op == OpWeight {
			v.Block.Weight = t
		} else {
			l.inputs[t] = []View{v}
		}
		return v
	}
	src := l.views[t.Src[0]]
	switch t.Op {
	case OpReshape:
		return l.reshape(src, t.Shape...)
	case OpPermute:
		return src.permuted(t.Attr.Order)
	case OpSlice:
		return src.sliced(t.Attr.Axis, t.Attr.Start, t.Shape)
	case OpFlip:
		return src.flipped(t.Attr.Axis)
	case OpBroadcast:
		return src.broadcast(t.Shape)
	case OpConcat:
		return l.concat(t)
	case OpCast:
		return l.convert(src, t.Type)
	case OpNarrow:
		return l.convert(src, l.target.Matrix)
	case OpMap:
		return l.elementwise(t)
	case OpMatMul:
		if rows, cols := matrixShape(t.Shape); l.target.FP8 && !t.Attr.NoFP8 && min(rows, cols, src.Len()/rows) >= 128 && src.Len()/rows%16 == 0 {
			return l.productInFP8(t)
		}
	}
	return l.emit(&Instr{Op: t.Op, Attr: t.Attr, In: l.operands(t)}, F32, t.Shape)
}

func (l *lowering) operands(t *Tensor) []View {
	src := make([]View, len(t.Src))
	for i, s := range t.Src {
		src[i] = l.views[s]
	}
	switch t.Op {
	case OpRows:
		if picked, ok := pickRows(t.Src[0], t.Src[1]); ok {
			return []View{picked}
		}
		return []View{l.dense(src[0]), l.dense(src[1])}
	case OpReduce, OpNorm:
		return []View{l.rows(l.floats(src[0]))}
	case OpCondense:
		return []View{l.dense(l.floats(src[0]))}
	case OpRotate:
		return []View{l.dense(l.floats(src[0])), l.dense(l.floats(src[1])), l.dense(l.floats(src[2]))}
	case OpMatMul:
		return []View{l.rows(l.matrix(t.Src[0])), l.weight(src[1])}
	case OpConv:
		return []View{l.dense(l.matrix(t.Src[0])), l.weight(src[1])}
	case OpAttention:
		for i, s := range t.Src {
			src[i] = l.reshape(l.rows(l.reshape(l.matrix(s), s.Shape[0], s.Shape[1]*s.Shape[2])), s.Shape...)
		}
		return src
	case OpFilter:
		return []View{l.dense(l.floats(src[0])), l.dense(l.convert(src[1], F32))}
	}
	panic("ggml: cannot lower " + t.Op.String())
}

// pickRows looks up constant rows of a weight at once, so that the rest of a vocabulary never reaches the device.
func pickRows(table, index *Tensor) (View, bool) {
	if table.Data == nil || index.Data == nil {
		return View{}, false
	}
	var data []byte
	rows, size := table.Dim(0), table.Type.Bytes(table.Dim(1))
	for _, row := range Reinterpret[int32](index.Data) {
		data = append(data, table.Data[min(max(int(row), 0), rows-1)*size:][:size]...)
	}
	v := newView(table.Type, []int{index.Len(), table.Dim(1)})
	v.Block.Weight = Weight(table.Name, table.Type, data, v.Shape...)
	return v, true
}

// emit adds an instruction with a new block for its result.
func (l *lowering) emit(in *Instr, t Type, shape []int) View {
	out := newView(t, shape)
	rows, cols := matrixShape(shape)
	in.Name, in.Out = l.layer, denseView(out.Block, t, []int{rows, cols})
	l.instrs = append(l.instrs, in)
	return out
}

func (l *lowering) output(t *Tensor, number int) {
	v := l.dense(l.convert(l.views[t], t.Type))
	l.instrs = append(l.instrs, &Instr{Op: OpOutput, Name: t.Name, Attr: Attr{Start: number}, In: []View{v}})
}

func (l *lowering) copyTo(dst, src View) {
	l.instrs = append(l.instrs, &Instr{Op: OpCopy, Name: l.layer, In: []View{src}, Out: dst})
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

func (l *lowering) convert(v View, to Type) View {
	switch {
	case v.Type == to:
		return v
	case v.Type.Float():
		return l.emit(&Instr{Op: OpMap, In: []View{l.operand(v)}}, to, v.Shape)
	}
	rows, cols := matrixShape(v.Shape)
	return l.emit(&Instr{Op: OpRows, In: []View{l.reshape(l.dense(v), rows, cols)}}, to, v.Shape)
}

func (l *lowering) floats(v View) View {
	if v.Type.Float() {
		return v
	}
	return l.convert(v, F32)
}

func (l *lowering) matrix(t *Tensor) View {
	v, ok := l.narrowed[t]
	if !ok {
		v = l.convert(l.views[t], l.target.Matrix)
		l.narrowed[t] = v
	}
	return v
}

// weight prepares the second operand of a product. The result is not kept for the next use, or the arena
// would come to hold a widened copy of the model.
func (l *lowering) weight(v View) View {
	v = l.dense(v)
	if l.target.DecodesWeights || (l.target.Matrix == F32 && v.Type.Float()) {
		return v
	}
	return l.convert(v, l.target.Matrix)
}

// scaledRows is a matrix as E4M3 values [rows, cols] times F32 scales [rows, 1].
type scaledRows struct{ values, scales View }

func (l *lowering) inFP8(v View) scaledRows {
	const largestE4M3 = 448
	v = l.rows(v)
	scales := l.emit(&Instr{Op: OpReduce, Attr: Attr{Peak: true, Value: 1.0 / largestE4M3}, In: []View{v}}, F32, []int{v.Shape[0], 1})
	divide := Step{Func: FuncDiv, With: scales.broadcast(v.Shape)}
	return scaledRows{l.emit(&Instr{Op: OpMap, In: []View{v}, Steps: []Step{divide}}, F8E4M3, v.Shape), scales}
}

func (l *lowering) productInFP8(t *Tensor) View {
	x, ok := l.scaled[t.Src[0]]
	if !ok {
		x = l.inFP8(l.matrix(t.Src[0]))
		l.scaled[t.Src[0]] = x
	}
	w := l.inFP8(l.weight(l.views[t.Src[1]]))
	shape := []int{x.values.Shape[0], w.values.Shape[0]}
	steps := []Step{{Func: FuncMul, With: x.scales.broadcast(shape)}, {Func: FuncMul, With: w.scales.permuted([]int{1, 0}).broadcast(shape)}}
	return l.emit(&Instr{Op: OpMatMul, In: []View{x.values, w.values}, Steps: steps}, F32, t.Shape)
}

func (l *lowering) concat(t *Tensor) View {
	stored := l.views[t.Src[0]].Type // narrowed parts stay narrow if all of them are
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

func (l *lowering) elementwise(t *Tensor) View {
	operand := func(s *Tensor) View { return l.operand(l.floats(l.views[s]).broadcast(t.Shape)) }
	first, step := operand(t.Src[0]), Step{Func: t.Attr.Func, Value: t.Attr.Value}
	if len(t.Src) == 2 {
		step.With = operand(t.Src[1])
	}
	return l.emit(&Instr{Op: OpMap, In: []View{first}, Steps: []Step{step}}, F32, t.Shape)
}
