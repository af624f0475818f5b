package nn

import "github.com/reel/reel/ggml"

// GroupNorm is PyTorch's GroupNorm, with an affine weight and bias.
type GroupNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalizes x [..., channels], which is one batch item: the statistics span all its other axes.
func (n *GroupNorm) Forward(x *ggml.Tensor, groups int, eps float32) *ggml.Tensor {
	channels := x.Dim(-1)
	n.Weight.Require(groups > 0 && channels%groups == 0, "%d channels do not make %d groups", channels, groups)
	size := channels / groups
	members := condenseRows(x).Reshape(-1, groups, size).Permute(1, 0, 2).Reshape(groups, -1)
	mean := members.Mean()
	deviation := members.Sub(mean).Square().Mean().Shift(eps).Sqrt()
	factor := PerChannel(n.Weight, x).Reshape(groups, size).Div(deviation).Reshape(channels)
	return x.Sub(mean.RepeatInterleave(0, size).Reshape(channels)).Mul(factor).Add(PerChannel(n.Bias, x))
}

// condenseRows returns a tensor with fewer rows than x, and the same mean and variance in each channel. It reduces runs
// of rows that are as long as possible while there are still enough of them to fill a GPU.
func condenseRows(x *ggml.Tensor) *ggml.Tensor {
	rows := x.Len() / x.Dim(-1)
	run := min(max(x.Len()>>17, 16), 256)
	for rows%run != 0 {
		run--
	}
	if run <= 2 {
		return x
	}
	return x.Reshape(-1, run, x.Dim(-1)).Condense()
}
