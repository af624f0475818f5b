package ltx

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

func TestGuidancePassesShareWhatTheyHaveInCommon(t *testing.T) {
	m := testenv.Must(load(manifests(t, splitFiles)))(t)
	size := m.Fit(models.Size{Width: 1, Height: 1, Frames: 1, FPS: 24})
	phase := testenv.Must(m.Plan(models.DefaultParams(m, m.Presets()[0], size), nil))(t).Phases[0]
	newPrompt := func() []*ggml.Tensor {
		return []*ggml.Tensor{ggml.Input("", ggml.F32, contextRows, 4096), ggml.Input("", ggml.F32, contextRows, 2048)}
	}
	prompt := newPrompt()
	estimates := phase.Denoise(phase.NewStep(
		models.Pass{Embeddings: prompt},
		models.Pass{Embeddings: newPrompt()},
		models.Pass{Embeddings: prompt, STGBlocks: [][]int{{28}, {28}}},
		models.Pass{Embeddings: prompt, Isolated: true},
	))
	matMuls := map[string]int{}
	for _, op := range ggml.Ancestors(slices.Concat(estimates...)) {
		if op.Op == ggml.OpMatMul {
			matMuls[strings.TrimPrefix(op.Src[1].Name, "transformer_blocks.")]++
		}
	}
	for name, want := range map[string]int{"27.ff.net.2.weight": 3, "28.ff.net.2.weight": 4, "47.attn2.to_k.weight": 2} {
		if matMuls[name] != want {
			t.Errorf("%s is multiplied %d times, not %d", name, matMuls[name], want)
		}
	}
}

func TestAScaledControlVideoLiesOverTheVideo(t *testing.T) {
	size, scale := models.Size{Width: 128, Height: 64, Frames: 25, FPS: 1}, models.Control{Downscale: 2, TemporalScale: 2}
	seconds, y, x := videoPositions(size, []segment{{controlSize(size, scale), 0, scale}})
	const own = 4 * 2 * 4 // tokens
	// Its latent frames stand for frame 0, for 1 to 16 and for 17 to 32, and its two cells for 64x64 pixels each.
	if !slices.Equal(seconds[own:], []float32{0.5, 0.5, 9, 9, 25, 25}) || !slices.Equal(x[own:][:2], []float32{32, 96}) || y[own] != 32 {
		t.Errorf("its tokens are at %v s, %v across and %v down", seconds[own:], x[own:], y[own:])
	}
}

// Gemma's vocabulary is too large to keep here. The variables name its tokenizer.json, and a list of prompts with
// their ids.
func TestRealVocabulary(t *testing.T) {
	if os.Getenv("REEL_TOKENIZER") == "" {
		t.Skip("REEL_TOKENIZER is not set")
	}
	read := func(variable string) []byte { return testenv.Must(os.ReadFile(os.Getenv(variable)))(t) }
	var cases []struct {
		Prompt string
		IDs    []int32
	}
	if err := json.Unmarshal(read("REEL_TOKENIZER_CASES"), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	vocabulary := &weights.Set{Meta: map[string]any{"tokenizer.json": string(read("REEL_TOKENIZER"))}}
	m := &model{tokenizer: testenv.Must(tokenizer.FromWeights(vocabulary))(t)}
	for _, c := range cases {
		if ids := m.Tokenize(c.Prompt).IDs; !slices.Equal(ids, c.IDs) {
			t.Errorf("%q gives %v, not %v", c.Prompt, ids, c.IDs)
		}
	}
	t.Logf("%d prompts", len(cases))
}
