package selfcheck

import (
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// Each chunk of an instruction is awaited, and on F16 hardware first searches its operands for their largest values.
func TestALargeIntegratedGPUTakesABlockInFewChunks(t *testing.T) {
	const tokens, width = 32640, 4096
	x := ggml.Input("x", ggml.BF16, tokens, width)
	heads := x.Reshape(tokens, -1, 128)
	y := ggml.Attention(heads, heads, heads, ggml.AttentionOptions{}).Reshape(tokens, width).Autocast()
	y = y.MatMul(ggml.Input("up", ggml.BF16, 4*width, width)).GELU().Autocast().MatMul(ggml.Input("down", ggml.BF16, width, 4*width))

	strixHalo := &mockDriver{&card{kind: gpu.Integrated, units: 8}, gpu.KernelSet{Matrix: shaders.CooperativeF16}}
	cost := func(verdict Verdict) (chunks, searched int) {
		backend := gpu.New(strixHalo, gpu.Limits{}).With(verdict.Apply(strixHalo.Traits()))
		for _, in := range compiler.Compile(backend.Target(compiler.Fast), y).Instrs {
			if in.Op != ggml.OpMatMul && in.Op != ggml.OpAttention {
				continue
			}
			chunks++
			for _, operand := range in.In {
				searched += operand.Type.Bytes(operand.Len())
			}
		}
		return chunks, searched
	}
	if chunks, searched := cost(Unchecked(0)); chunks < 150 || searched < 50e9 {
		t.Fatalf("the driver's guess gives only %d chunks, which search %d GB", chunks, searched/1e9)
	}
	if chunks, searched := cost(Verdict{Speed: Speed{F32: 8e12, MatMul: 25e12, Attention: 25e12}}); chunks > 10 || searched > 6e9 {
		t.Errorf("%d chunks search %d GB", chunks, searched/1e9)
	}
}
