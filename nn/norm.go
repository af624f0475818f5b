package nn

import "github.com/reel/reel/ggml"

// GroupNorm is PyTorch's GroupNorm, with an affine weight and bias.
type GroupNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalizes x [..., channels], which is one batch item: the statistics span all its other axes.
func (n *GroupNorm) Forward(x *ggml.Tensor, groups int, eps float32) *ggml.Tensor {
	return n.normalize(x, []int{x.Dim(-1)}, groups, eps)
}

// PerFrame normalizes each frame of x [frames, rows, columns, channels] by its own statistics.
func (n *GroupNorm) PerFrame(x *ggml.Tensor, groups int, eps float32) *ggml.Tensor {
	return n.normalize(x, []int{x.Dim(0), 1, 1, x.Dim(-1)}, groups, eps)
}

// normalize takes the shape in which the statistics broadcast over x.
func (n *GroupNorm) normalize(x *ggml.Tensor, shape []int, groups int, eps float32) *ggml.Tensor {
	channels, items := x.Dim(-1), 1
	if len(shape) > 1 {
		items = shape[0]
	}
	n.Weight.Require(groups > 0 && channels%groups == 0, "%d channels do not make %d groups", channels, groups)
	size := channels / groups
	members := condenseRows(x, items).Reshape(items, -1, groups, size).Permute(0, 2, 1, 3).Reshape(items, groups, -1)
	mean := members.Mean()
	deviation := members.Sub(mean).Square().Mean().Shift(eps).Sqrt()
	factor := PerChannel(n.Weight, x).Reshape(groups, size).Div(deviation).Reshape(shape...)
	return x.Sub(mean.RepeatInterleave(1, size).Reshape(shape...)).Mul(factor).Add(PerChannel(n.Bias, x))
}

// condenseRows returns a tensor with fewer rows than x, and the same mean and variance in each channel. It reduces runs
// of rows that are as long as possible while there are still enough of them to fill a GPU. No run spans two items.
func condenseRows(x *ggml.Tensor, items int) *ggml.Tensor {
	rows := x.Len() / x.Dim(-1) / items
	run := min(max(x.Len()>>17, 16), 256)
	for rows%run != 0 {
		run--
	}
	if run <= 2 {
		return x
	}
	return x.Reshape(-1, run, x.Dim(-1)).Condense()
}
