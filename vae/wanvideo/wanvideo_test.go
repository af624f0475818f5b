package wanvideo

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// tools/wan.py writes the expected values. The pipeline's tests have diffusers' names.
func TestOriginalNamesMatchDiffusersInAnyChunks(t *testing.T) {
	expected := seeded.Read(t, "testdata/expected.safetensors").Tensors
	for _, version := range []string{"2.1", "2.2"} {
		v := testenv.Must(Load(seeded.Set(t, "testdata", version)))(t)
		for _, chunkValues := range []int{1, 3000, 1 << 30} {
			latent := v.Encode(seeded.Tensor("pixels", 13, 16, 32, 3).Scale(10).Shift(0.5), chunkValues)
			var got []float32
			for run := range slices.Chunk(testgraph.Run(t, v.Decode(latent, chunkValues)...), 101) {
				got = append(got, run[0])
			}
			testgraph.Near(t, fmt.Sprint(version, " in chunks of ", chunkValues), got, testgraph.Values(expected[version]), 2e-5)
		}
	}
}
