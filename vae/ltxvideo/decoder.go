// Package ltxvideo is the video VAE of LTX-2.3.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltxvideo

import (
	"errors"
	"fmt"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/nn"
)

// Settings is the part of a config that would make the decoder another network. The zero value is LTX-2.3.
type Settings struct {
	Causal    bool   `json:"causal_decoder"`
	Timesteps bool   `json:"timestep_conditioning"`
	Padding   string `json:"spatial_padding_mode"`
}

// Decoder turns latents into frames.
type Decoder struct {
	Mean   *ggml.Tensor `weight:"per_channel_statistics.mean-of-means"`
	Std    *ggml.Tensor `weight:"per_channel_statistics.std-of-means"`
	In     nn.Conv      `weight:"decoder.conv_in.conv"`
	Blocks []struct {
		Residuals []residual `weight:"res_blocks,optional"` // in the even blocks
		Up        *nn.Conv   `weight:"conv.conv"`           // in the odd ones
	} `weight:"decoder.up_blocks"`
	Out nn.Conv `weight:"decoder.conv_out.conv"`
}

type residual struct {
	First  nn.Conv `weight:"conv1.conv"`
	Second nn.Conv `weight:"conv2.conv"`
}

// upFactors is how much each odd block multiplies time, rows and columns.
var upFactors = [][3]int{{2, 2, 2}, {2, 2, 2}, {2, 1, 1}, {1, 2, 2}}

const patch = 4 // pixels along each side of a voxel of the last block

// LoadDecoder takes the decoder's weights out of the tensors.
func LoadDecoder(tensors nn.Tensors, prefix string, settings Settings) (*Decoder, error) {
	if settings.Causal || settings.Timesteps || (settings.Padding != "" && settings.Padding != "zeros") {
		return nil, errors.New("its decoder is that of another LTX version")
	}
	d := &Decoder{}
	if err := nn.Bind(tensors, prefix, d); err != nil {
		return nil, err
	}
	if len(d.Blocks) != 2*len(upFactors)+1 {
		return nil, fmt.Errorf("its decoder has %d blocks, as in another LTX version", len(d.Blocks))
	}
	for i, block := range d.Blocks {
		if (block.Up != nil) != (i%2 == 1) || (block.Residuals != nil) != (i%2 == 0) {
			return nil, fmt.Errorf("block %d of its decoder is of another LTX version", i)
		}
	}
	return d, nil
}

// Decode maps a normalised latent [frames, rows, columns, channels] to consecutive runs of frames
// [n, height, width, 3] in 0..1. A block gets about pieceValues activations at a time, and at least one frame.
func (d *Decoder) Decode(latent *ggml.Tensor, pieceValues int) []*ggml.Tensor {
	stages := []stage{convolve(&d.In)}
	for i, block := range d.Blocks {
		if block.Up != nil {
			stages = append(stages, chain(convolve(block.Up), unfold(upFactors[i/2])))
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
	return inPieces(latent.Mul(nn.Channels(d.Std, latent)).Add(nn.Channels(d.Mean, latent)), stages, pieceValues)
}

func activate(x *ggml.Tensor, _ bool) *ggml.Tensor { return x.RMSNorm(1e-8).SiLU().Narrow() }

// unfold spreads channels over time, rows and columns. The clip's first latent frame stands for one frame only,
// so doubling time drops the very first.
func unfold(by [3]int) stage {
	drop := by[0] - 1
	return func(x *ggml.Tensor, _ bool) *ggml.Tensor {
		frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
		x = x.Narrow().Reshape(frames, rows, columns, -1, by[0], by[1]*by[2]).Permute(0, 4, 1, 2, 5, 3)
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
