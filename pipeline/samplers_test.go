package pipeline

import (
	"math"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models/modeltest"
)

// A CFG++ step from σ to σ/2 at the scale λ is an Euler step at the scale 2λ.
func TestCFGPlusPlusIsEulerAtAHigherScale(t *testing.T) {
	p := open(t, Config{Model: sdMiniature(t, "sd1"), Backend: "cpu", Precision: PrecisionF32})
	firstStep := func(sampler string, cfg *float64) []float32 {
		r := Request{Prompt: "a red cat", NegativePrompt: new("a dog"), Width: 8, Height: 8, Sampler: sampler, Guidance: Guidance{CFG: cfg}}
		return testenv.Must(withJob(t.Context(), p, r, func(j *job) ([]float32, error) {
			j.recipe.Phases[0].Sigmas = [][]float64{{2, 1}}
			graphs := testenv.Must(p.compileAll(j, noPreloading))(t)
			return testenv.Must(p.sample(t.Context(), j, graphs, 1))(t)[0].streams[0], nil
		}))(t)
	}
	got := firstStep("Euler CFG++", nil)
	testgraph.Near(t, "at the default scale of 1", got, firstStep("euler", new(2.0)), 1e-5)
	testgraph.Near(t, "at 3", firstStep("euler_cfg_pp", new(3.0)), firstStep("euler", new(6.0)), 1e-5)
	if slices.Equal(got, firstStep("euler", new(1.0))) {
		t.Error("the negative prompt has no effect")
	}
}

func TestAlignYourStepsFollowsTheModel(t *testing.T) {
	// The second sigmas of diffusers' AysSchedules.
	for name, want := range map[string]float64{"sd1": 6.475, "sdxl": 6.315} {
		p := open(t, Config{Model: sdMiniature(t, name), Backend: "cpu"})
		j := testenv.Must(p.resolve(Request{Schedule: "Align Your Steps", Steps: 10}))(t)
		if got := testenv.Must(j.params.Scheduled(10))(t); math.Abs(got[1]-want) > 1e-9 {
			t.Errorf("%s has %v", name, got)
		}
	}
	_, err := openFake(t, modeltest.SilentVideo).Resolve(Request{Schedule: "ays"})
	wantError(t, err, ErrRequest, "no schedule for")
}
