// Package h3audio is MiniMax-H3's audio VAE: DAC's encoder, and BigVGAN as the decoder. It is mono, so each channel of
// a waveform has a latent of its own. Its matmuls and convolutions need F32.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package h3audio

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/bigvgan"
)

// VAE holds the networks.
type VAE struct {
	Encoder    *encoder          `weight:"encoder"`
	Projection *projection       `weight:"pre_block"`
	ToMean     *nn.Conv          `weight:"mean_proj"`
	In         nn.Conv           `weight:"dec_in_proj"`
	Decoder    bigvgan.Generator `weight:"decoder"`
	Mean       *ggml.Tensor      `weight:"latents_mean,optional"`
	Std        *ggml.Tensor      `weight:"latents_std,optional"`

	config config
}

// Channels returns the number of latent channels.
func (v *VAE) Channels() int { return v.In.Weight.Len() / v.In.Bias.Len() }

// SampleRate is in Hz.
func (v *VAE) SampleRate() int { return v.config.SampleRate }

// Hop returns the samples of one latent token.
func (v *VAE) Hop() int {
	hop := 1
	for _, stride := range v.config.Strides {
		hop *= stride
	}
	return hop
}

// CanEncode reports whether the file had the encoder.
func (v *VAE) CanEncode() bool { return v.Encoder != nil && v.Projection != nil && v.ToMean != nil }

// Encode maps [samples, audio channels] to the posterior's mode, normalized: [audio channels, tokens, channels]. It
// fills the last token with silence.
func (v *VAE) Encode(audio *ggml.Tensor) *ggml.Tensor {
	tokens := (audio.Dim(0) + v.Hop() - 1) / v.Hop()
	audio = audio.Pad(0, 0, tokens*v.Hop()-audio.Dim(0))
	latents := make([]*ggml.Tensor, audio.Dim(1))
	for i := range latents {
		x := v.Projection.forward(v.Encoder.forward(audio.Slice(1, i, i+1)), v.config.Heads)
		latents[i] = v.ToMean.Forward1D(x, 1).Sub(v.Mean).Div(v.Std).Reshape(1, tokens, v.Channels())
	}
	return ggml.Concat(0, latents...)
}

// Decode maps a normalized latent [audio channels, tokens, channels] to [samples, audio channels].
func (v *VAE) Decode(latent *ggml.Tensor) *ggml.Tensor {
	tokens := latent.Dim(1)
	waveforms := make([]*ggml.Tensor, latent.Dim(0))
	for i := range waveforms {
		x := v.In.Forward1D(latent.Slice(0, i, i+1).Reshape(tokens, -1).Mul(v.Std).Add(v.Mean), 1)
		waveforms[i] = v.Decoder.Forward(x, v.config.generator()).Clamp(-1, 1).RequireShape(tokens*v.Hop(), 1)
	}
	return ggml.Concat(1, waveforms...)
}
