package models

import (
	"slices"

	"github.com/reel/reel/ggml"
)

const noiseName = "decoder noise"

// NewNoise declares that many normal values as an input of a video's Codec.Decode. The pipeline draws them from the
// result's seed.
func NewNoise(values int) *ggml.Tensor { return ggml.Input(noiseName, ggml.F32, values) }

// NoiseOf lists the inputs from NewNoise that some outputs depend on.
func NoiseOf(outputs []*ggml.Tensor) []*ggml.Tensor {
	return slices.DeleteFunc(ggml.Ancestors(outputs), func(t *ggml.Tensor) bool { return t.Op != ggml.OpInput || t.Name != noiseName })
}
