package cuda

import (
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/backends/selfcheck"
)

// A probe that a sound kernel fails would cost every user that kernel.
func TestTheSelfCheckFindsNoFaultOnEmulator(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	card := emulate(t, rtx3090)
	open := func(set int) (gpu.Driver, error) { return card.Using(set).Open() }
	noTiming := gpu.Limits{MaxMemory: 1}
	verdict, err := selfcheck.Device{Sets: card.KernelSets, Open: open}.Check(t.Context(), selfcheck.Options{Limits: noTiming})
	if err != nil || len(verdict.Faults) > 0 {
		t.Errorf("%v, %v", verdict.Faults, err)
	}
}
