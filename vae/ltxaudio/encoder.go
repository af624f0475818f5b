package ltxaudio

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

type encoder struct {
	In     conv `weight:"conv_in"`
	Levels []struct {
		Residuals []residual `weight:"block"`
		Down      *nn.Conv   `weight:"downsample.conv"`
	} `weight:"down"`
	First  residual `weight:"mid.block_1"`
	Second residual `weight:"mid.block_2"`
	Out    conv     `weight:"conv_out"`
}

// Encode maps a Spectrogram [frames, bands, 2] to normalised tokens [frames/4 rounded up, channels]. The VAE must
// have an Encoder.
func (v *VAE) Encode(mel *ggml.Tensor) *ggml.Tensor {
	e := v.Encoder
	x := e.In.forward(mel.Reshape(1, mel.Dim(0), mel.Dim(1), 2))
	for _, level := range e.Levels {
		for i := range level.Residuals {
			x = level.Residuals[i].forward(x)
		}
		if level.Down != nil {
			x = level.Down.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, Before: [3]int{0, 2, 0}, After: [3]int{0, 0, 1}})
		}
	}
	x = e.Out.forward(activate(e.Second.forward(e.First.forward(x))))
	tokens := x.Slice(-1, 0, x.Dim(-1)/2).Permute(0, 1, 3, 2).Reshape((mel.Dim(0)+3)/4, -1) // the other half is the variance
	return tokens.Sub(nn.PerChannel(v.Mean, tokens)).Div(nn.PerChannel(v.Std, tokens))
}
