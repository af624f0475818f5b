// Package trained helps the tests that download trained weights.
package trained

import (
	"os"
	"reflect"
	"testing"

	"github.com/reel/reel/backends"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights/hub"
)

// Download gives the folder of a repository in the user's model cache. It skips the test without REEL_TEST_HUB.
func Download(t *testing.T, repo string) string {
	if os.Getenv("REEL_TEST_HUB") == "" {
		t.Skip("set REEL_TEST_HUB to download " + repo)
	}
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

// Run computes the outputs on a back end in the precision "f32", and in "auto" if that differs.
func Run(t *testing.T, name string, outputs []*ggml.Tensor, check func(precision string, values [][]float32)) {
	backend, _, err := backends.Open(t.Context(), name, backends.Options{Notice: func(string) {}})
	if err != nil {
		testenv.Missing(t, err)
	}
	defer func() { _ = backend.Close() }() // the results have been read
	check("f32", compute(t, backend, compiler.Exact, outputs))
	if !reflect.DeepEqual(backend.Target(compiler.Fast), backend.Target(compiler.Exact)) {
		check("auto", compute(t, backend, compiler.Fast, outputs))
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
