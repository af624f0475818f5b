package nn

import "github.com/reel/reel/ggml"

// LayerNorm is PyTorch's LayerNorm over the channels, with an affine weight and bias.
type LayerNorm struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias"`
}

// Forward normalizes x [..., channels], with PyTorch's usual epsilon.
func (n *LayerNorm) Forward(x *ggml.Tensor) *ggml.Tensor {
	return x.LayerNorm(1e-5).Mul(PerChannel(n.Weight, x)).Add(PerChannel(n.Bias, x))
}
