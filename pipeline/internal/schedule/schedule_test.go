package schedule

import (
	"math"
	"slices"
	"testing"
)

func TestSchedules(t *testing.T) {
	for _, c := range []struct{ got, want []float64 }{
		{Shifted(8, 2.05, 0.1), []float64{1, 0.965712, 0.921875, 0.863856, 0.783445, 0.664579, 0.471003, 0.1, 0}},
		{Shifted(1, 2.05, 0.1), []float64{1, 0}},
		{Resampled([]float64{1, 0.8, 0}, 2), []float64{1, 0.8, 0}},
		{Resampled([]float64{1, 0.8, 0}, 4), []float64{1, 0.9, 0.8, 0.4, 0}},
	} {
		if !slices.EqualFunc(c.got, c.want, func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}
