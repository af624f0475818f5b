package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

type decoder struct {
	In     nn.Conv `weight:"conv_in.conv"`
	Blocks []block `weight:"up_blocks"`
	Out    nn.Conv `weight:"conv_out.conv"`
}

// Decode maps a normalised latent [frames, rows, columns, channels] to consecutive runs of frames
// [n, height, width, 3] in 0..1. A block gets about pieceValues activations at a time, and at least one frame.
func (v *VAE) Decode(latent *ggml.Tensor, pieceValues int) []*ggml.Tensor {
	d := &v.Decoder
	stages := []stage{convolve(&d.In)}
	for i, block := range d.Blocks {
		if block.Resample != nil {
			stages = append(stages, chain(convolve(block.Resample), unfold(upFactors[i/2])))
			continue
		}
		var residuals []stage
		for j := range block.Residuals {
			r := &block.Residuals[j]
			residuals = append(residuals, plusInput(chain(activate, convolve(&r.First), activate, convolve(&r.Second))))
		}
		stages = append(stages, chain(residuals...))
	}
	stages = append(stages, chain(activate, convolve(&d.Out), toPixels))
	return inPieces(v.restored(latent), stages, pieceValues)
}

func activate(x *ggml.Tensor, _ bool) *ggml.Tensor { return x.RMSNorm(1e-8).SiLU().Autocast() }

// unfold spreads channels over time, rows and columns. The clip's first latent frame stands for one frame only,
// so doubling time drops the very first.
func unfold(by [3]int) stage {
	drop := by[0] - 1
	return func(x *ggml.Tensor, _ bool) *ggml.Tensor {
		frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
		x = x.Autocast().Reshape(frames, rows, columns, -1, by[0], by[1]*by[2]).Permute(0, 4, 1, 2, 5, 3)
		x = x.Reshape(frames*by[0], rows, columns, by[1], -1).Permute(0, 1, 3, 2, 4)
		x = x.Reshape(frames*by[0], rows*by[1], columns*by[2], -1).Slice(0, drop, frames*by[0])
		drop = 0
		return x
	}
}

// toPixels undoes the patches, whose channels count columns before rows.
func toPixels(x *ggml.Tensor, _ bool) *ggml.Tensor {
	frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
	x = x.Shift(1).Scale(0.5).Clamp(0, 1).Reshape(frames, rows, columns, 3, patch, patch)
	return x.Permute(0, 1, 5, 2, 4, 3).Reshape(frames, rows*patch, columns*patch, 3)
}
