package qwenvl

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/internal/trained"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/weights"
)

// SmolLM2 is a Llama, which is Qwen2.5's language model without biases. Its states have outliers of over 10,000.
// tools/trained_encoders.py writes the expected values.
func TestTrainedWeightsMatchTransformers(t *testing.T) {
	set := testenv.Must(weights.Open(trained.Download(t, "HuggingFaceTB/SmolLM2-135M-Instruct")))(t)
	defer func() { _ = set.Close() }() // it was only read
	var cases []struct {
		IDs    []int32
		States []float32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/trained.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	for layer := range 30 {
		for _, projection := range "qkv" {
			name := fmt.Sprintf("model.layers.%d.self_attn.%c_proj.", layer, projection)
			rows := set.Tensors[name+"weight"].Dim(0)
			set.Tensors[name+"bias"] = ggml.Const(make([]float32, rows), rows)
		}
	}
	m := &Model25{normConfig: llm.NormConfig{Eps: 1e-5}, ropeTheta: 1e5, sections: [3]int{8, 12, 12}}
	testenv.Must(qwen.Bind(set, "model.", m))(t)
	for i, name := range []string{"cpu", "vulkan"} { // a software driver is slow, and gets the short prompt
		t.Run(name, func(t *testing.T) {
			trained.Run(t, name, []*ggml.Tensor{m.Final(cases[i].IDs, nil)}, func(precision string, got [][]float32) {
				var kept []float32
				for run := range slices.Chunk(got[0], 211) {
					kept = append(kept, run[0])
				}
				testgraph.Near(t, precision, kept, cases[i].States, map[string]float64{"f32": 2e-5, "auto": 2e-2}[precision])
			})
		})
	}
}
