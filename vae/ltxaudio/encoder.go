package ltxaudio

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

type encoder struct {
	ConvIn causalConv `weight:"conv_in"`
	Levels []struct {
		Resnets    []resnetBlock `weight:"block"`
		Downsample *nn.Conv      `weight:"downsample.conv"`
	} `weight:"down"`
	MidBlock1 resnetBlock `weight:"mid.block_1"`
	MidBlock2 resnetBlock `weight:"mid.block_2"`
	ConvOut   causalConv  `weight:"conv_out"`
}

// Encode maps a Spectrogram [frames, bands, 2] to normalized tokens [frames/4 rounded up, channels]. The VAE must
// have an Encoder.
func (v *VAE) Encode(mel *ggml.Tensor) *ggml.Tensor {
	e := v.Encoder
	x := e.ConvIn.forward(mel.Reshape(1, mel.Dim(0), mel.Dim(1), 2))
	for _, level := range e.Levels {
		for i := range level.Resnets {
			x = level.Resnets[i].forward(x)
		}
		if level.Downsample != nil {
			x = level.Downsample.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, Before: [3]int{0, 2, 0}, After: [3]int{0, 0, 1}})
		}
	}
	x = e.MidBlock1.forward(x)
	x = e.MidBlock2.forward(x)
	x = e.ConvOut.forward(normSiLU(x))
	mean := x.Slice(-1, 0, x.Dim(-1)/2) // the other half is the log-variance
	tokens := mean.Permute(0, 1, 3, 2).Reshape((mel.Dim(0)+3)/4, -1)
	return tokens.Sub(nn.PerChannel(v.Mean, tokens)).Div(nn.PerChannel(v.Std, tokens))
}
