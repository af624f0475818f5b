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
	items := 1
	if len(shape) > 1 {
		items = shape[0]
	}
	mean, variance := n.Moments(x, items, groups)
	return n.Affine(mean, variance, eps, shape...).Forward(x)
}

// Moments gives the mean and the variance, each [items, groups, 1], of x [..., channels], which has that many items.
func (n *GroupNorm) Moments(x *ggml.Tensor, items, groups int) (mean, variance *ggml.Tensor) {
	channels := x.Dim(-1)
	n.Weight.Require(groups > 0 && channels%groups == 0, "%d channels do not make %d groups", channels, groups)
	members := condenseRows(x, items).Reshape(items, -1, groups, channels/groups).Permute(0, 2, 1, 3).Reshape(items, groups, -1)
	mean = members.Mean()
	return mean, members.Sub(mean).Square().Mean()
}

// Affine is a norm whose statistics are known: (x - Mean)·Factor + Bias.
type Affine struct{ Mean, Factor, Bias *ggml.Tensor }

// Affine takes what Moments gives, and the shape in which that is to broadcast, with the channels last.
func (n *GroupNorm) Affine(mean, variance *ggml.Tensor, eps float32, shape ...int) Affine {
	groups, channels := mean.Dim(1), shape[len(shape)-1]
	size := channels / groups
	factor := n.Weight.RequireShape(channels).Reshape(groups, size).Div(variance.Shift(eps).Sqrt())
	return Affine{mean.RepeatInterleave(1, size).Reshape(shape...), factor.Reshape(shape...), n.Bias.RequireShape(channels)}
}

// Forward normalizes x.
func (a Affine) Forward(x *ggml.Tensor) *ggml.Tensor { return x.Sub(a.Mean).Mul(a.Factor).Add(a.Bias) }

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

// LayerNorm is PyTorch's LayerNorm over the channels, with an affine weight and bias.
type LayerNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalizes x [..., channels], with PyTorch's usual epsilon.
func (n *LayerNorm) Forward(x *ggml.Tensor) *ggml.Tensor {
	return x.LayerNorm(1e-5).Mul(PerChannel(n.Weight, x)).Add(PerChannel(n.Bias, x))
}
