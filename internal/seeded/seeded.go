// Package seeded makes synthetic weights for miniature models from their names and shapes, so that tests need not store
// them. tools/seeded.py computes the same values for the reference implementations.
package seeded

import (
	"errors"
	"hash/fnv"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights"
)

// Tensor is an F32 weight of uniform values, from SplitMix64 seeded with the name. Matrices and kernels keep the
// variance of their inputs. Vectors named "weight", which belong to norms, lie within 1/4 of 1, and others of 0.
func Tensor(name string, shape ...int) *ggml.Tensor {
	n := ggml.Input(name, ggml.F32, shape...).Len()
	center, bound := 0.0, 0.25
	if len(shape) > 1 {
		bound = math.Sqrt(3 / float64(n/shape[0]))
	} else if strings.HasSuffix(name, "weight") {
		center = 1
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	state := hash.Sum64()
	values := make([]float32, n)
	for i := range values {
		state += 0x9e3779b97f4a7c15
		z := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		uniform := float64(z>>40)/(1<<23) - 1
		values[i] = float32(center + float64(bound*uniform)) // the conversion forbids a fused multiply-add
	}
	return ggml.Weight(name, ggml.F32, ggml.Reinterpret[byte](values), shape...)
}

// Set has a Tensor for each line of the manifest FOLDER/manifests/NAME.tsv.gz.
func Set(t testing.TB, folder, name string) *weights.Set {
	t.Helper()
	set := testenv.Must(weights.FromManifest(os.DirFS(folder), name))(t)
	for name, listed := range set.Tensors {
		set.Tensors[name] = Tensor(name, listed.Shape...)
	}
	return set
}

// Write stores the tensors whose keys start with a prefix, without it, as a safetensors file, and returns the path.
func Write(t testing.TB, path string, tensors map[string]*ggml.Tensor, prefix string) string {
	t.Helper()
	var chosen []*ggml.Tensor
	for _, key := range slices.Sorted(maps.Keys(tensors)) {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			named := *tensors[key]
			named.Name = name
			chosen = append(chosen, &named)
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	file := testenv.Must(os.Create(path))(t)
	if err := errors.Join(weights.WriteSafetensors(file, chosen, nil), file.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

// Read parses a file of test data, such as the values that a reference implementation gave for a miniature.
func Read(t testing.TB, path string) *weights.Set {
	t.Helper()
	return testenv.Must(weights.Parse("", testenv.Must(os.ReadFile(path))(t)))(t)
}
