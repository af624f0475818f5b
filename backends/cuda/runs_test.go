package cuda

import (
	"slices"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/internal/testplan"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// An H100 computes 132 tiles at once, each of 192 queries and one head.
func TestAttentionQuantizesUnlessThatAddsARound(t *testing.T) {
	device := mock(t, h100)
	device.sms = 132
	target := open(t, device).Target(compiler.Int8)
	for _, c := range []struct {
		name                     string
		text, image, heads, size int
		want                     []int // the queries of each attention that quantizes
	}{
		{"8 rounds, or 4 of two heads", 0, 6144, 32, 128, []int{6144}},
		{"8 rounds, or 2 of four heads", 0, 6144, 32, 64, []int{6144}},
		{"5 rounds, or 3 of two heads", 0, 4608, 24, 128, nil},
		{"5 rounds, or 2 of two heads and 1 for the text", 512, 4096, 24, 128, []int{4096}},
		{"8 rounds, or 4 of two heads and 1 for the text", 192, 5952, 32, 128, nil},
	} {
		tokens, width := c.text+c.image, c.heads*c.size
		q := ggml.Input("", ggml.F32, tokens, c.heads, c.size)
		x := ggml.Attention(q, q, q, ggml.AttentionOptions{}).Autocast().Reshape(tokens, width)
		project := func(start, end int) *ggml.Tensor {
			return x.Slice(0, start, end).MatMul(ggml.Weight("", ggml.Q8_0, nil, width, width))
		}
		y := project(c.text, tokens)
		if c.text > 0 {
			y = ggml.Concat(0, project(0, c.text), y)
		}
		var got []int
		for _, in := range compiler.Compile(target, y).Instrs {
			if in.StoresRuns() {
				got = append(got, in.In[0].Shape[0])
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v queries are quantized, not %v", c.name, got, c.want)
		}
	}
}

func TestRunScalesOnEmulator(t *testing.T) {
	t.Run("sm80", func(t *testing.T) { testRunScales(t, emulate(t, rtx3090)) })
	t.Run("sm75", func(t *testing.T) { testRunScales(t, emulate(t, rtx2080Ti)) })
}

func testRunScales(t *testing.T, device Device) {
	device.sms = 2
	backend := open(t, device)
	testplan.RunsOfAnySize(t, backend, 6, 456)
	t.Run("in small tiles", func(t *testing.T) {
		testplan.RunsOfAnySize(t, backend, 6, 128)
		whole := backend.(*gpu.Backend)
		traits := whole.Traits()
		traits.Int8 = []*shaders.Kernel{traits.Int8[0], traits.Int8[len(traits.Int8)-1]}
		testplan.RunsOfAnySize(t, whole.With(traits), 6, 128)
	})
	testplan.FeedForwardInChunks(t, backend)
	testplan.QuantizedTwice(t, backend)
	if device.KernelSets()[device.set].Name != "sm75" {
		testplan.SpansBeforeConvrot(t, backend)
		testplan.JointAttention(t, backend)
	}
}
