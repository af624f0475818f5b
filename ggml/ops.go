package ggml

import "slices"

// SumRows adds up the innermost axis, which keeps size 1.
func (t *Tensor) SumRows() *Tensor { return t.reduced(1) }

// Mean averages the innermost axis, which keeps size 1.
func (t *Tensor) Mean() *Tensor { return t.reduced(1 / float32(t.Dim(-1))) }

func (t *Tensor) reduced(scale float32) *Tensor {
	return node(OpReduce, F32, t.shapeWith(-1, 1), Attr{Value: scale}, numbers(t)...)
}

// Condense turns t [bands, n, cols] into [bands, 2, cols]: each run of n values becomes its mean less and plus its
// standard deviation. Those two have the run's mean and variance, so a group norm reads its input only once for both.
// n should be at most a few hundred.
func (t *Tensor) Condense() *Tensor {
	t.Require(len(t.Shape) == 3, "%v cannot be condensed", t.Shape)
	return node(OpCondense, F32, t.shapeWith(1, 2), Attr{}, numbers(t)...)
}

// RMSNorm is t / sqrt(mean(t²) + eps) over the innermost axis.
func (t *Tensor) RMSNorm(eps float32) *Tensor { return t.normed(Attr{Value: eps}) }

// LayerNorm is the RMSNorm of t less its mean. It has no gain.
func (t *Tensor) LayerNorm(eps float32) *Tensor { return t.normed(Attr{Value: eps, Center: true}) }

func (t *Tensor) normed(attr Attr) *Tensor {
	t.Require(len(t.Shape) > 0, "a scalar cannot be normalized")
	return node(OpNorm, F32, t.Shape, attr, numbers(t)...)
}

// RoPE applies rotary position embeddings to t [tokens, heads, size] in the rotate-half (NeoX) form: element j of a head
// pairs with element j + size/2, and (a, b) becomes (a·cos - b·sin, b·cos + a·sin).
// The tables are [tokens, heads or 1, size/2].
func (t *Tensor) RoPE(cos, sin *Tensor) *Tensor { return t.rope(cos, sin, Attr{}) }

// InterleavedRoPE is RoPE in the form of GPT-J and most diffusion models: element 2j of a head pairs with 2j + 1.
func (t *Tensor) InterleavedRoPE(cos, sin *Tensor) *Tensor {
	return t.rope(cos, sin, Attr{Interleaved: true})
}

func (t *Tensor) rope(cos, sin *Tensor, attr Attr) *Tensor {
	if len(t.Shape) != 3 || len(cos.Shape) != 3 || !slices.Equal(cos.Shape, sin.Shape) || cos.Dim(0) != t.Dim(0) ||
		2*cos.Dim(2) != t.Dim(2) || (cos.Dim(1) != t.Dim(1) && cos.Dim(1) != 1) {
		fail([]*Tensor{t}, "%v cannot be rotated by tables of %v and %v", t.Shape, cos.Shape, sin.Shape)
	}
	return node(OpRoPE, F32, t.Shape, attr, numbers(t, cos, sin)...)
}

// MatMul multiplies t [..., in] by the transpose of w [out, in], giving [..., out]. w has any stored type.
func (t *Tensor) MatMul(w *Tensor) *Tensor {
	if len(w.Shape) != 2 || w.Dim(1) != t.Dim(-1) {
		fail([]*Tensor{w, t}, "a matrix of %v cannot take inputs of width %d", w.Shape, t.Dim(-1))
	}
	return node(OpMatMul, F32, t.shapeWith(-1, w.Dim(0)), Attr{}, numbers(t, w)...)
}

// Window says how a convolution's kernel moves over time, rows and columns, in that order.
type Window struct {
	Stride, Dilation [3]int // 0 means 1
	Before, After    [3]int // padding, with zeros
	RepeatFrames     bool   // time is padded with the first and last frame instead
	Size             [3]int // of the output; set by Conv
}

// Conv cross-correlates t [time, rows, columns, in] with w [out, time, rows, columns, in], giving
// [time, rows, columns, out]. Convolutions of lower rank use sizes of 1.
func (t *Tensor) Conv(w *Tensor, window Window) *Tensor {
	if len(t.Shape) != 4 || len(w.Shape) != 5 || w.Dim(4) != t.Dim(3) {
		fail([]*Tensor{w}, "a kernel of %v (channels last) cannot take an input of %v", w.Shape, t.Shape)
	}
	for axis := range 3 {
		window.Stride[axis], window.Dilation[axis] = max(window.Stride[axis], 1), max(window.Dilation[axis], 1)
		room := window.Before[axis] + t.Dim(axis) + window.After[axis] - (w.Dim(axis+1)-1)*window.Dilation[axis]
		w.Require(room > 0, "a kernel of %v is larger than its input of %v", w.Shape, t.Shape)
		window.Size[axis] = (room-1)/window.Stride[axis] + 1
	}
	shape := []int{window.Size[0], window.Size[1], window.Size[2], w.Dim(0)}
	return node(OpConv, F32, shape, Attr{Window: &window}, numbers(t, w.addressable())...)
}

// Rate says how Filter resamples.
type Rate struct {
	Up, Down int
	Before   int // how far the first tap lies before the output sample, at the raised rate
}

// Filter resamples each channel of t [length, channels] by Up/Down with the same taps:
// out[n] = Σ taps[k]·u[n·Down + k - Before]. u is t with its end samples repeated for ever and Up-1 zeros
// after each sample. The result has length·Up/Down samples, rounded up.
func (t *Tensor) Filter(taps *Tensor, rate Rate) *Tensor {
	if len(t.Shape) != 2 || len(taps.Shape) != 1 || rate.Up < 1 || rate.Down < 1 || rate.Before < 0 {
		fail([]*Tensor{taps, t}, "%v cannot be filtered with taps of %v at %+v", t.Shape, taps.Shape, rate)
	}
	length := (t.Dim(0)*rate.Up + rate.Down - 1) / rate.Down
	return node(OpFilter, F32, t.shapeWith(0, length), Attr{Rate: rate}, numbers(t, taps)...)
}
