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

// PerChannel checks that a weight has one value for each channel of x, its innermost axis, and returns it.
// Broadcasting alone would let a weight of the wrong shape through.
func PerChannel(weight, x *ggml.Tensor) *ggml.Tensor { return weight.RequireShape(x.Dim(-1)) }

// Modulation is a few vectors that condition a layer: shifts, scales and gates.
type Modulation struct {
	vectors, plusOne, level *ggml.Tensor
}

// NewModulation takes vectors [levels, count, width] and the level of each token, I32 [tokens]. That may be nil
// if there is one level. Tokens share a few levels, so no table of their full number is ever stored.
func NewModulation(vectors, level *ggml.Tensor) Modulation {
	return Modulation{vectors, vectors.Shift(1), level}
}

func (m Modulation) pick(vectors *ggml.Tensor, i int) *ggml.Tensor {
	vector := vectors.Slice(1, i, i+1).Reshape(vectors.Dim(0), -1)
	if m.level == nil {
		return vector
	}
	return vector.Rows(m.level)
}

// Apply is x·(1 + scale) + shift, those being the numbers of two vectors.
func (m Modulation) Apply(x *ggml.Tensor, shift, scale int) *ggml.Tensor {
	return x.Mul(m.pick(m.plusOne, scale)).Add(m.pick(m.vectors, shift))
}

// Gate is x times one of the vectors.
func (m Modulation) Gate(x *ggml.Tensor, gate int) *ggml.Tensor {
	return x.Mul(m.pick(m.vectors, gate))
}
