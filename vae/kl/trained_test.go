package kl

import (
	"fmt"
	"image"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/media"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub"
)

// download gives the folder of a repository in the user's model cache.
func download(t *testing.T, repo string) string {
	client := testenv.Must(hub.FromEnv())(t)
	if folder := client.Find(hub.Item{Repo: repo}); folder != "" {
		return folder
	}
	listed := testenv.Must(client.List(t.Context(), repo))(t)
	files, folder, err := client.Choose(t.Context(), listed, "", func([]byte) error { return nil })
	if err == nil {
		err = client.Fetch(t.Context(), files, hub.Observer{Progress: func(hub.File, int64, int64) {}, Waiting: func(hub.File) {}})
	}
	return testenv.Must(folder, err)(t)
}

// tools/trained_vae.py writes the expected values, and astronaut.png: Eileen Collins, by NASA, in the public domain.
func TestTrainedWeightsMatchDiffusers(t *testing.T) {
	if os.Getenv("REEL_TEST_HUB") == "" {
		t.Skip("set REEL_TEST_HUB to download 335 MB")
	}
	set := testenv.Must(weights.Open(download(t, "stabilityai/sd-vae-ft-mse")))(t)
	defer func() { _ = set.Close() }() // it was only read
	v := testenv.Must(Load(set, Scaling{Scale: 0.18215}))(t)
	want := testenv.Must(weights.Parse("", testenv.Must(os.ReadFile("testdata/trained.safetensors"))(t)))(t).Tensors
	photo := testenv.Must(media.Reader{MaxBytes: 1 << 20}.Image(t.Context(), "testdata/astronaut.png"))(t).(*image.RGBA)
	const stride = 7

	for name, side := range map[string]int{"cpu": 64, "vulkan": 32, "opencl": 32} { // software drivers are slow
		t.Run(name, func(t *testing.T) {
			pixels := media.Cover(photo.SubImage(photo.Rect.Inset((64-side)/2)), side, side)
			latent := v.Encode(ggml.Const(pixels, 1, side, side, 3))
			outputs := []*ggml.Tensor{latent, v.Decode(latent)}
			backend, _, err := backends.Open(t.Context(), name, backends.Options{Notice: func(string) {}})
			if err != nil {
				testenv.Missing(t, err)
			}
			defer func() { _ = backend.Close() }() // the results have been read
			for _, c := range []struct {
				name      string
				precision compiler.Precision
				limit     float64
			}{{"f32", compiler.Exact, 2e-5}, {"auto", compiler.Fast, 2e-2}} {
				if c.precision != compiler.Exact && reflect.DeepEqual(backend.Target(c.precision), backend.Target(compiler.Exact)) {
					t.Log("auto is f32 on this device")
					continue
				}
				got := compute(t, backend, c.precision, outputs)
				var kept []float32
				for run := range slices.Chunk(got[1], stride) {
					kept = append(kept, run[0])
				}
				testgraph.Near(t, c.name+" latent", got[0], testgraph.Values(want[fmt.Sprint("latent.", side)]), c.limit)
				testgraph.Near(t, c.name+" image", kept, testgraph.Values(want[fmt.Sprint("decoded.", side)]), c.limit)
			}
		})
	}
}

func compute(t *testing.T, backend compiler.Backend, precision compiler.Precision, outputs []*ggml.Tensor) [][]float32 {
	free := testenv.Must(backend.FreeMemory())(t)
	plan := testenv.Must(compiler.Fit(backend, backend.Target(precision), free, false, outputs...))(t)
	program := testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
	defer func() { _ = program.Close() }() // the results have been read
	values := make([][]float32, len(outputs))
	err := program.Run(t.Context(), func(i int, data []byte) error {
		values[i] = append(values[i], ggml.Reinterpret[float32](data)...)
		return nil
	}, nil)
	return testenv.Must(values, err)(t)
}
