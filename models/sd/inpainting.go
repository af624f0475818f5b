package sd

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// An inpainting model's UNet takes the mask and the latent of the masked image beside its own latent.
const inpaintingChannels = 2*latentChannels + 1

func (u *unet) inpaints() bool { return u.In.Weight.Dim(1) == inpaintingChannels }

// addInpainting gives a phase those two conditions, as its first to attend to. As in diffusers, the model alone then
// keeps the rest of the latent, which is not blended.
func addInpainting(phase *models.Phase, image, mask int) {
	stream := phase.Streams[models.VideoStream]
	phase.Inpaints = false
	if phase.Start == models.FromNoise {
		phase.Conditions = slices.DeleteFunc(phase.Conditions, func(c models.Condition) bool { return c.Use == models.Init })
	}
	cells := &models.Encoder{Channels: 1, Encode: func(pixels *ggml.Tensor) *ggml.Tensor { return pixels.Slice(3, 0, 1).Reshape(-1, 1) }}
	phase.Conditions = append(phase.Conditions, models.Condition{
		Excerpt: models.Excerpt{Input: mask, Size: models.Size{Width: stream.Grid[2], Height: stream.Grid[1], Frames: 1}},
		Use:     models.Attend, Tokens: stream.Tokens, Encoder: cells,
	}, models.Condition{
		Excerpt: models.Excerpt{Input: image, Size: phase.Size, Antialias: true, Masked: true},
		Use:     models.Attend, Tokens: stream.Tokens,
	})
}
