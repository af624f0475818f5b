package tools

import (
	"cmp"
	"slices"
	"strings"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/weights"
)

// Synthetic is a real model's shapes, to be filled with random weights.
type Synthetic struct {
	models.Benchmark
	family models.Family
}

// Synthetics lists those of all families.
func Synthetics() (list []Synthetic) {
	for _, family := range families.All() {
		for _, b := range family.Benchmarks {
			list = append(list, Synthetic{b, family})
		}
	}
	return list
}

// SyntheticFor returns the model of a benchmark case. The cases that time other stages use the model of "step".
func SyntheticFor(benchCase string) Synthetic {
	for _, s := range Synthetics() {
		if s.Case == benchCase {
			return s
		}
	}
	return SyntheticFor("step")
}

// Open makes the model's files in memory. With oneBlock, its transformer has a single block.
func (s Synthetic) Open(oneBlock bool) (*modelfiles.Files, error) {
	sets, err := s.Files(oneBlock)
	if err != nil {
		return nil, err
	}
	fillRandom(sets)
	var list []modelfiles.Path
	byPath := map[string]*weights.Set{}
	for _, set := range sets {
		byPath[set.Path] = set
		for _, part := range s.family.Detect(set) {
			list = append(list, modelfiles.Path{Part: part, Path: set.Path})
		}
	}
	return modelfiles.OpenWith(list, func(path string) (*weights.Set, error) { return byPath[path], nil })
}

// fillRandom gives each tensor a slice of one shared pool of its type, so that 30 GB of weights take 2 GB of memory.
func fillRandom(sets []*weights.Set) {
	type poolKey struct {
		ggml.Type
		scale float32
	}
	members := map[poolKey][]*ggml.Tensor{}
	for _, set := range sets {
		for name, t := range set.Tensors {
			key := poolKey{t.Type, 0.015}
			if strings.Contains(name, "norm") || strings.Contains(name, "std") { // these are near 1 in a trained model
				key.scale = 1
			}
			members[key] = append(members[key], t)
		}
	}
	for key, tensors := range members {
		largest := slices.MaxFunc(tensors, func(a, b *ggml.Tensor) int { return cmp.Compare(a.Len(), b.Len()) })
		pool := benchmark.Random(key.Type, largest.Len(), key.scale)
		offset := 0
		for _, t := range tensors {
			size := t.Type.Bytes(t.Len())
			if offset+size > len(pool) {
				offset = 0
			}
			t.Data = pool[offset:][:size]
			offset += size
		}
	}
}
