package h3

import (
	"regexp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

var laterBlock = regexp.MustCompile(`^blocks\.[1-9]`)

// syntheticFiles has a pruned transformer, in Q8_0 or in BF16.
func syntheticFiles(quantized bool) func(oneBlock bool) ([]*weights.Set, error) {
	return func(oneBlock bool) (sets []*weights.Set, err error) {
		for _, name := range []string{"minimax_h3_fl2va_pruned-Q8_0.gguf", "minimax_h3_text_encoder", "minimax_h3_vae"} {
			set, err := weights.FromManifest(assets.Manifests, name)
			if err != nil {
				return nil, err
			}
			sets = append(sets, set)
		}
		for name, t := range sets[0].Tensors {
			if oneBlock && laterBlock.MatchString(name) {
				delete(sets[0].Tensors, name)
			} else if !quantized && t.Type.Quantized() {
				sets[0].Tensors[name] = ggml.Weight(name, ggml.BF16, nil, t.Shape...)
			}
		}
		return sets, nil
	}
}

// sizeFor counts latent pixels as tokens, and rounds down to whole patches in the fewest frames.
func sizeFor(tokens int) models.Size {
	if tokens == 0 {
		return usualSize
	}
	size := models.Squarest(max(tokens/(clipLatents+tailLatents)/(patch*patch), 1), patch*16)
	size.Frames, size.FPS = clipFrames+tailFrames, fps
	return size
}
