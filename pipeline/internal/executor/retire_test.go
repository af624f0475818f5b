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

var job = &Job{CheckFiles: func() error { return nil }, Progress: func(string, bool, float64) {}}

// preloadDoubler gives a graph that doubles one value.
func preloadDoubler(t *testing.T, e *Executor, stage string) *Graph {
	x := ggml.Input("x", ggml.F32, 1)
	g := testenv.Must(e.Compile(job, Spec{Stage: stage, Slot: stage, Inputs: []*ggml.Tensor{x}, Outputs: []*ggml.Tensor{x.Scale(2)}}))(t)
	testenv.Must(e.Preload(t.Context(), job, g))(t)
	return g
}

func TestRetiringLeavesTheLaterStagesLoaded(t *testing.T) {
	for _, inBackground := range []bool{false, true} {
		backend := &freeing{Backend: cpu.New(), inBackground: inBackground}
		e := &Executor{Backend: backend, SingleJob: true}
		first, second := preloadDoubler(t, e, "denoise"), preloadDoubler(t, e, "decode")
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

// concurrent lets the CPU run two graphs at once.
type concurrent struct{ freeing }

func (c *concurrent) Target(precision compiler.Precision) compiler.Target {
	target := c.Backend.Target(precision)
	target.Concurrent = true
	return target
}

func TestAStartedRunServesOnlyItsOwnStage(t *testing.T) {
	e := &Executor{Backend: &concurrent{freeing{Backend: cpu.New()}}}
	want := func(g *Graph, x float32) {
		t.Helper()
		var got float32
		err := e.RunOnce(t.Context(), job, g, Call{Inputs: [][]float32{{x}}, Receive: func(_ int, y []float32) error { got = y[0]; return nil }})
		if err != nil || got != 2*x {
			t.Errorf("twice %g is %g, %v", x, got, err)
		}
	}
	audio, video := preloadDoubler(t, e, "audio"), preloadDoubler(t, e, "video")
	for _, abandoned := range []bool{false, false, true} {
		stop := testenv.Must(e.Start(t.Context(), job, video, audio, [][]float32{{3}}))(t)
		if !video.started {
			t.Fatal("the run has not started")
		}
		if !abandoned {
			want(video, 3)
		}
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		want(video, 5)
	}
}
