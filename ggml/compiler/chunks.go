package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// The functions in this file cut an instruction into chunks that compute parts of its result. They work on an
// unfolded instruction: its results and its epilogue's operands have the op's own axes, not just rows and columns.

// shapedLike reshapes the results, and the operands that go with it value for value.
func (in *Instr) shapedLike(shape ...int) *Instr {
	in = in.clone()
	in.Out, _ = in.Out.reshaped(shape...)
	outer := shape[:len(shape)-1]
	for i, v := range in.Aux {
		in.Aux[i], _ = v.reshaped(append(slices.Clone(outer), v.Shape[len(v.Shape)-1])...)
	}
	for i := range in.Epilogue {
		switch op := &in.Epilogue[i]; {
		case op.Index.Buffer != nil:
			op.Index, _ = op.Index.reshaped(outer...)
		case op.Operand.Buffer != nil:
			op.Operand, _ = op.Operand.reshaped(shape...)
		}
	}
	return in
}

func (in *Instr) unfolded() *Instr {
	switch in.Op {
	case ggml.OpCopy:
		in = in.clone()
		views := MergeAxes(in.Out, in.In[0])
		in.Out, in.In[0] = views[0], views[1]
		return in
	case ggml.OpCondense:
		return in.shapedLike(in.In[0].Shape[0], 2, in.Out.Shape[1])
	case ggml.OpRoPE, ggml.OpAttention, ggml.OpNeighborhood, ggml.OpQuantizeHeads:
		return in.shapedLike(in.In[0].Shape...)
	case ggml.OpConv:
		size := in.Attr.Window.Size
		return in.shapedLike(size[0], size[1], size[2], in.Out.Shape[1])
	}
	return in.clone()
}

func (in *Instr) folded() *Instr {
	if in.Op == ggml.OpCopy {
		return in
	}
	rows, cols := matrixShape(in.Out.Shape)
	return in.shapedLike(rows, cols)
}

// middle is where an axis of the output can be cut about in half, or 0 if it cannot.
func (in *Instr) middle(axis int) int {
	size, columns := in.Out.Shape[axis], axis == len(in.Out.Shape)-1
	unit := 1
	switch {
	case in.Op == ggml.OpNeighborhood:
		if axis >= len(NeighborhoodTile) {
			return 0
		}
		unit = NeighborhoodTile[axis]
		size += unit - 1 // the last tile need not be whole
	case columns && (in.Op == ggml.OpNorm || in.Op == ggml.OpAttention || len(in.Aux) > 0):
		return 0
	case axis > 0 && (in.Op == ggml.OpRoPE || in.Op == ggml.OpQuantizeHeads), axis == 1 && in.Op == ggml.OpCondense:
		return 0
	case in.Op == ggml.OpQuantizeHeads:
		unit = ScaleTokens
	case columns && in.Op == ggml.OpRows:
		if len(in.In) == 2 || in.Out.Shape[0] > 1 { // the table must stay dense
			return 0
		}
		unit = in.In[0].Type.BlockValues()
	case in.Op == ggml.OpAttention && axis == 1 && in.In[1].Shape[1] > 1:
		unit = size / in.In[1].Shape[1] // heads that share their keys stay together
	case in.Op == ggml.OpNorm && len(in.In) == 3:
		unit = size / in.In[1].Shape[0] // rows that share their angles
	case size >= 512:
		unit = 256 // whole tiles
	case size >= 32:
		unit = 16 // whole vector loads
	}
	return size / unit / 2 * unit
}

func (v View) between(axis, start, end int) View {
	shape := slices.Clone(v.Shape)
	shape[axis] = end - start
	return v.sliced(axis, start, shape)
}

// chunk computes the positions from start up to end of an axis of the output.
func (in *Instr) chunk(axis, start, end int) *Instr {
	whole, columns := in.Out.Shape[axis], axis == len(in.Out.Shape)-1
	in = in.clone()
	cut := func(v *View, axis int) { *v = v.between(axis, start, end) }
	for _, v := range in.results() {
		cut(v, axis)
	}
	for i := range in.Epilogue {
		switch op := &in.Epilogue[i]; {
		case op.Index.Buffer != nil && columns:
			cut(&op.Operand, 1)
		case op.Index.Buffer != nil:
			cut(&op.Index, axis)
		case op.Operand.Buffer != nil:
			cut(&op.Operand, axis)
		}
	}
	switch x := &in.In[0]; {
	case columns && (in.Op == ggml.OpMatMul || in.Op == ggml.OpConv):
		cut(&in.In[1], 0)
	case in.Op == ggml.OpConv:
		in.cutWindow(axis, start, end)
	case in.Op == ggml.OpFilter && !columns:
		rate := &in.Attr.Rate
		first, last := start*rate.Down-rate.Before, (end-1)*rate.Down-rate.Before+in.In[1].Len()-1
		from := x.keepRange(0, (first+rate.Up-1)/rate.Up, last/rate.Up+1)
		rate.Before = from*rate.Up - first
	case in.Op == ggml.OpRows && len(in.In) == 2:
		cut(&in.In[1], 0)
	case in.Op == ggml.OpRoPE, in.Op == ggml.OpNorm:
		for i, v := range in.In {
			sharing := whole / v.Shape[0]
			in.In[i] = v.between(0, start/sharing, end/sharing)
		}
	case in.Op == ggml.OpNeighborhood:
		in.cutNeighborhood(axis, start, end)
	case in.Op == ggml.OpAttention:
		in.cutAttention(axis, start, end)
	default:
		cut(x, axis)
	}
	return in
}

// keepRange keeps what exists of a range of an axis, or else the position nearest to it, and returns its start.
func (v *View) keepRange(axis, start, end int) int {
	start = min(max(start, 0), v.Shape[axis]-1)
	*v = v.between(axis, start, min(max(end, start+1), v.Shape[axis]))
	return start
}

// cutWindow keeps the part of a convolution's input that a range of its output sees.
func (in *Instr) cutWindow(axis, start, end int) {
	w := *in.Attr.Window
	first := start*w.Stride[axis] - w.Before[axis]
	last := (end-1)*w.Stride[axis] - w.Before[axis] + (in.In[1].Shape[axis+1]-1)*w.Dilation[axis]
	kept := in.In[0].keepRange(axis, first, last+1)
	w.Before[axis] = kept - first
	w.Size[axis] = end - start
	in.Attr.Window = &w
}
