package nn

import "github.com/reel/reel/ggml"

// Projection is a linear layer without a bias.
type Projection struct {
	Weight *ggml.Tensor `weight:"weight"` // [out, in], of any stored type
}

// Forward maps [..., in] to [..., out].
func (p *Projection) Forward(x *ggml.Tensor) *ggml.Tensor { return x.MatMul(p.Weight) }

// Linear is a Projection with a bias.
type Linear struct {
	Projection
	Bias *ggml.Tensor `weight:"bias"`
}

// Forward maps [..., in] to [..., out].
func (l *Linear) Forward(x *ggml.Tensor) *ggml.Tensor {
	y := l.Projection.Forward(x)
	return y.Add(PerChannel(l.Bias, y))
}

// PerChannel checks that a weight has one value for each channel of x, its innermost axis, and returns the weight.
// Broadcasting alone would accept a wrong shape.
func PerChannel(weight, x *ggml.Tensor) *ggml.Tensor { return weight.RequireShape(x.Dim(-1)) }
