package nn

import (
	"math"

	"github.com/reel/reel/ggml"
)

// Modulation holds the shift, scale and gate vectors of adaptive layer norm (adaLN), for each timestep.
type Modulation struct {
	vectors       *ggml.Tensor // [timesteps, count, width]
	onePlus       *ggml.Tensor // 1 + vectors, for the scales
	timestepIndex *ggml.Tensor
}

// NewModulation takes vectors [timesteps, count, width], and each token's index into the timesteps, I32 [tokens].
// The index may be nil if there is one timestep. Tokens share a few timesteps, so vectors are never stored per token.
func NewModulation(vectors, timestepIndex *ggml.Tensor) Modulation {
	return Modulation{vectors, vectors.Shift(1), timestepIndex}
}

// perToken returns vector i for each token, as [tokens, width], or [1, width] if they all share it.
func (m Modulation) perToken(vectors *ggml.Tensor, i int) *ggml.Tensor {
	vector := vectors.Slice(1, i, i+1).Reshape(vectors.Dim(0), -1)
	if m.timestepIndex == nil {
		return vector
	}
	return vector.Rows(m.timestepIndex)
}

// Apply returns x·(1 + scale) + shift for x [tokens, width]. The arguments are the indices of the two vectors.
func (m Modulation) Apply(x *ggml.Tensor, shift, scale int) *ggml.Tensor {
	return x.Mul(m.perToken(m.onePlus, scale)).Add(m.perToken(m.vectors, shift))
}

// Gate returns x times the vector with the index gate.
func (m Modulation) Gate(x *ggml.Tensor, gate int) *ggml.Tensor {
	return x.Mul(m.perToken(m.vectors, gate))
}

// Sinusoids is the usual embedding of a timestep: its cosines and then its sines, at frequencies that fall from 1
// toward 1/10000.
func Sinusoids(timestep float64, frequencies int) []float32 {
	values := make([]float32, 2*frequencies)
	for i := range frequencies {
		sin, cos := math.Sincos(timestep * math.Pow(10000, -float64(i)/float64(frequencies)))
		values[i], values[frequencies+i] = float32(cos), float32(sin)
	}
	return values
}
