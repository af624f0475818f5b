// Package ltxaudio is the audio VAE of LTX-2.3, and the vocoder that turns its spectrograms into sound.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package ltxaudio

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// LatentBands is the number of frequency bands in a latent frame. A token holds them for each channel in turn.
const LatentBands = 16

// VAE maps between sound and latent tokens.
type VAE struct {
	Mean    *ggml.Tensor `weight:"audio_vae.per_channel_statistics.mean-of-means"`
	Std     *ggml.Tensor `weight:"audio_vae.per_channel_statistics.std-of-means"`
	Encoder *encoder     `weight:"audio_vae.encoder"` // nil if the file has none
	Decoder decoder      `weight:"audio_vae.decoder"`
	Vocoder vocoder      `weight:"vocoder"`
}

type decoder struct {
	In     conv     `weight:"conv_in"`
	First  residual `weight:"mid.block_1"`
	Second residual `weight:"mid.block_2"`
	Levels []struct {
		Residuals []residual `weight:"block"`
		Up        *conv      `weight:"upsample.conv"`
	} `weight:"up"` // the last runs first
	Out conv `weight:"conv_out"`
}

// Load takes the weights of the VAE and the vocoder out of the tensors.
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

// Decode maps normalised tokens [T, channels] to a log-mel spectrogram [4T-3, bands, 2] at 100 frames a second,
// and that to a stereo waveform [samples, 2] at SampleRate.
func (v *VAE) Decode(tokens *ggml.Tensor) (mel, waveform *ggml.Tensor) {
	d := &v.Decoder
	x := tokens.Mul(nn.PerChannel(v.Std, tokens)).Add(nn.PerChannel(v.Mean, tokens))
	x = d.In.forward(x.Reshape(1, x.Dim(0), -1, LatentBands).Permute(0, 1, 3, 2))
	x = d.Second.forward(d.First.forward(x))
	for _, level := range slices.Backward(d.Levels) {
		for i := range level.Residuals {
			x = level.Residuals[i].forward(x)
		}
		if level.Up != nil {
			x = level.Up.forward(x.RepeatInterleave(1, 2).RepeatInterleave(2, 2))
			x = x.Slice(1, 1, x.Dim(1))
		}
	}
	mel = d.Out.forward(activate(x)).Reshape(4*tokens.Dim(0)-3, melBands, 2)
	return mel, v.Vocoder.forward(mel)
}

// conv works on [1, time, frequency, channels], and sees no later time.
type conv struct {
	Conv nn.Conv `weight:"conv"`
}

func (c *conv) forward(x *ggml.Tensor) *ggml.Tensor {
	reach := c.Conv.Weight.Dim(-1) - 1
	y := c.Conv.Forward(x, ggml.Window{Before: [3]int{0, reach, reach / 2}, After: [3]int{0, 0, reach / 2}})
	return y.RequireShape(1, x.Dim(1), x.Dim(2), y.Dim(3))
}

func activate(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(1e-6).SiLU() }

type residual struct {
	First    conv  `weight:"conv1"`
	Second   conv  `weight:"conv2"`
	Shortcut *conv `weight:"nin_shortcut"` // where the width changes
}

func (r *residual) forward(x *ggml.Tensor) *ggml.Tensor {
	y := r.Second.forward(activate(r.First.forward(activate(x))))
	if r.Shortcut != nil {
		x = r.Shortcut.forward(x)
	}
	return y.RequireShape(x.Shape...).Add(x)
}
