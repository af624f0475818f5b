package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// Buffer is the storage behind views: a weight, or a range of a plan's arena.
type Buffer struct {
	Weight *ggml.Tensor // nil for a buffer in the arena
	Offset int          // in the arena, in bytes
	Size   int          // in bytes
	// Streamed says that a weight has no place of its own on the device, and is uploaded again in each run.
	Streamed bool
}

// View reads a buffer as a tensor. Offset and Strides count values; a stride may be zero or negative.
// A view of a quantized type is always dense, and made of whole blocks of a weight.
type View struct {
	Buffer         *Buffer
	Type           ggml.Type
	Offset         int
	Shape, Strides []int
}

func denseView(buffer *Buffer, t ggml.Type, shape []int) View {
	strides := make([]int, len(shape))
	for axis := range shape {
		strides[axis] = count(shape[axis+1:])
	}
	return View{Buffer: buffer, Type: t, Shape: shape, Strides: strides}
}

// Len is the number of values.
func (v View) Len() int { return count(v.Shape) }

// dense reports whether the values lie in order without gaps.
func (v View) dense() bool {
	next := 1
	for axis, size := range slices.Backward(v.Shape) {
		if size > 1 && v.Strides[axis] != next {
			return false
		}
		next *= size
	}
	return true
}

// whole reports whether the view reads each value of its buffer once, in order.
func (v View) whole() bool { return v.dense() && v.Type.Bytes(v.Len()) == v.Buffer.Size }

// reshaped gives the view another shape, if strides can express that.
func (v View) reshaped(shape ...int) (View, bool) {
	runs := MergeAxes(v)[0]
	strides := make([]int, len(shape))
	run, left, stride := len(runs.Shape), 1, 1
	for axis, size := range slices.Backward(shape) {
		if size > 1 && left == 1 {
			run--
			left, stride = runs.Shape[run], runs.Strides[run]
		}
		if left%size != 0 {
			return View{}, false
		}
		strides[axis] = stride
		left /= size
		stride *= size
	}
	v.Shape, v.Strides = shape, strides
	return v, true
}

// MergeAxes rewrites views of one shape with as few axes as possible, but at least one.
func MergeAxes(views ...View) []View {
	merged := slices.Clone(views)
	var shape []int
	for i := range merged {
		merged[i].Strides = nil
	}
	for axis, size := range views[0].Shape {
		if size == 1 {
			continue
		}
		last := len(shape) - 1
		joins := last >= 0
		for i, v := range views {
			joins = joins && merged[i].Strides[last] == v.Strides[axis]*size
		}
		if joins {
			shape[last] *= size
		} else {
			shape = append(shape, size)
		}
		for i, v := range views {
			merged[i].Strides = append(merged[i].Strides[:len(shape)-1], v.Strides[axis])
		}
	}
	for i := range merged {
		merged[i].Shape = shape
		if shape == nil {
			merged[i].Shape, merged[i].Strides = []int{1}, []int{1}
		}
	}
	return merged
}

func (v View) permuted(order []int) View {
	shape, strides := make([]int, len(order)), make([]int, len(order))
	for i, axis := range order {
		shape[i], strides[i] = v.Shape[axis], v.Strides[axis]
	}
	v.Shape, v.Strides = shape, strides
	return v
}

func (v View) sliced(axis, start int, shape []int) View {
	v.Offset += start * v.Strides[axis]
	v.Shape = shape
	return v
}

func (v View) flipped(axis int) View {
	v = v.sliced(axis, v.Shape[axis]-1, v.Shape)
	v.Strides = slices.Clone(v.Strides)
	v.Strides[axis] *= -1
	return v
}

func (v View) broadcast(shape []int) View {
	strides := make([]int, len(shape))
	inner := strides[len(shape)-len(v.Shape):]
	for axis, size := range v.Shape {
		if size > 1 {
			inner[axis] = v.Strides[axis]
		}
	}
	v.Shape, v.Strides = shape, strides
	return v
}

// asOperand reshapes the view to [rows, cols] with no negative row stride and a column stride of 0 or 1, if it can.
func (v View) asOperand(rows, cols int) (View, bool) {
	m, ok := v.reshaped(rows, cols)
	return m, ok && m.Strides[0] >= 0 && (m.Strides[1] == 0 || m.Strides[1] == 1)
}

// matrixShape splits a shape into its innermost axis and all the others.
func matrixShape(shape []int) (rows, cols int) {
	if len(shape) == 0 {
		return 1, 1
	}
	cols = shape[len(shape)-1]
	return count(shape) / cols, cols
}

// count is the number of values in a shape.
func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}
