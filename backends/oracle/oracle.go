// Package oracle defines what every op computes, in plain Go and in float64.
//
// It reads the graph itself, so it shares no lowering, fusion or arena with the back ends that are held to it.
// It computes only the values that are asked for, which lets it check samples of tensors of any size.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package oracle

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

// Oracle evaluates graphs with given inputs.
type Oracle struct {
	inputs map[*ggml.Tensor][]byte
	rows   map[rowKey][]float64
}

type rowKey struct {
	tensor *ggml.Tensor
	row    int
}

// New takes the stored values of each input.
func New(inputs map[*ggml.Tensor][]byte) *Oracle {
	return &Oracle{inputs: inputs, rows: map[rowKey][]float64{}}
}

// Bits is the stored form of value i of t, or nil unless only data moves lie between t and a leaf.
func (o *Oracle) Bits(t *ggml.Tensor, i int) []byte {
	t, i = origin(t, i)
	if len(t.Src) > 0 || t.Quant != nil {
		return nil
	}
	return o.data(t)[t.Type.Bytes(i):t.Type.Bytes(i+1)]
}

func (o *Oracle) data(leaf *ggml.Tensor) []byte {
	if leaf.Op == ggml.OpInput {
		return o.inputs[leaf]
	}
	return leaf.Data
}

// origin follows value i of t back through the data moves.
func origin(t *ggml.Tensor, i int) (*ggml.Tensor, int) {
	for {
		switch t.Op {
		case ggml.OpReshape, ggml.OpAutocast:
			t = t.Src[0]
			continue
		case ggml.OpPermute, ggml.OpSlice, ggml.OpFlip, ggml.OpBroadcast, ggml.OpConcat:
		default:
			return t, i
		}
		at, src, axis := position(t.Shape, i), t.Src[0], t.Attr.Axis
		switch t.Op {
		case ggml.OpPermute:
			moved := at
			for to, from := range t.Attr.Order {
				at[from] = moved[to]
			}
		case ggml.OpSlice:
			at[axis] += t.Attr.Start
		case ggml.OpFlip:
			at[axis] = t.Shape[axis] - 1 - at[axis]
		case ggml.OpConcat:
			for part := 1; at[axis] >= src.Shape[axis]; part++ {
				at[axis] -= src.Shape[axis]
				src = t.Src[part]
			}
		}
		t, i = src, flat(src.Shape, at[:len(t.Shape)])
	}
}

func position(shape []int, i int) (at [ggml.MaxRank]int) {
	for axis, size := range slices.Backward(shape) {
		at[axis] = i % size
		i /= size
	}
	return at
}

// flat is the row-major index of a position, in a shape that is broadcast to it.
func flat(shape, at []int) (i int) {
	for axis, size := range shape {
		i = i*size + at[len(at)-len(shape)+axis]%size
	}
	return i
}

// At is value i of t, counted in row-major order.
func (o *Oracle) At(t *ggml.Tensor, i int) float64 {
	t, i = origin(t, i)
	cols := 1
	if len(t.Shape) > 0 {
		cols = t.Dim(-1)
	}
	row, col := i/cols, i%cols
	switch t.Op {
	case ggml.OpInput, ggml.OpWeight:
		if !t.Type.Quantized() && t.Quant == nil {
			return decode(t.Type, o.data(t)[t.Type.Bytes(i):], 1)[0]
		}
	case ggml.OpCast:
		stored := make([]byte, 4)
		t.Type.Encode(stored, []float32{float32(o.At(t.Src[0], i))})
		return decode(t.Type, stored, 1)[0]
	case ggml.OpRows:
		return o.At(t.Src[0], min(max(int(o.At(t.Src[1], row)), 0), t.Src[0].Dim(0)-1)*cols+col)
	case ggml.OpMap:
		return o.mapped(t, i)
	case ggml.OpReduce:
		sum, n := 0.0, t.Src[0].Dim(-1)
		for j := range n {
			sum += o.At(t.Src[0], i*n+j)
		}
		return sum * float64(t.Attr.Value)
	case ggml.OpCondense:
		return o.condensed(t.Src[0], row, col)
	case ggml.OpRoPE:
		return o.rope(t, row, col)
	case ggml.OpMatMul:
		return dot(o.row(t.Src[0], row), o.row(t.Src[1], col))
	case ggml.OpConv:
		return o.convolved(t, i)
	case ggml.OpFilter:
		return o.filtered(t, row, col)
	}
	return o.row(t, row)[col]
}

// row is one run of t's innermost axis. Rows are cached.
func (o *Oracle) row(t *ggml.Tensor, row int) []float64 {
	values, ok := o.rows[rowKey{t, row}]
	if ok {
		return values
	}
	cols := t.Dim(-1)
	switch t.Op {
	case ggml.OpInput, ggml.OpWeight:
		leaf := *t
		leaf.Data = o.data(t)
		decoded := make([]float32, cols)
		blocks.DequantizeWeight(&leaf, decoded, row*cols)
		for _, v := range decoded {
			values = append(values, float64(v))
		}
	case ggml.OpNorm:
		values = normalized(o.row(t.Src[0], row), t.Attr)
	case ggml.OpAttention:
		values = o.attention(t, row)
	case ggml.OpNeighborhood:
		values = o.neighborhood(t, row)
	default:
		for col := range cols {
			values = append(values, o.At(t, row*cols+col))
		}
	}
	o.rows[rowKey{t, row}] = values
	return values
}

func decode(t ggml.Type, data []byte, n int) []float64 {
	singles, doubles := make([]float32, n), make([]float64, n)
	t.Decode(singles, data)
	for i, v := range singles {
		doubles[i] = float64(v)
	}
	return doubles
}

func dot(a, b []float64) (sum float64) {
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func (o *Oracle) mapped(t *ggml.Tensor, i int) float64 {
	at := position(t.Shape, i)
	operands := [2]float64{1: float64(t.Attr.Value)}
	for n, src := range t.Src {
		operands[n] = o.At(src, flat(src.Shape, at[:len(t.Shape)]))
	}
	a, b := operands[0], operands[1]
	switch t.Attr.Func {
	case ggml.FuncAdd:
		return a + b
	case ggml.FuncSub:
		return a - b
	case ggml.FuncMul:
		return a * b
	case ggml.FuncDiv:
		return a / b
	case ggml.FuncMin:
		return min(a, b)
	case ggml.FuncMax:
		return max(a, b)
	case ggml.FuncGELU:
		return a / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(a+0.044715*a*a*a)))
	case ggml.FuncExactGELU:
		return a / 2 * (1 + math.Erf(a/math.Sqrt2))
	case ggml.FuncSiLU:
		return a / (1 + math.Exp(-a))
	case ggml.FuncSigmoid:
		return 1 / (1 + math.Exp(-a))
	case ggml.FuncExp:
		return math.Exp(a)
	case ggml.FuncLog:
		return math.Log(a)
	case ggml.FuncSin:
		return math.Sin(a)
	case ggml.FuncCos:
		return math.Cos(a)
	case ggml.FuncSqrt:
		return math.Sqrt(a)
	case ggml.FuncSquare:
		return a * a
	}
	panic("oracle: no definition of " + t.Attr.Func.String())
}

func normalized(row []float64, attr ggml.Attr) []float64 {
	values, n, mean := slices.Clone(row), float64(len(row)), 0.0
	if attr.Center {
		for _, v := range row {
			mean += v / n
		}
	}
	for i := range values {
		values[i] -= mean
	}
	rms := math.Sqrt(dot(values, values)/n + float64(attr.Value))
	for i := range values {
		values[i] /= rms
	}
	return values
}

func (o *Oracle) condensed(x *ggml.Tensor, row, col int) float64 {
	var mean, variance float64
	run := make([]float64, x.Dim(1))
	for i := range run {
		run[i] = o.At(x, flat(x.Shape, []int{row / 2, i, col}))
		mean += run[i] / float64(len(run))
	}
	for _, v := range run {
		variance += (v - mean) * (v - mean) / float64(len(run))
	}
	return mean + float64(row%2*2-1)*math.Sqrt(variance)
}

func (o *Oracle) rope(t *ggml.Tensor, row, col int) float64 {
	pair := col % (t.Dim(2) / 2)
	first, second := pair, pair+t.Dim(2)/2
	if t.Attr.Interleaved {
		pair = col / 2
		first, second = 2*pair, 2*pair+1
	}
	at := flat(t.Src[1].Shape, []int{row / t.Dim(1), row % t.Dim(1), pair})
	x, cos, sin := o.row(t.Src[0], row), o.At(t.Src[1], at), o.At(t.Src[2], at)
	if col == first {
		return x[first]*cos - x[second]*sin
	}
	return x[second]*cos + x[first]*sin
}

func (o *Oracle) convolved(t *ggml.Tensor, i int) (sum float64) {
	x, w, window := t.Src[0], t.Src[1], t.Attr.Window
	out, taps := position(t.Shape, i), w.Dim(1)*w.Dim(2)*w.Dim(3)
	for tap := range taps {
		at, inside := position(w.Shape[1:4], tap), true
		for axis := range 3 {
			at[axis] = out[axis]*window.Stride[axis] + at[axis]*window.Dilation[axis] - window.Before[axis]
			if axis == 0 && window.RepeatFrames {
				at[0] = min(max(at[0], 0), x.Dim(0)-1)
			}
			inside = inside && at[axis] >= 0 && at[axis] < x.Dim(axis)
		}
		if inside {
			sum += dot(o.row(x, flat(x.Shape[:3], at[:3])), o.row(w, out[3]*taps+tap))
		}
	}
	return sum
}

func (o *Oracle) filtered(t *ggml.Tensor, row, col int) (sum float64) {
	x, rate := t.Src[0], t.Attr.Rate
	for k, tap := range o.row(t.Src[1], 0) {
		if at := row*rate.Down + k - rate.Before; at%rate.Up == 0 {
			sum += tap * o.At(x, min(max(at/rate.Up, 0), x.Dim(0)-1)*x.Dim(1)+col)
		}
	}
	return sum
}
