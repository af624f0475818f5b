package families

import (
	"os"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

// The checks run on the shapes of each family's real files.
func TestEveryFamilyKeepsTheContract(t *testing.T) {
	for _, family := range All() {
		if len(family.Benchmarks) == 0 {
			t.Errorf("%s has no benchmark, and so no files to be checked with", family.Name)
		}
		for _, benchmark := range family.Benchmarks {
			t.Run(benchmark.Case, func(t *testing.T) {
				files := testenv.Must(benchmark.Files(true))(t)
				if family.Spec.Has(models.Upscaler) {
					files = append(files, testenv.Must(weights.FromManifest(os.DirFS("../../pipeline/testdata"), "upscaler"))(t))
				}
				modeltest.Check(t, family, files)
			})
		}
	}
}

// The lists are those of diffusers' classes; see tools/file_layouts.py.
func TestModelsThatReelLacksAreNamedAndNotClaimed(t *testing.T) {
	for class, want := range map[string]string{
		"Flux2Transformer2DModel":    "FLUX",
		"SD3Transformer2DModel":      "Stable Diffusion 3",
		"LTXVideoTransformer3DModel": "the older LTX-Video",
	} {
		set := testenv.Must(weights.FromManifest(os.DirFS("testdata"), class))(t)
		if got := Other(set); !strings.HasPrefix(got, want) {
			t.Errorf("%s is named %q", class, got)
		}
		for _, family := range All() {
			if parts := family.Detect(set); len(parts) > 0 {
				t.Errorf("%s takes %s for its %v", family.Name, class, parts)
			}
		}
	}
	for _, file := range testenv.Must(assets.Manifests.ReadDir("manifests"))(t) {
		if name, ok := strings.CutSuffix(file.Name(), ".tsv.gz"); ok {
			if other := Other(testenv.Must(weights.FromManifest(assets.Manifests, name))(t)); other != "" {
				t.Errorf("%s is taken for %s", name, other)
			}
		}
	}
}
