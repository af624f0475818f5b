package conformance

import (
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml/compiler"
)

func TestProbesPassOnTheCPU(t *testing.T) {
	backend := cpu.New()
	for _, probe := range Probes() {
		if err := probe.Run(t.Context(), backend, probe.Plan(backend.Target(compiler.Exact))); err != nil {
			t.Errorf("%s: %v", probe.Name, err)
		}
	}
}
