package t5

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/internal/trained"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

// tools/trained_encoders.py writes the expected values.
func TestTrainedWeightsMatchTransformers(t *testing.T) {
	set := testenv.Must(weights.Open(trained.Download(t, "google/flan-t5-base")))(t)
	defer func() { _ = set.Close() }() // it was only read
	var cases []struct {
		Prompt string
		IDs    []int32
		States []float32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/trained.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	vocabulary := testenv.Must(tokenizer.UnigramFromWeights(set))(t)
	for _, c := range cases {
		if got := vocabulary.Encode(c.Prompt); !slices.Equal(got, c.IDs) {
			t.Errorf("%q gives %v, not %v", c.Prompt, got, c.IDs)
		}
	}
	m := testenv.Must(Load(set))(t)
	for i, name := range []string{"cpu", "vulkan"} { // a software driver is slow, and gets the short prompt
		t.Run(name, func(t *testing.T) {
			trained.Run(t, name, []*ggml.Tensor{m.Encode(cases[i].IDs)}, func(precision string, got [][]float32) {
				var kept []float32
				for run := range slices.Chunk(got[0], 211) {
					kept = append(kept, run[0])
				}
				testgraph.Near(t, precision, kept, cases[i].States, map[string]float64{"f32": 2e-5, "auto": 2e-2}[precision])
			})
		})
	}
}
