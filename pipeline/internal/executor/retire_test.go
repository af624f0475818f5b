package executor

import (
	"slices"
	"testing"

	"github.com/reel/reel/backends/cpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// freeing poses as a GPU, on which asking for the free memory waits for what is being freed.
type freeing struct {
	compiler.Backend
	inBackground bool
	asked        int
}

func (f *freeing) FreesInBackground() bool { return f.inBackground }

func (f *freeing) FreeMemory() (int, error) {
	f.asked++
	return 1 << 30, nil
}

func TestRetiringLeavesTheLaterStagesLoaded(t *testing.T) {
	for _, inBackground := range []bool{false, true} {
		backend := &freeing{Backend: cpu.New(), inBackground: inBackground}
		e := &Executor{Backend: backend}
		job := &Job{CheckFiles: func() error { return nil }, Progress: func(string, bool, float64) {}}
		preloaded := func(stage string) *Graph {
			x := ggml.Input("x", ggml.F32, 4)
			g := testenv.Must(e.Compile(job, Spec{Stage: stage, Slot: stage, Inputs: []*ggml.Tensor{x}, Outputs: []*ggml.Tensor{x.Scale(2)}}))(t)
			testenv.Must(e.Preload(t.Context(), job, g))(t)
			return g
		}
		first, second := preloaded("denoise"), preloaded("decode")
		backend.asked = 0
		if err := e.WithLoaded(t.Context(), job, first, nil, func() error { return nil }); err != nil || backend.asked > 0 {
			t.Errorf("a preloaded stage asked for the free memory %d times, and gave %v", backend.asked, err)
		}
		if err := e.Retire(); err != nil {
			t.Fatal(err)
		}
		if loaded := e.Loaded(); !slices.Contains(loaded, second) || slices.Contains(loaded, first) == inBackground {
			t.Errorf("freeing in the background %v: %d graphs are loaded", inBackground, len(loaded))
		}
	}
}
