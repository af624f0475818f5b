// Package ltxvideo is the video VAE of LTX-2.3 and 2.5, and its latent upscalers.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltxvideo

import (
	"cmp"
	"errors"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Settings holds the config entries that the shapes of the weights do not show. The zero value is LTX-2.3.
type Settings struct {
	Causal         bool   `json:"causal_decoder"`
	Timesteps      bool   `json:"timestep_conditioning"`
	Padding        string `json:"spatial_padding_mode"`
	EncoderPadding string `json:"encoder_spatial_padding_mode"` // these two replace Padding
	DecoderPadding string `json:"decoder_spatial_padding_mode"`

	Diffusion  DiffusionSettings `json:"decoder"`
	Prediction string            `json:"model_output_type"` // of the diffusion decoder
}

// VAE encodes video frames to latents, and decodes them.
type VAE struct {
	Mean    *ggml.Tensor `weight:"per_channel_statistics.mean-of-means"`
	Std     *ggml.Tensor `weight:"per_channel_statistics.std-of-means"`
	Encoder *encoder     `weight:"encoder"` // nil if the file has none

	// It has one of the two decoders.
	decoder   *decoder
	diffusion *diffusionDecoder
}

type block struct {
	Resnets  []resnetBlock `weight:"res_blocks,optional"` // in the even blocks
	Resample *nn.Conv      `weight:"conv.conv"`           // in the odd ones
}

type resnetBlock struct {
	Conv1 nn.Conv `weight:"conv1.conv"`
	Conv2 nn.Conv `weight:"conv2.conv"`
}

// upFactors are the factors by which the decoder's odd blocks upsample time, rows and columns. The encoder downsamples
// by them in reverse order.
var upFactors = [][3]int{{2, 2, 2}, {2, 2, 2}, {2, 1, 1}, {1, 2, 2}}

const (
	patchSize  = 4 // pixels along each side of a patch
	frameRatio = 8 // frames for each latent frame but the first
)

// Load binds the VAE's weights and removes them from tensors.
func Load(tensors nn.Tensors, prefix string, settings Settings) (*VAE, error) {
	otherVersion := errors.New("it is the VAE of another LTX version, such as LTX-Video or LTX-2.0")
	decoderPadding := cmp.Or(settings.DecoderPadding, settings.Padding, "zeros")
	knownPadding := cmp.Or(settings.EncoderPadding, settings.Padding, "zeros") == "zeros" &&
		(decoderPadding == "zeros" || decoderPadding == "reflect")
	takesTimesteps := settings.Timesteps || tensors[prefix+"decoder.last_scale_shift_table"] != nil
	if settings.Causal || takesTimesteps || !knownPadding {
		return nil, otherVersion
	}
	v := &VAE{}
	err := nn.Bind(tensors, prefix, v)
	switch {
	case err != nil:
	case HasDiffusionDecoder(tensors, prefix):
		v.diffusion, err = loadDiffusionDecoder(tensors, prefix+"decoder.", settings)
	default:
		v.decoder = &decoder{reflects: decoderPadding == "reflect"}
		err = nn.Bind(tensors, prefix+"decoder.", v.decoder)
	}
	if err != nil {
		return nil, err
	}
	if (v.decoder != nil && !blocksAlternate(v.decoder.Blocks)) || (v.Encoder != nil && !blocksAlternate(v.Encoder.Blocks)) {
		return nil, otherVersion
	}
	return v, nil
}

// Decode maps a normalized latent [frames, rows, columns, channels] to consecutive chunks of video frames
// [n, height, width, 3] in 0..1. A layer gets about chunkValues activations at a time, and at least one frame. The
// diffusion decoder calls newNoise once, for that many normal values.
func (v *VAE) Decode(latent *ggml.Tensor, newNoise func(values int) *ggml.Tensor, chunkValues int) []*ggml.Tensor {
	if v.diffusion != nil {
		return v.diffusion.decode(v.denormalize(latent), newNoise, chunkValues)
	}
	return v.decoder.decode(v.denormalize(latent), chunkValues)
}

// Reach is the decoder's receptive field each way, in latent frames and rounded up.
func (v *VAE) Reach() int {
	if v.diffusion != nil {
		return v.diffusion.reach()
	}
	return 16 // for 13
}

// blocksAlternate reports whether the blocks have LTX-2.3's layout: resnets and resampling in turn.
func blocksAlternate(blocks []block) bool {
	for i, block := range blocks {
		if (block.Resample != nil) != (i%2 == 1) || (block.Resnets != nil) != (i%2 == 0) {
			return false
		}
	}
	return len(blocks) == 2*len(upFactors)+1
}

func (v *VAE) normalize(x *ggml.Tensor) *ggml.Tensor {
	return x.Sub(nn.PerChannel(v.Mean, x)).Div(nn.PerChannel(v.Std, x))
}

func (v *VAE) denormalize(latent *ggml.Tensor) *ggml.Tensor {
	return latent.Mul(nn.PerChannel(v.Std, latent)).Add(nn.PerChannel(v.Mean, latent))
}
