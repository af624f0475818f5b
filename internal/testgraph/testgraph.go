// Package testgraph computes small graphs for tests.
package testgraph

import (
	"math"
	"slices"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/backends/oracle"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
)

// Run computes the outputs on the CPU, and joins their values.
func Run(t testing.TB, outputs ...*ggml.Tensor) []float32 {
	t.Helper()
	backend := cpu.New()
	program, err := compiler.Load(t.Context(), backend, compiler.Compile(backend.Target(compiler.Exact), outputs...))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = program.Close() }()
	values := make([][]float32, len(outputs))
	err = program.Run(t.Context(), func(i int, data []byte) error {
		values[i] = slices.Clone(ggml.Reinterpret[float32](data))
		return nil
	}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(values...)
}

// Oracle computes a tensor that depends on no input by its definition, without the compiler.
func Oracle(x *ggml.Tensor) []float32 { return OracleOn(nil, x) }

// OracleOn is Oracle with the stored values of the inputs.
func OracleOn(inputs map[*ggml.Tensor][]byte, x *ggml.Tensor) []float32 {
	o := oracle.New(inputs)
	values := make([]float32, x.Len())
	for i := range values {
		values[i] = float32(o.At(x, i))
	}
	return values
}

// Values dequantizes a weight.
func Values(weight *ggml.Tensor) []float32 {
	values := make([]float32, weight.Len())
	blocks.DequantizeWeight(weight, values, 0)
	return values
}

// Near fails the test unless the relative L2 error is within the limit.
func Near(t testing.TB, name string, got, want []float32, limit float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("%s has %d values, not %d", name, len(got), len(want))
		return
	}
	var signal, noise float64
	for i, w := range want {
		signal += float64(w) * float64(w)
		noise += math.Pow(float64(got[i])-float64(w), 2)
	}
	if relative := math.Sqrt(noise / signal); noise != 0 && !(relative <= limit) {
		t.Errorf("%s has a relative error of %.2g, over %.2g", name, relative, limit)
	}
}
