package weights

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

// Dequantize returns a weight's values on the host, whatever its stored type. It is meant for small tensors.
func Dequantize(weight *ggml.Tensor) []float32 {
	values := make([]float32, weight.Len())
	blocks.DequantizeWeight(weight, values, 0)
	return values
}
