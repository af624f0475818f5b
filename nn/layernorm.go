package nn

import "github.com/reel/reel/ggml"

// LayerNorm gives each token zero mean and unit variance, and then a gain and a bias.
type LayerNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalises x [..., channels], with PyTorch's usual epsilon.
func (n *LayerNorm) Forward(x *ggml.Tensor) *ggml.Tensor {
	return x.LayerNorm(1e-5).Mul(PerChannel(n.Weight, x)).Add(PerChannel(n.Bias, x))
}
