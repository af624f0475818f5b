package nn

import "github.com/reel/reel/ggml"

// GroupNorm gives each group of consecutive channels zero mean and unit variance, and then a gain and a bias.
type GroupNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalises x [..., channels], which is one picture or clip: the statistics span all its other axes.
func (n *GroupNorm) Forward(x *ggml.Tensor, groups int, eps float32) *ggml.Tensor {
	channels := x.Dim(-1)
	n.Weight.Require(groups > 0 && channels%groups == 0, "%d channels do not make %d groups", channels, groups)
	size := channels / groups
	members := condensed(x).Reshape(-1, groups, size).Permute(1, 0, 2).Reshape(groups, -1)
	mean := members.Mean()
	deviation := members.Sub(mean).Square().Mean().Shift(eps).Sqrt()
	factor := PerChannel(n.Weight, x).Reshape(groups, size).Div(deviation).Reshape(channels)
	return x.Sub(mean.RepeatInterleave(0, size).Reshape(channels)).Mul(factor).Add(PerChannel(n.Bias, x))
}

// condensed has fewer rows than x, with the same mean and variance in each channel. Its runs of rows are as long as
// leaves enough of them to fill a GPU.
func condensed(x *ggml.Tensor) *ggml.Tensor {
	rows, run := x.Len()/x.Dim(-1), min(max(x.Len()>>17, 16), 256)
	for rows%run != 0 {
		run--
	}
	if run <= 2 {
		return x
	}
	return x.Reshape(-1, run, x.Dim(-1)).Condense()
}
