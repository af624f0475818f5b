package nn

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testgraph"
)

func TestLinear(t *testing.T) {
	var l Linear
	tensors := Tensors{
		"l.weight": ggml.Weight("", ggml.F8E4M3, []byte{0x38, 0x40, 0xb8, 0}, 2, 2), // 1, 2; -1, 0
		"l.bias":   ggml.Const([]float32{10, 20}, 2),
		"other":    ggml.Const([]float32{0}),
	}
	if err := Bind(tensors, "l.", &l); err != nil || len(tensors) != 1 {
		t.Fatal(err, tensors)
	}
	testgraph.Near(t, "y", testgraph.Run(t, l.Forward(ggml.Const([]float32{3, 5}, 1, 2))), []float32{13 + 10, -3 + 20}, 1e-7)
}

func TestModulationFollowsEachTokensTimestep(t *testing.T) {
	index := ggml.Weight("", ggml.I32, ggml.Reinterpret[byte]([]int32{1, 0, 1}), 3)
	m := NewModulation(ggml.Const([]float32{10, 1, 2, 20, 3, -1}, 2, 3, 1), index) // shift, scale, gate of two timesteps
	got := testgraph.Run(t, m.Gate(m.Apply(ggml.Const([]float32{1, 2, 3}, 3, 1), 0, 1), 2))
	testgraph.Near(t, "y", got, []float32{-24, 28, -32}, 1e-7)
}

func TestUpsampleIsATransposedConvolution(t *testing.T) {
	x := []float32{1, -2, 3, 5}
	for stride, size := range map[int]int{2: 4, 5: 11, 6: 12, 3: 3} {
		kernel, want := make([]float32, size), make([]float32, len(x)*stride)
		for k := range kernel {
			kernel[k] = float32(k*k + 1)
			for i, v := range x {
				if at := i*stride + k - (size-stride)/2; at >= 0 && at < len(want) {
					want[at] += v * kernel[k]
				}
			}
		}
		c := Conv{Weight: ggml.Const(kernel, 1, 1, size), Bias: ggml.Const([]float32{0}, 1)}
		testgraph.Near(t, "y", testgraph.Run(t, c.Upsample1D(ggml.Const(x, len(x), 1), stride)), want, 1e-7)
	}
}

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
