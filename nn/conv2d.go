package nn

import "github.com/reel/reel/ggml"

// The layers here take one image, [1, rows, columns, channels].

// Forward2D convolves with "same" padding. The kernel is 3x3 or 1x1, and a 1x1 kernel may be stored as a matrix.
func (c *Conv) Forward2D(x *ggml.Tensor) *ggml.Tensor {
	w := c.Weight
	if w.Len() != w.Dim(0)*x.Dim(-1) {
		w.RequireShape(w.Dim(0), x.Dim(-1), 3, 3)
		return c.Forward(x, ggml.Window{Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}})
	}
	if len(w.Shape) != 2 {
		w = w.Reshape(w.Dim(0), w.Dim(1))
	}
	y := x.MatMul(w)
	return y.Add(PerChannel(c.Bias, y))
}

// Upsample2D is a nearest-neighbor upsampling by 2 followed by Forward2D. The bias may be nil.
func (c *Conv) Upsample2D(x *ggml.Tensor) *ggml.Tensor { return c.Upsampler(x.Dim(3))(x, 1, 1) }

// Upsampler gives Upsample2D for bands of an image's rows. above and below are 1 where the band ends with the image.
// Where they are 0, its outer row is only the neighbor of the next, and gives no output.
//
// Each output pixel reads only 2x2 distinct input pixels, so summing the taps that read the same one leaves 4/9 of the
// work. The even and the odd output rows are one convolution each, whose channels hold an odd column and the even
// column after it.
func (c *Conv) Upsampler(in int) func(x *ggml.Tensor, above, below int) *ggml.Tensor {
	out := c.Weight.Dim(0)
	taps := c.Weight.RequireShape(out, in, 3, 3).Permute(0, 2, 3, 1)
	// Taps a, b, c become a, a+b, b+c, c, in which those of the even outputs alternate with those of the odd ones.
	for axis := 1; axis <= 2; axis++ {
		first, middle, last := taps.Slice(axis, 0, 1), taps.Slice(axis, 1, 2), taps.Slice(axis, 2, 3)
		taps = ggml.Concat(axis, first, first.Add(middle), middle.Add(last), last)
	}
	taps = taps.Reshape(out, 2, 2, 2, 2, in).Flip(4).Permute(2, 4, 0, 1, 3, 5)
	var kernels [2]*ggml.Tensor
	for odd := range kernels {
		kernels[odd] = taps.Slice(0, odd, odd+1).Reshape(2*out, 1, 2, 2, in).Autocast()
	}
	bias := c.Bias
	if bias != nil {
		bias = bias.RequireShape(out).Repeat(0, 2)
	}
	return func(x *ggml.Tensor, above, below int) *ggml.Tensor {
		x = x.Autocast()
		rows, columns := x.Dim(1)-2+above+below, x.Dim(2)
		half := func(kernel, x *ggml.Tensor, above, below int) *ggml.Tensor {
			y := x.Conv(kernel, ggml.Window{Before: [3]int{0, above, 1}, After: [3]int{0, below, 1}})
			if bias != nil {
				y = y.Add(bias)
			}
			return y.Autocast().Reshape(rows, 1, 2*columns+2, out).Slice(2, 1, 2*columns+1)
		}
		even := half(kernels[0], x.Slice(1, 0, x.Dim(1)-1+below), above, 0)
		odd := half(kernels[1], x.Slice(1, 1-above, x.Dim(1)), 0, below)
		return ggml.Concat(1, even, odd).Reshape(1, 2*rows, 2*columns, out)
	}
}
