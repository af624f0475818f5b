package stepcache

import (
	"math"
	"testing"

	"github.com/reel/reel/models/schedule"
	"github.com/reel/reel/pipeline/internal/sampler"
)

// end samples from 1 with a model whose slope depends on sigma alone.
func end(t *testing.T, name string, slope func(float64) float64, threshold float64) (value float64, skipped int) {
	const steps = 20
	model := func(_ int, x [][]float32, sigmas []float64) ([][]float32, error) {
		sigma := sigmas[0]
		return [][]float32{{x[0][0] - float32(sigma*slope(sigma))}}, nil
	}
	x := [][]float32{{1}}
	err := sampler.Run(name, x, [][]float64{schedule.Shifted(steps, 0, 0)}, sampler.Options{Flow: true}, Wrap(model, threshold, steps, func() { skipped++ }))
	if err != nil {
		t.Fatal(err)
	}
	return float64(x[0][0]), skipped
}

func TestAStraightLineIsExtrapolatedAndAWaveIsNotSkipped(t *testing.T) {
	line := func(sigma float64) float64 { return 2 + sigma }
	for name, want := range map[string]float64{"euler": 1 - 2.525, "heun": 1 - 2.50125} { // sums of the line over the steps
		if got, skipped := end(t, name, line, 0.1); math.Abs(got-want) > 1e-4 || skipped < 12 {
			t.Errorf("%s ends at %v with %d skipped", name, got, skipped)
		}
	}
	if _, skipped := end(t, "euler", func(sigma float64) float64 { return 2 + math.Cos(20*math.Pi*sigma) }, 0.1); skipped > 0 {
		t.Errorf("%d steps of a wave are skipped", skipped)
	}
}
