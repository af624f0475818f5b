package sd

import (
	"cmp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

func benchmarks() []models.Benchmark {
	const sdxl = "sd_xl_base_1.0.safetensors"
	return []models.Benchmark{
		benchmark("sd1", 512, "v1-5-pruned-emaonly-fp16.safetensors"), benchmark("sdxl", 1024, sdxl),
		benchmark("sdxl-controlnet", 1024, sdxl, "controlnet-canny-sdxl-1.0"),
	}
}

// benchmark counts latent pixels as tokens.
func benchmark(benchCase string, side int, files ...string) models.Benchmark {
	const ratio = 8
	return models.Benchmark{
		Case: benchCase,
		Files: func(bool) (sets []*weights.Set, err error) {
			for _, file := range files {
				set, err := weights.FromManifest(assets.Manifests, file)
				if err != nil {
					return nil, err
				}
				sets = append(sets, set)
			}
			return sets, nil
		},
		SizeFor: func(tokens int) models.Size { return models.Squarest(cmp.Or(tokens, side/ratio*side/ratio), ratio) },
	}
}
