package schedule

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestSchedules(t *testing.T) {
	for _, c := range []struct{ got, want []float64 }{
		{Shifted(8, 2.05, 0.1), []float64{1, 0.965712, 0.921875, 0.863856, 0.783445, 0.664579, 0.471003, 0.1, 0}},
		{Shifted(1, 2.05, 0.1), []float64{1, 0}},
		{Shifted(4, math.Log(3), 0), []float64{1, 0.9, 0.75, 0.5, 0}},
		{Resampled([]float64{1, 0.8, 0}, 2), []float64{1, 0.8, 0}},
		{Resampled([]float64{1, 0.8, 0}, 4), []float64{1, 0.9, 0.8, 0.4, 0}},
	} {
		if !slices.EqualFunc(c.got, c.want, func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
			t.Errorf("got %v, want %v", c.got, c.want)
		}
	}
}

// stableDiffusion is the table of betas whose roots rise evenly from √0.00085 to √0.012.
func stableDiffusion() (trained []float64) {
	signal := 1.0
	for i := range 1000 {
		root := math.Sqrt(0.00085) + (math.Sqrt(0.012)-math.Sqrt(0.00085))*float64(i)/999
		signal *= 1 - root*root
		trained = append(trained, math.Sqrt((1-signal)/signal))
	}
	return trained
}

func TestAgainstIndependentSchedules(t *testing.T) {
	var cases []struct {
		Schedule string
		Shift    float64
		Aligned  []float64
		Want     []float64
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/schedules.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	left := Names()
	for _, c := range cases {
		left = slices.DeleteFunc(left, func(name string) bool { return name == c.Schedule })
		trained := stableDiffusion()
		if c.Shift != 0 {
			trained = FlowTable(c.Shift)
		}
		var got []float64
		if c.Schedule == AYS {
			got = Aligned(c.Aligned, len(c.Want)-1)
		} else {
			got = testenv.Must(Named(c.Schedule, trained, len(c.Want)-1))(t)
		}
		// diffusers' table is float32. Neighbors in it differ by 3e-4 or more.
		if !slices.EqualFunc(got, c.Want, func(a, b float64) bool { return math.Abs(a-b) <= 5e-5*b }) {
			t.Errorf("%s, shift %v: got %v, want %v", c.Schedule, c.Shift, got, c.Want)
		}
	}
	if len(left) > 0 {
		t.Errorf("no case for %v", left)
	}
}

func TestEveryScheduleFallsFromTheTopToZero(t *testing.T) {
	for _, trained := range [][]float64{stableDiffusion(), FlowTable(3)} {
		for _, name := range Names() {
			for _, steps := range []int{1, 2, 3, 49, 50, 51, 61, 100, 101, 999, 1000, 1001} {
				sigmas, err := Named(name, trained, steps)
				if tooMany := steps > 1000 || name == "lcm" && steps > 50; tooMany != (err != nil) {
					t.Fatalf("%s in %d steps: %v", name, steps, err)
				} else if tooMany {
					continue
				}
				falls := len(sigmas) == steps+1 && sigmas[0] == trained[999] && sigmas[steps] == 0
				for i := range steps {
					falls = falls && sigmas[i] > sigmas[i+1]
				}
				if !falls {
					t.Errorf("%s in %d steps: %v", name, steps, sigmas)
				}
			}
		}
	}
}
