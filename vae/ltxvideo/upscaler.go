package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Upscaler doubles the rows and columns of a latent. It has a file of its own.
type Upscaler struct {
	ConvIn  nn.Conv          `weight:"initial_conv"`
	InNorm  nn.GroupNorm     `weight:"initial_norm"`
	Before  []upscalerResnet `weight:"res_blocks"`
	Up      nn.Conv          `weight:"upsampler.0"` // a 2-D convolution before a pixel shuffle
	After   []upscalerResnet `weight:"post_upsample_res_blocks"`
	ConvOut nn.Conv          `weight:"final_conv"`
}

type upscalerResnet struct {
	Conv1 nn.Conv      `weight:"conv1"`
	Norm1 nn.GroupNorm `weight:"norm1"`
	Conv2 nn.Conv      `weight:"conv2"`
	Norm2 nn.GroupNorm `weight:"norm2"`
}

// Upscale maps a normalized latent [frames, rows, columns, channels] to one of twice the rows and columns.
func (v *VAE) Upscale(u *Upscaler, latent *ggml.Tensor) *ggml.Tensor {
	const groups, eps = 32, 1e-5
	window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}}
	resnets := func(x *ggml.Tensor, blocks []upscalerResnet) *ggml.Tensor {
		for _, r := range blocks {
			h := r.Conv1.Forward(x, window)
			h = r.Norm1.Forward(h, groups, eps).SiLU()
			h = r.Conv2.Forward(h, window)
			x = r.Norm2.Forward(h, groups, eps).Add(x).SiLU()
		}
		return x
	}

	x := u.ConvIn.Forward(v.denormalize(latent), window)
	x = u.InNorm.Forward(x, groups, eps).SiLU()
	x = resnets(x, u.Before)

	u.Up.Weight.RequireShape(4*x.Dim(3), x.Dim(3), 3, 3)
	x = u.Up.Forward(x, ggml.Window{Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}})
	x = depthToSpace(x, [3]int{1, 2, 2})

	x = resnets(x, u.After)
	x = v.normalize(u.ConvOut.Forward(x, window))
	return x.RequireShape(latent.Dim(0), 2*latent.Dim(1), 2*latent.Dim(2), latent.Dim(3))
}
