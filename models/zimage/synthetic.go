package zimage

import (
	"regexp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// splitFiles are the files that most people run.
var splitFiles = []string{"z_image_turbo-Q4_K.gguf", "Qwen3-4B-Q6_K.gguf", "ae.safetensors"}

func syntheticFiles(oneBlock bool) (sets []*weights.Set, err error) {
	for _, name := range splitFiles {
		set, err := weights.FromManifest(assets.Manifests, name)
		if err != nil {
			return nil, err
		}
		sets = append(sets, set)
	}
	for name := range sets[0].Tensors {
		if oneBlock && laterBlock.MatchString(name) {
			delete(sets[0].Tensors, name)
		}
	}
	return sets, nil
}

var laterBlock = regexp.MustCompile(`^(layers|noise_refiner)\.[1-9]`)

func sizeFor(tokens int) models.Size {
	if tokens == 0 {
		return usualSize
	}
	return models.Squarest(tokens, patch*8)
}
