package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Upscaler doubles the rows and columns of a latent. It has a file of its own.
type Upscaler struct {
	In     nn.Conv          `weight:"initial_conv"`
	InNorm nn.GroupNorm     `weight:"initial_norm"`
	Before []normedResidual `weight:"res_blocks"`
	Up     nn.Conv          `weight:"upsampler.0"` // works on each frame alone
	After  []normedResidual `weight:"post_upsample_res_blocks"`
	Out    nn.Conv          `weight:"final_conv"`
}

type normedResidual struct {
	First      nn.Conv      `weight:"conv1"`
	FirstNorm  nn.GroupNorm `weight:"norm1"`
	Second     nn.Conv      `weight:"conv2"`
	SecondNorm nn.GroupNorm `weight:"norm2"`
}

// Upscale maps a normalised latent [frames, rows, columns, channels] to one of twice the rows and columns.
func (v *VAE) Upscale(u *Upscaler, latent *ggml.Tensor) *ggml.Tensor {
	const groups, eps = 32, 1e-5
	zeros := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}}
	x := u.InNorm.Forward(u.In.Forward(v.restored(latent), zeros), groups, eps).SiLU()
	refine := func(residuals []normedResidual) {
		for _, r := range residuals {
			h := r.FirstNorm.Forward(r.First.Forward(x, zeros), groups, eps).SiLU()
			x = r.SecondNorm.Forward(r.Second.Forward(h, zeros), groups, eps).Add(x).SiLU()
		}
	}
	refine(u.Before)
	u.Up.Weight.RequireShape(4*x.Dim(3), x.Dim(3), 3, 3)
	x = unfold([3]int{1, 2, 2})(u.Up.Forward(x, ggml.Window{Before: [3]int{0, 1, 1}, After: [3]int{0, 1, 1}}), true)
	refine(u.After)
	return v.normalised(u.Out.Forward(x, zeros)).RequireShape(latent.Dim(0), 2*latent.Dim(1), 2*latent.Dim(2), latent.Dim(3))
}
