package kl

import (
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/ggml"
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
	const side, stride = 64, 7
	photo := media.Cover(testenv.Must(media.ReadPicture("testdata/astronaut.png"))(t), side, side)
	latent := v.Encode(ggml.Const(photo, 1, side, side, 3))
	outputs := []*ggml.Tensor{latent, v.Decode(latent)}

	for _, name := range []string{"cpu", "vulkan", "opencl"} {
		t.Run(name, func(t *testing.T) {
			backend, _, err := backends.Open(name, backends.Options{Notice: func(string) {}})
			if err != nil {
				testenv.Missing(t, err)
			}
			defer func() { _ = backend.Close() }() // the results have been read
			for _, c := range []struct {
				name      string
				precision ggml.Precision
				limit     float64
			}{{"f32", ggml.Exact, 1e-4}, {"auto", ggml.Fast, 2e-2}} {
				got := compute(t, backend, c.precision, outputs)
				var kept []float32
				for run := range slices.Chunk(got[1], stride) {
					kept = append(kept, run[0])
				}
				testgraph.Near(t, c.name+" latent", got[0], testgraph.Values(want["latent"]), c.limit)
				testgraph.Near(t, c.name+" image", kept, testgraph.Values(want["decoded"]), c.limit)
			}
		})
	}
}

func compute(t *testing.T, backend ggml.Backend, precision ggml.Precision, outputs []*ggml.Tensor) [][]float32 {
	free := testenv.Must(backend.FreeMemory())(t)
	plan := testenv.Must(ggml.Fit(backend, backend.Target(precision), free, false, outputs...))(t)
	program := testenv.Must(ggml.Load(t.Context(), backend, plan))(t)
	defer func() { _ = program.Close() }() // the results have been read
	values := make([][]float32, len(outputs))
	err := program.Run(t.Context(), func(i int, data []byte) error {
		values[i] = append(values[i], ggml.Reinterpret[float32](data)...)
		return nil
	}, nil)
	return testenv.Must(values, err)(t)
}
