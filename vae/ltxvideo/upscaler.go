package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Upscaler doubles the rows and columns of a latent, or its frame rate. It has a file of its own.
type Upscaler struct {
	ConvIn  nn.Conv          `weight:"initial_conv"`
	InNorm  nn.GroupNorm     `weight:"initial_norm"`
	Before  []upscalerResnet `weight:"res_blocks"`
	Up      nn.Conv          `weight:"upsampler.0"` // before a pixel shuffle: 2-D for space, and 3-D for time
	After   []upscalerResnet `weight:"post_upsample_res_blocks"`
	ConvOut nn.Conv          `weight:"final_conv"`
}

type upscalerResnet struct {
	Conv1 nn.Conv      `weight:"conv1"`
	Norm1 nn.GroupNorm `weight:"norm1"`
	Conv2 nn.Conv      `weight:"conv2"`
	Norm2 nn.GroupNorm `weight:"norm2"`
}

// Upscale maps a normalized latent [frames, rows, columns, channels] to one of twice the rows and columns, or of
// 2·frames-1 frames.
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

	if width := x.Dim(3); len(u.Up.Weight.Shape) == 5 {
		u.Up.Weight.RequireShape(2*width, width, 3, 3, 3)
		x = depthToSpace(u.Up.Forward(x, window), [3]int{2, 1, 1})
		x = x.Slice(0, 1, x.Dim(0)) // the first latent frame stands for one frame, and has no halves
	} else {
		u.Up.Weight.RequireShape(4*width, width, 3, 3)
		x = u.Up.Forward(x, ggml.Window{Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}})
		x = depthToSpace(x, [3]int{1, 2, 2})
	}

	x = resnets(x, u.After)
	return v.normalize(u.ConvOut.Forward(x, window))
}
