// Package ltxaudio is the audio VAE of LTX-2.3, and the vocoder that turns its spectrograms into audio.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltxaudio

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// LatentBands is the number of frequency bands in a latent frame. A token is one frame, flattened from [channels,
// bands].
const LatentBands = 16

// VAE encodes audio to latent tokens, and decodes them.
type VAE struct {
	Mean    *ggml.Tensor `weight:"audio_vae.per_channel_statistics.mean-of-means"`
	Std     *ggml.Tensor `weight:"audio_vae.per_channel_statistics.std-of-means"`
	Encoder *encoder     `weight:"audio_vae.encoder"` // nil if the file has none
	Decoder decoder      `weight:"audio_vae.decoder"`
	Vocoder vocoder      `weight:"vocoder"`
}

type decoder struct {
	ConvIn    causalConv  `weight:"conv_in"`
	MidBlock1 resnetBlock `weight:"mid.block_1"`
	MidBlock2 resnetBlock `weight:"mid.block_2"`
	Levels    []struct {
		Resnets  []resnetBlock `weight:"block"`
		Upsample *causalConv   `weight:"upsample.conv"`
	} `weight:"up"` // run in reverse order
	ConvOut causalConv `weight:"conv_out"`
}

// Load binds the weights of the VAE and the vocoder, and removes them from tensors.
func Load(tensors nn.Tensors, settings Settings) (*VAE, error) {
	v := &VAE{Vocoder: vocoder{settings: settings}}
	if err := nn.Bind(tensors, "", v); err != nil {
		return nil, err
	}
	levels := []int{len(v.Decoder.Levels)}
	if v.Encoder != nil {
		levels = append(levels, len(v.Encoder.Levels))
	}
	return v, cmp.Or(nn.CheckRange("number of levels", 1, nn.MaxLevels, levels...), v.Vocoder.check())
}

// Decode maps normalized tokens [T, channels] to a log-mel spectrogram [4T-3, bands, 2] at 100 frames a second,
// and that to a stereo waveform [samples, 2] at SampleRate.
func (v *VAE) Decode(tokens *ggml.Tensor) (mel, waveform *ggml.Tensor) {
	d := &v.Decoder
	x := tokens.Mul(nn.PerChannel(v.Std, tokens)).Add(nn.PerChannel(v.Mean, tokens))
	x = x.Reshape(1, x.Dim(0), -1, LatentBands).Permute(0, 1, 3, 2) // [1, time, bands, channels]
	x = d.ConvIn.forward(x)
	x = d.MidBlock1.forward(x)
	x = d.MidBlock2.forward(x)
	for _, level := range slices.Backward(d.Levels) {
		for i := range level.Resnets {
			x = level.Resnets[i].forward(x)
		}
		if level.Upsample != nil {
			x = level.Upsample.forward(x.RepeatInterleave(1, 2).RepeatInterleave(2, 2))
			x = x.Slice(1, 1, x.Dim(1)) // the first frame is not doubled
		}
	}
	mel = d.ConvOut.forward(normSiLU(x)).Reshape(4*tokens.Dim(0)-3, melBands, 2)
	return mel, v.Vocoder.forward(mel)
}

// causalConv is a 2-D convolution over [1, time, frequency, channels] that is causal in time.
type causalConv struct {
	Conv nn.Conv `weight:"conv"`
}

func (c *causalConv) forward(x *ggml.Tensor) *ggml.Tensor {
	pad := c.Conv.Weight.Dim(-1) - 1
	y := c.Conv.Forward(x, ggml.Window{Before: [3]int{0, pad, pad / 2}, After: [3]int{0, 0, pad / 2}})
	return y.RequireShape(1, x.Dim(1), x.Dim(2), y.Dim(3))
}

func normSiLU(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(1e-6).SiLU() }

type resnetBlock struct {
	Conv1    causalConv  `weight:"conv1"`
	Conv2    causalConv  `weight:"conv2"`
	Shortcut *causalConv `weight:"nin_shortcut"` // where the width changes
}

func (r *resnetBlock) forward(x *ggml.Tensor) *ggml.Tensor {
	y := r.Conv1.forward(normSiLU(x))
	y = r.Conv2.forward(normSiLU(y))
	if r.Shortcut != nil {
		x = r.Shortcut.forward(x)
	}
	return y.RequireShape(x.Shape...).Add(x)
}
