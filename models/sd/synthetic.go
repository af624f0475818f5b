package sd

import (
	"cmp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

func benchmarks() []models.Benchmark {
	return []models.Benchmark{
		benchmark("sd1", "v1-5-pruned-emaonly-fp16.safetensors", 512), benchmark("sdxl", "sd_xl_base_1.0.safetensors", 1024),
	}
}

// benchmark counts latent pixels as tokens.
func benchmark(benchCase, file string, side int) models.Benchmark {
	const ratio = 8
	return models.Benchmark{
		Case: benchCase,
		Files: func(bool) ([]*weights.Set, error) {
			set, err := weights.FromManifest(assets.Manifests, file)
			return []*weights.Set{set}, err
		},
		SizeFor: func(tokens int) models.Size { return models.Squarest(cmp.Or(tokens, side/ratio*side/ratio), ratio) },
	}
}
