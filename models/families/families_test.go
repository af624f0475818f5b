package families

import (
	"os"
	"testing"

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
