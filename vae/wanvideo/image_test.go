package wanvideo

import (
	"fmt"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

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
