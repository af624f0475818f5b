package nn

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testgraph"
)

func TestGroupNormOfManyValuesWithALargeMean(t *testing.T) {
	const groups, size, channels, eps = 2, 3, 6, 0.1
	gain, bias := []float32{1, 2, 3, -1, -2, 0.5}, []float32{0, 1, 0, 2, 0, -3}
	n := GroupNorm{Weight: ggml.Const(gain, channels), Bias: ggml.Const(bias, channels)}
	random := rand.New(rand.NewPCG(1, 2))
	for _, pixels := range []int{1, 257, 13 * 19, 1 << 19} {
		x := make([]float32, pixels*channels)
		count := float64(pixels * size)
		var means, variances [groups]float64
		for i := range x {
			x[i] = float32(300+i%channels+4*i/len(x)) + float32(random.NormFloat64())
			means[i%channels/size] += float64(x[i]) / count
		}
		for i, v := range x {
			variances[i%channels/size] += math.Pow(float64(v)-means[i%channels/size], 2) / count
		}
		want := make([]float32, len(x))
		for i, v := range x {
			c := i % channels
			want[i] = float32((float64(v)-means[c/size])/math.Sqrt(variances[c/size]+eps))*gain[c] + bias[c]
		}
		testgraph.Near(t, "y", testgraph.Run(t, n.Forward(ggml.Const(x, 1, pixels, channels), groups, eps)), want, 3e-5)
	}
}
