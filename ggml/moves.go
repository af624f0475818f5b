package ggml

import "slices"

// The data moves keep every bit of their source. Most are views that cost nothing until a kernel needs
// another layout; what must move then goes through OpCopy, which knows only the element size.

// addressable returns t in a type whose elements can be addressed singly.
func (t *Tensor) addressable() *Tensor {
	if t.Type.Quantized() || t.Quant != nil {
		return t.Cast(F32)
	}
	return t
}

func (t *Tensor) moved(op Op, shape []int, attr Attr) *Tensor {
	t = t.addressable()
	return node(op, t.Type, shape, attr, t)
}

// Reshape gives the same values another shape. One size may be -1, for whatever is left.
func (t *Tensor) Reshape(shape ...int) *Tensor {
	sizes := slices.Clone(shape)
	if i := slices.Index(sizes, -1); i >= 0 && count(sizes) < 0 {
		sizes[i] = t.Len() / -count(sizes)
	}
	t.Require(count(sizes) == t.Len(), "%v cannot be reshaped to %v", t.Shape, shape)
	return t.moved(OpReshape, sizes, Attr{})
}

// Permute makes axis order[i] the new axis i.
func (t *Tensor) Permute(order ...int) *Tensor {
	t.Require(len(order) == len(t.Shape), "%v cannot be permuted by %v", t.Shape, order)
	shape := make([]int, len(order))
	for i, axis := range order {
		t.Require(slices.Contains(order, i), "%v is not a permutation", order)
		shape[i] = t.Dim(axis)
	}
	return t.moved(OpPermute, shape, Attr{Order: order})
}

// Slice keeps the positions from start up to end of an axis.
func (t *Tensor) Slice(axis, start, end int) *Tensor {
	t.Require(start >= 0 && end <= t.Dim(axis), "%v has no range %d:%d on axis %d", t.Shape, start, end, axis)
	if end-start == t.Dim(axis) {
		return t
	}
	return t.moved(OpSlice, t.shapeWith(axis, end-start), Attr{Axis: t.axis(axis), Start: start})
}

// Flip reverses an axis.
func (t *Tensor) Flip(axis int) *Tensor {
	return t.moved(OpFlip, t.Shape, Attr{Axis: t.axis(axis)})
}

// Broadcast stretches axes of size 1, and adds outer axes, to reach the shape.
func (t *Tensor) Broadcast(shape ...int) *Tensor {
	joint, ok := broadcastShape(t.Shape, shape)
	t.Require(ok && slices.Equal(joint, shape), "%v cannot be broadcast to %v", t.Shape, shape)
	return t.moved(OpBroadcast, shape, Attr{})
}

func broadcastShape(a, b []int) ([]int, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	shape := slices.Clone(a)
	inner := shape[len(a)-len(b):]
	for i, n := range b {
		if n != inner[i] && n != 1 && inner[i] != 1 {
			return nil, false
		}
		inner[i] = max(inner[i], n)
	}
	return shape, true
}

// Repeat lays whole copies of t end to end along an axis: abc becomes abcabc.
func (t *Tensor) Repeat(axis, times int) *Tensor {
	return t.repeated(axis, count(t.Shape[t.axis(axis):]), times)
}

// RepeatInterleave repeats each position of an axis in place: abc becomes aabbcc.
func (t *Tensor) RepeatInterleave(axis, times int) *Tensor {
	return t.repeated(axis, count(t.Shape[t.axis(axis)+1:]), times)
}

// repeated writes each run of values several times.
func (t *Tensor) repeated(axis, run, times int) *Tensor {
	runs := t.Len() / run
	return t.Reshape(runs, 1, run).Broadcast(runs, times, run).Reshape(t.shapeWith(axis, t.Dim(axis)*times)...)
}

// Concat joins tensors along an axis. Parts of different types are joined as F32.
func Concat(axis int, parts ...*Tensor) *Tensor {
	first := parts[0]
	if len(parts) == 1 {
		return first
	}
	total, t := 0, first.addressable().Type
	for _, part := range parts {
		if !slices.Equal(part.shapeWith(axis, 1), first.shapeWith(axis, 1)) {
			fail(parts, "%v and %v cannot be joined on axis %d", first.Shape, part.Shape, axis)
		}
		if part.Type != t || part.Quant != nil {
			t = F32
		}
		total += part.Dim(axis)
	}
	src := make([]*Tensor, len(parts))
	for i, part := range parts {
		src[i] = part.Cast(t)
	}
	return node(OpConcat, t, first.shapeWith(axis, total), Attr{Axis: first.axis(axis)}, src...)
}

// Copy gives t storage of its own, so that keeping a slice does not keep all that it was cut from.
func (t *Tensor) Copy() *Tensor { return t.moved(OpConcat, t.Shape, Attr{Axis: t.axis(0)}) }

// Pad adds zeros before and after an axis.
func (t *Tensor) Pad(axis, before, after int) *Tensor {
	t = t.addressable()
	zero := Weight("", t.Type, make([]byte, t.Type.Bytes(1)))
	return t.between(zero, zero, axis, before, after)
}

// PadEdge repeats the first and the last position of an axis.
func (t *Tensor) PadEdge(axis, before, after int) *Tensor {
	n := t.Dim(axis)
	return t.between(t.Slice(axis, 0, 1), t.Slice(axis, n-1, n), axis, before, after)
}

func (t *Tensor) between(first, last *Tensor, axis, before, after int) *Tensor {
	var parts []*Tensor
	if before != 0 {
		parts = append(parts, first.Broadcast(t.shapeWith(axis, before)...))
	}
	parts = append(parts, t)
	if after != 0 {
		parts = append(parts, last.Broadcast(t.shapeWith(axis, after)...))
	}
	return Concat(axis, parts...)
}

// Cast converts to F32, F16 or BF16.
func (t *Tensor) Cast(to Type) *Tensor {
	if to == t.Type && t.Quant == nil {
		return t
	}
	t.Require(to.Float() && t.Type != I32, "%s cannot be cast to %s", t.Type, to)
	return node(OpCast, to, t.Shape, Attr{}, t)
}

// Autocast lets the plan store t in the 16-bit type of its matmul inputs, if it has one. It marks the large
// activations that tolerate that. Without it only the inputs of matmuls, attention and convolutions are downcast.
func (t *Tensor) Autocast() *Tensor {
	return node(OpAutocast, F32, t.Shape, Attr{}, numbers(t)...)
}

// Rows is an embedding lookup, ggml's get_rows: it picks index [n] from a table [rows, width] of any stored type,
// giving F32 [n, width]. An index outside the table takes the nearest row.
func (t *Tensor) Rows(index *Tensor) *Tensor {
	if len(t.Shape) != 2 || len(index.Shape) != 1 || index.Type != I32 {
		fail([]*Tensor{t, index}, "rows of %v cannot be looked up with %s %v", t.Shape, index.Type, index.Shape)
	}
	return node(OpRows, F32, []int{index.Len(), t.Dim(1)}, Attr{}, numbers(t)[0], index)
}

// numbers checks that the tensors can take part in arithmetic.
func numbers(src ...*Tensor) []*Tensor {
	for _, t := range src {
		t.Require(t.Type != I32, "integers cannot be used in arithmetic")
	}
	return src
}
