package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/backends/internal/testplan"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testgraph"
)

// runWithInt8Scores computes a tensor within some limits on buffers and on work, and counts its attention instructions.
func runWithInt8Scores(t *testing.T, backend compiler.Backend, y *ggml.Tensor, maxBuffer int, maxWork float64) (values []float32, chunks int) {
	target := backend.Target(compiler.Fast)
	target.Int8Tokens, target.MaxBuffer, target.MaxWork = 1, maxBuffer, maxWork
	return testplan.Compute(t, backend, compiler.Compile(target, y), nil, (*compiler.Instr).Int8Scores)
}

// Chunks must quantize as the whole does. Their queries may share a warp with others, which changes only the rounding of
// the softmax's weights.
func TestInt8AttentionInChunksOnEmulator(t *testing.T) {
	backend := open(t, emulate(t, rtx3090))
	random := rand.New(rand.NewPCG(1, 2))
	q := ggml.Const(testplan.Normal(random, 150, 4, 128), 150, 4, 128)
	k, v := ggml.Const(testplan.Normal(random, 200, 2, 128), 200, 2, 128), ggml.Const(testplan.Normal(random, 200, 2, 128), 200, 2, 128)
	y := ggml.Attention(q, k, v, ggml.AttentionOptions{Spans: []ggml.Span{{Tokens: 90, Causal: true}, {Tokens: 60}}})
	whole, spans := runWithInt8Scores(t, backend, y, 0, 0)
	testgraph.Near(t, "whole", whole, testgraph.Oracle(y), 0x1p-6)
	for _, limits := range [][2]int{{70_000, 0}, {0, 5e6}} {
		got, chunks := runWithInt8Scores(t, backend, y, limits[0], float64(limits[1]))
		if chunks <= spans {
			t.Errorf("the limits %v cut nothing", limits)
		}
		testgraph.Near(t, "in chunks", got, whole, 0x1p-9)
	}
}

// Codes have no NaN, so it must travel in the scales. The last of 65 tokens is in no mean.
func TestNaNSurvivesInt8AttentionOnEmulator(t *testing.T) {
	backend := open(t, emulate(t, rtx3090))
	random := rand.New(rand.NewPCG(1, 2))
	for _, token := range []int{5, 64} {
		values := testplan.Normal(random, 65, 1, 64)
		values[token*64+7] = float32(math.NaN())
		damaged, sound := ggml.Const(values, 65, 1, 64), ggml.Const(testplan.Normal(random, 65, 1, 64), 65, 1, 64)
		for name, operands := range map[string][2]*ggml.Tensor{"query": {damaged, sound}, "key": {sound, damaged}} {
			got, _ := runWithInt8Scores(t, backend, ggml.Attention(operands[0], operands[1], sound, ggml.AttentionOptions{}), 0, 0)
			if !math.IsNaN(float64(got[token*64])) {
				t.Errorf("a NaN in %s %d gives %g", name, token, got[token*64])
			}
		}
	}
}
