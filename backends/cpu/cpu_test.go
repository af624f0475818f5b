package cpu_test

import (
	"fmt"
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

func TestConformance(t *testing.T) {
	for _, backend := range cpu.TestedVariants() {
		t.Run(backend.Kernels(), func(t *testing.T) {
			if backend.Kernels() != cpu.New().Kernels() {
				testenv.Long(t)
			}
			conformance.Test(t, backend)
		})
	}
}

// unfused asks for the core ops alone, as a new back end would.
type unfused struct{ *cpu.Backend }

func (unfused) Target(compiler.Precision) compiler.Target {
	return compiler.Target{MatrixType: ggml.F32}
}

func TestConformanceWithoutFusion(t *testing.T) { conformance.Test(t, unfused{cpu.New()}) }

// limited has the limits of a GPU, scaled down to the suite's small cases.
type limited struct {
	*cpu.Backend
	buffer int
	work   float64
}

func (c limited) Target(compiler.Precision) compiler.Target {
	return compiler.Target{MatrixType: ggml.F32, Fuses: true, MaxBuffer: c.buffer, MaxWork: c.work}
}

func TestConformanceInChunks(t *testing.T) {
	for _, backend := range []limited{{cpu.New(), 24 << 10, 0}, {cpu.New(), 200 << 10, 3e6}} {
		t.Run(fmt.Sprint(backend.buffer, backend.work), func(t *testing.T) {
			if backend.work == 0 {
				testenv.Long(t)
			}
			conformance.Test(t, backend)
		})
	}
}
