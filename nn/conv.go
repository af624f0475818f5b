package nn

import "github.com/reel/reel/ggml"

// Conv is a convolution of one to three dimensions whose weight is stored as PyTorch has it: [out, in, kernel...].
type Conv struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward maps [time, rows, columns, in] to [time, rows, columns, out].
func (c *Conv) Forward(x *ggml.Tensor, window ggml.Window) *ggml.Tensor {
	y := x.Conv(Kernel(c.Weight), window)
	return y.Add(PerChannel(c.Bias, y))
}

// Kernel turns PyTorch's [out, in, kernel...] into [out, time, rows, columns, in].
func Kernel(w *ggml.Tensor) *ggml.Tensor {
	w.Require(len(w.Shape) >= 3 && len(w.Shape) <= 5, "%v is not the shape of a convolution", w.Shape)
	shape := []int{w.Dim(0), w.Dim(1), 1, 1, 1}
	copy(shape[7-len(w.Shape):], w.Shape[2:])
	return w.Reshape(shape...).Permute(0, 2, 3, 4, 1)
}

// Conv1D convolves [length, in] with a PyTorch weight [out, in, odd size], with "same" padding.
func Conv1D(x, weight *ggml.Tensor, dilation int) *ggml.Tensor {
	pad := [3]int{2: (weight.Dim(-1) - 1) / 2 * dilation}
	window := ggml.Window{Dilation: [3]int{2: dilation}, Before: pad, After: pad}
	y := x.Reshape(1, 1, -1, x.Dim(-1)).Conv(Kernel(weight), window)
	return y.Reshape(y.Dim(2), -1).RequireShape(x.Dim(0), weight.Dim(0))
}

// Forward1D is Conv1D with the bias.
func (c *Conv) Forward1D(x *ggml.Tensor, dilation int) *ggml.Tensor {
	y := Conv1D(x, c.Weight, dilation)
	return y.Add(PerChannel(c.Bias, y))
}

// Upsample1D is PyTorch's ConvTranspose1d with a weight [in, out, size]. It maps [length, in] to [length·stride, out].
// Each of the stride output phases reads its own few taps, so it runs as an ordinary convolution with stride·out
// channels.
func (c *Conv) Upsample1D(x *ggml.Tensor, stride int) *ggml.Tensor {
	w := c.Weight
	in, out, size := w.Dim(0), w.Dim(1), w.Dim(2)
	w.Require(stride > 0 && size >= stride && (size-stride)%2 == 0, "a kernel of %d cannot upsample by %d", size, stride)
	pad := (size - stride) / 2
	reach := (stride - 1 + pad) / stride // input samples on each side
	taps := 2*reach + 1
	kernel := w.Pad(2, reach*stride-pad, reach*stride-pad).Reshape(in, out, taps, stride).Flip(2)
	kernel = kernel.Permute(3, 1, 2, 0).Reshape(stride*out, 1, 1, taps, in)
	window := ggml.Window{Before: [3]int{2: reach}, After: [3]int{2: reach}}
	y := x.Reshape(1, 1, -1, x.Dim(-1)).Conv(kernel, window)
	y = y.Reshape(-1, out)
	return y.Add(PerChannel(c.Bias, y))
}
