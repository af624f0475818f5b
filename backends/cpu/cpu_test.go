package cpu_test

import (
	"testing"

	"github.com/reel/reel/backends/conformance"
	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
)

func TestConformance(t *testing.T) {
	for _, backend := range cpu.Variants() {
		t.Run(backend.Kernels(), func(t *testing.T) { conformance.Test(t, backend) })
	}
}

// unfused asks for the core ops alone, as a new back end would.
type unfused struct{ *cpu.Backend }

func (unfused) Target(ggml.Precision) ggml.Target { return ggml.Target{Matrix: ggml.F32} }

func TestConformanceWithoutFusion(t *testing.T) { conformance.Test(t, unfused{cpu.New()}) }
