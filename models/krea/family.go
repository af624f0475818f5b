package krea

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/weights"
)

const familyName = "Krea 2"

// Family describes Krea 2 to the pipeline.
func Family() models.Family {
	return models.Family{
		Name: familyName, Spec: spec(), Detect: detect, Bind: load, Fits: fits,
		Benchmarks: []models.Benchmark{benchmark("krea-2", false), benchmark("krea-2-int8", true)},
		Tokenize: func(vocabulary *weights.Set, prompt string) ([]int32, error) {
			t, err := qwenvl.Tokenizer(vocabulary)
			if err != nil {
				return nil, err
			}
			return tokenize(t, prompt).IDs, nil
		},
	}
}

func spec() models.Spec {
	s := imagemodel.Spec()
	s.Parts = slices.DeleteFunc(s.Parts, func(part models.PartSpec) bool { return part.Part == models.TinyVAE })
	s.Settings = append(s.Settings, models.FlowShift)
	return s
}

func (*model) Spec() models.Spec { return spec() }

// fits prefers Qwen-Image's VAE to Wan 2.1's. They have the same shapes and latents, and its decoder was tuned for images.
func fits(_ *weights.Set, part models.Part, file *weights.Set) bool {
	return part != models.VAE || strings.Contains(file.Name(), "qwen")
}

// comfyFiles are the manifests of ComfyUI's files. Qwen-Image's VAE has the tensors of Wan 2.1's.
var comfyFiles = []string{"krea2_turbo_bf16.safetensors", "qwen3vl_4b_bf16.safetensors", "wan_2.1_vae.safetensors"}

var laterBlock = regexp.MustCompile(`^blocks\.[1-9]`)

// benchmark has BF16 weights, or in the blocks ComfyUI's rotated int8.
func benchmark(name string, int8 bool) models.Benchmark {
	files := func(oneBlock bool) (sets []*weights.Set, err error) {
		for _, file := range comfyFiles {
			set, err := weights.FromManifest(assets.Manifests, file)
			if err != nil {
				return nil, err
			}
			sets = append(sets, set)
		}
		for key, t := range sets[0].Tensors {
			if oneBlock && laterBlock.MatchString(key) {
				delete(sets[0].Tensors, key)
			} else if int8 && len(t.Shape) == 2 && strings.HasPrefix(key, "blocks.") {
				sets[0].Tensors[key] = weights.SyntheticConvrot(t)
			}
		}
		return sets, nil
	}
	return models.Benchmark{Case: name, Files: files, SizeFor: func(tokens int) models.Size { return models.Squarest(cmp.Or(tokens, 4096), patch*8) }}
}
