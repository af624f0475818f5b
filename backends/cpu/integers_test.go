package cpu

import (
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// The conformance suite checks the results. It would pass too if no matmul ever ran in integers.
func TestIntegersAreKeptUnlessOutliersSpoilThem(t *testing.T) {
	const rows, depth, cols = 64, 512, 160
	random := rand.New(rand.NewPCG(1, 2))
	normal := func(n int, outlier float32) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(random.NormFloat64())
			if i%256 == 7 {
				values[i] *= outlier
			}
		}
		return values
	}
	for _, backend := range Variants() {
		target := backend.Target(compiler.Mixed)
		if !target.Quantizes(ggml.I8) {
			continue
		}
		if backend.Target(compiler.Fast).Quantizes(ggml.I8) {
			t.Errorf("%s takes integers where 16 bits are asked for", backend.Kernels())
		}
		for outlier, wantKept := range map[float32]bool{1: true, 1024: false} {
			stored := make([]byte, ggml.Q8_0.Bytes(cols*depth))
			blocks.Quantize(ggml.Q8_0, stored, normal(cols*depth, 1/outlier))
			y := ggml.Const(normal(rows*depth, outlier), rows, depth).MatMul(ggml.Weight("", ggml.Q8_0, stored, cols, depth))
			plan := compiler.Compile(target, y)
			e := testenv.Must(backend.Load(t.Context(), plan))(t).(*executable)
			kept := e.matchIntegerMatMul(plan.Instrs[0]) && e.tryIntegers(plan.Instrs[0])
			if kept != wantKept {
				t.Errorf("%s with outliers of %v: kept is %v", backend.Kernels(), outlier, kept)
			}
			if err := e.Close(); err != nil {
				t.Fatal(err)
			}
		}
	}
}
