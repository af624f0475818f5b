package kl

import (
	"fmt"
	"image"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/internal/trained"
	"github.com/reel/reel/media"
	"github.com/reel/reel/weights"
)

// tools/trained_vae.py writes the expected values, and astronaut.png: Eileen Collins, by NASA, in the public domain.
func TestTrainedWeightsMatchDiffusers(t *testing.T) {
	set := testenv.Must(weights.Open(trained.Download(t, "stabilityai/sd-vae-ft-mse")))(t)
	defer func() { _ = set.Close() }() // it was only read
	v := testenv.Must(Load(set, Scaling{Scale: 0.18215}))(t)
	want := seeded.Read(t, "testdata/trained.safetensors").Tensors
	photo := testenv.Must(media.Reader{MaxBytes: 1 << 20}.Image(t.Context(), "testdata/astronaut.png"))(t).(*image.RGBA)
	const stride = 7

	for name, side := range map[string]int{"cpu": 64, "vulkan": 32, "opencl": 32} { // software drivers are slow
		t.Run(name, func(t *testing.T) {
			pixels := media.Cover(photo.SubImage(photo.Rect.Inset((64-side)/2)), side, side)
			latent := v.Encode(ggml.Const(pixels, 1, side, side, 3))
			outputs := []*ggml.Tensor{latent, v.Decode(latent)}
			if name == "cpu" {
				const chunk = 1 << 14 // 16 bands, and no room to hold the largest feature maps
				outputs = append(outputs, v.EncodeChunked(ggml.Const(pixels, 1, side, side, 3), chunk), v.DecodeChunked(latent, chunk))
			}
			trained.Run(t, name, outputs, func(precision string, got [][]float32) {
				limit := map[string]float64{"f32": 2e-5, "auto": 2e-2}[precision]
				var kept []float32
				for run := range slices.Chunk(got[1], stride) {
					kept = append(kept, run[0])
				}
				testgraph.Near(t, precision+" latent", got[0], testgraph.Values(want[fmt.Sprint("latent.", side)]), limit)
				testgraph.Near(t, precision+" image", kept, testgraph.Values(want[fmt.Sprint("decoded.", side)]), limit)
				for i, capped := range got[2:] {
					testgraph.Near(t, precision+" in bands", capped, got[i], limit)
				}
			})
		})
	}
}
