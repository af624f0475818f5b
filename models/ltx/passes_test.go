package ltx

import (
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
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
