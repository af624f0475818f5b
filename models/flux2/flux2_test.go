package flux2

import (
	"math"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

func TestPresetFollowsTheIndexOrTheName(t *testing.T) {
	for _, c := range []struct{ path, index, want string }{
		{"flux-2-klein-4b-fp8.safetensors", "", "distilled"}, {"flux-2-klein-base-9b-Q8_0.gguf", "", "base"},
		{"flux-2-klein-9b-kv.safetensors", "", "distilled, no references"}, {"database_klein9b.safetensors", "", "distilled?"},
		{"Klein9b-Distilled-Base.safetensors", "", "distilled?"}, {"base", `{"_class_name": "Flux2KleinPipeline", "is_distilled": true}`, "distilled"},
		{"mine", `{"_class_name": "Flux2KleinPipeline"}`, "base"},
	} {
		m := &model{}
		if err := m.choosePresets(&weights.Set{Path: c.path, Meta: map[string]any{weights.PipelineIndex: c.index}}); err != nil {
			t.Fatal(err)
		}
		got := m.presets[0].Name
		if m.presets[0].Guessed {
			got += "?"
		}
		if !m.Spec().Has(models.RoleReference) {
			got += ", no references"
		}
		if got != c.want {
			t.Errorf("%s is %s", c.path, got)
		}
	}
}

// The values are those of diffusers' compute_empirical_mu.
func TestShiftDependsOnTokensAndSteps(t *testing.T) {
	m := &model{scheduler: mmdit.Scheduler{Dynamic: true}}
	for _, c := range [][3]float64{{4096, 4, 2.29118}, {4096, 50, 2.02335}, {8160, 4, 1.83791}} {
		if mu := math.Log(m.shiftAt(int(c[0]), int(c[1]))); math.Abs(mu-c[2]) > 1e-5 {
			t.Errorf("mu is %v for %v", mu, c)
		}
	}
}

// The 9B and its Qwen3 8B have the shapes of the public dumps if the 4B's sizes are replaced so.
func TestThe9BLoads(t *testing.T) {
	files := testenv.Must(Family().Benchmarks[0].Files(true))(t)
	for i, sizes := range []map[int]int{
		{3072: 4096, 6144: 8192, 7680: 12288, 9216: 12288, 12288: 16384, 18432: 24576, 27648: 36864}, {2560: 4096, 9728: 12288},
	} {
		for _, w := range files[i].Tensors {
			for axis, size := range w.Shape {
				w.Shape[axis] = max(size, sizes[size])
			}
		}
	}
	modeltest.Check(t, Family(), files)
}

// Bilinear interpolation keeps a ramp, except at its ends. Interpolating the packed tokens would not.
func TestHiresUpscalesTheUnpackedLatent(t *testing.T) {
	set := seeded.Set(t, "../mmdit/testdata", "flux2")
	set.Tensors["vae.bn.running_var"] = set.Tensors["vae.bn.running_var"].Shift(1)
	a := &autoencoder{}
	if err := a.loadVAE(set); err != nil {
		t.Fatal(err)
	}
	ramp := ggml.Const([]float32{0, 4, 8, 12}, 1, 4, 1).Broadcast(2, 4, 32).Reshape(-1, 32)
	tokens := a.upscale(a.pack(ramp, 4).Reshape(1, 1, 2, channels), models.Size{Width: 64, Height: 16})
	firstRow := a.unpack(tokens.Reshape(-1, channels), 8).Slice(0, 0, 8).Slice(1, 5, 6)
	testgraph.Near(t, "row", testgraph.Run(t, firstRow), []float32{0, 1, 3, 5, 7, 9, 11, 12}, 1e-5)
}
