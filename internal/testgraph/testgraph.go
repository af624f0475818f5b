// Package testgraph computes small graphs for tests.
package testgraph

import (
	"math"
	"slices"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
)

// Run computes the outputs on the processor, and joins their values.
func Run(t testing.TB, outputs ...*ggml.Tensor) []float32 {
	t.Helper()
	backend := cpu.New()
	program, err := ggml.Load(t.Context(), backend, ggml.Compile(backend.Target(ggml.Exact), outputs...))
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

// Values decodes a weight.
func Values(weight *ggml.Tensor) []float32 {
	values := make([]float32, weight.Len())
	weight.Decode(values, 0)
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
		signal, noise = signal+float64(w)*float64(w), noise+math.Pow(float64(got[i])-float64(w), 2)
	}
	if relative := math.Sqrt(noise / signal); noise != 0 && !(relative <= limit) {
		t.Errorf("%s has a relative error of %.2g, over %.2g", name, relative, limit)
	}
}
