package ltxvideo

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/weights"
)

// miniatureConfig is that of tools/ltx_decoder.py, as the published file's metadata would have it.
const miniatureConfig = `{"model_output_type": "x0", "decoder": {
	"stage_kernels": [[3, 2, 2], [3, 3, 3], [3, 3, 3], [3, 5, 3], [11, 3, 5]], "stage5_kernel": [11, 3, 5],
	"upsamples": [[[1, 2, 2], 1], [[2, 1, 1], 2], [[2, 2, 2], 1], [[2, 2, 2], 1]],
	"timestep_scale_multiplier": 100.0, "default_num_inference_steps": 1}}`

func loadMiniature(t *testing.T, config string) (*VAE, error) {
	var settings Settings
	if err := json.Unmarshal([]byte(config), &settings); err != nil {
		t.Fatal(err)
	}
	tensors := seeded.Set(t, "testdata", "diffusion").Tensors
	v, err := Load(tensors, "", settings)
	if err == nil && len(tensors) > 0 {
		t.Errorf("%d tensors are left over", len(tensors))
	}
	return v, err
}

func seededNoise(values int) *ggml.Tensor { return seeded.Tensor("noise", values).Scale(8) }

func seededLatent(frames, rows, columns int) *ggml.Tensor {
	return seeded.Tensor("latent", frames*rows*columns*128).Scale(8).Reshape(frames, rows, columns, 128)
}

func TestDiffusionDecoderMatchesDiffusers(t *testing.T) {
	v := testenv.Must(loadMiniature(t, miniatureConfig))(t)
	want := seeded.Read(t, "testdata/diffusion.safetensors").Tensors
	for name, latent := range map[string]*ggml.Tensor{"video": seededLatent(3, 2, 3), "image": seededLatent(1, 2, 2)} {
		var got []float32
		for run := range slices.Chunk(testgraph.Run(t, v.Decode(latent, seededNoise, 1<<30)...), 29) {
			got = append(got, run[0])
		}
		testgraph.Near(t, name, got, testgraph.Values(want[name]), 2e-5)
	}
}

func TestChunksAndTilesDoNotChangeTheFrames(t *testing.T) {
	v := testenv.Must(loadMiniature(t, miniatureConfig))(t)
	for name, c := range map[string]struct {
		latent      *ggml.Tensor
		chunkValues int
	}{
		"chunks": {seededLatent(5, 2, 2), 16 * 16 * 32}, "tiles": {seededLatent(2, 3, 3), 1}, "segments": {seededLatent(19, 1, 2), 1},
	} {
		chunks := v.Decode(c.latent, seededNoise, c.chunkValues)
		if len(chunks) < 2 {
			t.Errorf("%s: the frames come in one chunk", name)
		}
		testgraph.Near(t, name, testgraph.Run(t, chunks...), testgraph.Run(t, v.Decode(c.latent, seededNoise, 1<<30)...), 1e-6)
	}
}

// The pool's values are their own indices here, so a frame shows where it reads.
func TestLargeVideosReadEachFrameFromAnotherPlaceOfThePool(t *testing.T) {
	grid, pool := [3]int{1000, 32, 32}, make([]float32, ownNoise)
	for i := range pool {
		pool[i] = float32(i)
	}
	read := noiseReader(grid, func(values int) *ggml.Tensor { return ggml.Const(pool, values) })
	corners := testgraph.Run(t, read(box{to: [3]int{100, 1, 1}}).Slice(3, 0, 1))
	inner := testgraph.Run(t, read(box{from: [3]int{70, 5, 3}, to: [3]int{71, 6, 4}}))
	if want := corners[70] + (5*32+3)*patchValues; inner[0] != want {
		t.Errorf("a patch starts at %v and not at %v", inner[0], want)
	}
	slices.Sort(corners)
	for i := range corners[1:] {
		if corners[i+1]-corners[i] < 32*32*patchValues {
			t.Errorf("two frames start at %v and %v", corners[i], corners[i+1])
		}
	}
}

func TestOtherDiffusionDecodersAreRefused(t *testing.T) {
	for want, change := range map[string][2]string{
		"in one step": {`steps": 1`, `steps": 2`}, "predict x0": {`"x0"`, `"v"`}, "other stages": {"[2, 1, 1]", "[1, 2, 1]"},
		"attention window is 0": {"[3, 2, 2]", "[3, 0, 2]"},
	} {
		if _, err := loadMiniature(t, strings.Replace(miniatureConfig, change[0], change[1], 1)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestRealDecoderFitsSmallCardsAtAnyLength(t *testing.T) {
	tensors := testenv.Must(weights.FromManifest(assets.Manifests, "ltx-2.5-video-vae-bf16.safetensors"))(t).Tensors
	v := testenv.Must(Load(tensors, "", Settings{}))(t)
	if len(tensors) > 0 {
		t.Errorf("%d tensors are left over", len(tensors))
	}
	newNoise := func(values int) *ggml.Tensor { return ggml.Input("", ggml.F32, values) }
	for _, c := range []struct {
		frames, rows, columns, chunkValues int
		gibibytes                          float64
	}{
		{16, 16, 24, 1 << 23, 4}, {61, 16, 24, 1 << 23, 4}, {16, 32, 48, 1 << 21, 5},
	} {
		if c.rows > 16 {
			testenv.Long(t) // its tiles make a large plan
		}
		chunks := v.Decode(ggml.Input("", ggml.F32, c.frames, c.rows, c.columns, 128), newNoise, c.chunkValues)
		plan := compiler.Compile(compiler.Target{MatrixType: ggml.BF16, Fuses: true}, chunks...)
		arena := float64(plan.Arena) / (1 << 30)
		if arena > c.gibibytes {
			t.Errorf("%+v takes %.1f GiB", c, arena)
		}
	}
}
