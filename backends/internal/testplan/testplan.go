// Package testplan has the tests of plans that the GPU back ends share.
package testplan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// Compute runs a plan with one output, and counts its instructions of some kind.
func Compute(t *testing.T, backend compiler.Backend, plan *compiler.Plan, inputs map[*ggml.Tensor][]byte, counts func(*compiler.Instr) bool) (values []float32, count int) {
	for _, in := range plan.Instrs {
		if counts(in) {
			count++
		}
	}
	program := testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
	defer func() { _ = program.Close() }()
	for input, data := range inputs {
		if err := program.Set(input, data); err != nil {
			t.Fatal(err)
		}
	}
	keep := func(_ int, data []byte) error {
		values = slices.Clone(ggml.Reinterpret[float32](data))
		return nil
	}
	if err := program.Run(t.Context(), keep, nil); err != nil {
		t.Fatal(err)
	}
	return values, count
}

// Normal draws values for a shape of three axes.
func Normal(random *rand.Rand, shape ...int) []float32 {
	values := make([]float32, shape[0]*shape[1]*shape[2])
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}
