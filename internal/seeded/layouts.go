package seeded

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

func readJSON[T any](t testing.TB, path string) (value map[string]T) {
	t.Helper()
	if err := json.Unmarshal(testenv.Must(os.ReadFile(path))(t), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// Folder stores tensors as a diffusers folder, and returns its path. The JSON file has the folder's settings under
// their relative paths.
func Folder(t testing.TB, tensors map[string]*ggml.Tensor, settings string) string {
	t.Helper()
	folder := t.TempDir()
	for name, text := range readJSON[json.RawMessage](t, settings) {
		path := filepath.Join(folder, name)
		if network, ok := strings.CutSuffix(name, "/config.json"); ok {
			file := "diffusion_pytorch_model.safetensors"
			if strings.HasPrefix(network, "text_encoder") {
				file = "model.safetensors"
			}
			Write(t, filepath.Join(folder, network, file), tensors, network+".")
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, text, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// Regrouped converts the tensors under the prefix from to another layout, under the prefix to. For each source prefix,
// the JSON file maps every new name to the old names whose rows it concatenates.
func Regrouped(t testing.TB, tensors map[string]*ggml.Tensor, layouts, from, to string) map[string]*ggml.Tensor {
	t.Helper()
	regrouped := map[string]*ggml.Tensor{}
	for name, parts := range readJSON[map[string][]string](t, layouts)[from] {
		var data []byte
		for _, part := range parts {
			data = append(data, tensors[from+part].Data...)
		}
		shape := slices.Clone(tensors[from+parts[0]].Shape)
		shape[0] *= len(parts)
		regrouped[to+name] = ggml.Weight(name, ggml.F32, data, shape...)
	}
	return regrouped
}
