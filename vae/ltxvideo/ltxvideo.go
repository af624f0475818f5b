// Package ltxvideo is the video VAE of LTX-2.3, and the upscaler of its latents.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltxvideo

import (
	"errors"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Settings is the part of a config that would make the decoder another network. The zero value is LTX-2.3.
type Settings struct {
	Causal    bool   `json:"causal_decoder"`
	Timesteps bool   `json:"timestep_conditioning"`
	Padding   string `json:"spatial_padding_mode"`
}

// VAE maps between frames and latents.
type VAE struct {
	Mean    *ggml.Tensor `weight:"per_channel_statistics.mean-of-means"`
	Std     *ggml.Tensor `weight:"per_channel_statistics.std-of-means"`
	Encoder *encoder     `weight:"encoder"` // nil if the file has none
	Decoder decoder      `weight:"decoder"`
}

type block struct {
	Residuals []residual `weight:"res_blocks,optional"` // in the even blocks
	Resample  *nn.Conv   `weight:"conv.conv"`           // in the odd ones
}

type residual struct {
	First  nn.Conv `weight:"conv1.conv"`
	Second nn.Conv `weight:"conv2.conv"`
}

// upFactors is how much each odd block of the decoder multiplies time, rows and columns. The encoder undoes them.
var upFactors = [][3]int{{2, 2, 2}, {2, 2, 2}, {2, 1, 1}, {1, 2, 2}}

const patch = 4 // pixels along each side of a voxel of the outermost blocks

// Load takes the VAE's weights out of the tensors.
func Load(tensors nn.Tensors, prefix string, settings Settings) (*VAE, error) {
	otherVersion := errors.New("it is the VAE of another LTX version, such as LTX-Video or LTX-2.0")
	if settings.Causal || settings.Timesteps || (settings.Padding != "" && settings.Padding != "zeros") ||
		tensors[prefix+"decoder.last_scale_shift_table"] != nil {
		return nil, otherVersion
	}
	v := &VAE{}
	if err := nn.Bind(tensors, prefix, v); err != nil {
		return nil, err
	}
	if !alternate(v.Decoder.Blocks) || (v.Encoder != nil && !alternate(v.Encoder.Blocks)) {
		return nil, otherVersion
	}
	return v, nil
}

func alternate(blocks []block) bool {
	for i, block := range blocks {
		if (block.Resample != nil) != (i%2 == 1) || (block.Residuals != nil) != (i%2 == 0) {
			return false
		}
	}
	return len(blocks) == 2*len(upFactors)+1
}

func (v *VAE) normalised(x *ggml.Tensor) *ggml.Tensor {
	return x.Sub(nn.PerChannel(v.Mean, x)).Div(nn.PerChannel(v.Std, x))
}

func (v *VAE) restored(latent *ggml.Tensor) *ggml.Tensor {
	return latent.Mul(nn.PerChannel(v.Std, latent)).Add(nn.PerChannel(v.Mean, latent))
}
