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

// The video VAE is held to diffusers above, and both of Qwen-Image's by the pipeline's tests.
func TestImageIsAVideosFirstFrameInAnyStrips(t *testing.T) {
	video := testenv.Must(Load(seeded.Set(t, "testdata", "2.1")))(t)
	image := testenv.Must(LoadImage(seeded.Set(t, "testdata", "2.1")))(t)
	pixels := seeded.Tensor("pixels", 1, 296, 16, 3).Scale(30).Shift(0.5)
	latent := video.Encode(pixels, 1<<30)
	wantLatent, wantPixels := testgraph.Run(t, latent), testgraph.Run(t, video.Decode(latent, 1<<30)...)
	for _, chunkValues := range []int{1, 5000, 1 << 30} {
		name := fmt.Sprint("in chunks of ", chunkValues)
		testgraph.Near(t, "the latent "+name, testgraph.Run(t, image.EncodeChunked(pixels, chunkValues)), wantLatent, 1e-5)
		testgraph.Near(t, "the image "+name, testgraph.Run(t, image.DecodeChunked(latent, chunkValues)), wantPixels, 1e-5)
	}
}
