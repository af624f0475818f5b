// Package bigvgan is BigVGAN's generator, with which the audio VAEs make waveforms.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package bigvgan

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Settings holds the hyperparameters that the shapes of the weights do not show.
type Settings struct {
	Strides   []int   `json:"upsample_rates"`
	Dilations [][]int `json:"resblock_dilation_sizes"` // for each parallel block of a stage
}

// Check refuses settings that are out of range.
func (s Settings) Check() error {
	product := 1.0
	for _, stride := range s.Strides {
		product *= float64(stride)
	}
	return cmp.Or(
		nn.CheckRange("vocoder's stride", 1, 64, s.Strides...),
		nn.CheckRange("product of the vocoder's strides", 1, 4096, product),
		nn.CheckRange("vocoder's dilation", 1, 1024, slices.Concat(s.Dilations...)...),
	)
}

// Generator upsamples in stages. Each stage averages several AMP blocks with kernels of different sizes.
type Generator struct {
	ConvIn  nn.Conv      `weight:"conv_pre"`
	Ups     []nn.Conv    `weight:"ups"`
	Blocks  []ampBlock   `weight:"resblocks"` // stage after stage
	ActPost snakeBeta    `weight:"act_post"`
	ConvOut *ggml.Tensor `weight:"conv_post.weight"`
}

// Fits reports whether the weights have the stages and blocks that the settings list.
func (g *Generator) Fits(s Settings) bool {
	if len(g.Ups) != len(s.Strides) || len(g.Blocks) != len(g.Ups)*len(s.Dilations) {
		return false
	}
	for i, b := range g.Blocks {
		n := len(s.Dilations[i%len(s.Dilations)])
		if len(b.Convs1) != n || len(b.Convs2) != n || len(b.Acts1) != n || len(b.Acts2) != n {
			return false
		}
	}
	return true
}

// Forward maps [length, channels] to [length·strides, audio channels], without clamping.
func (g *Generator) Forward(x *ggml.Tensor, s Settings) *ggml.Tensor {
	x = g.ConvIn.Forward1D(x, 1)
	for stage, stride := range s.Strides {
		x = g.Ups[stage].Upsample1D(x, stride)
		blocks := g.Blocks[stage*len(s.Dilations):]
		sum := blocks[0].forward(x, s.Dilations[0])
		for i := 1; i < len(s.Dilations); i++ {
			sum = sum.Add(blocks[i].forward(x, s.Dilations[i]))
		}
		x = sum.Scale(1 / float32(len(s.Dilations)))
	}
	return nn.Conv1D(g.ActPost.forward(x), g.ConvOut, 1)
}

// ampBlock is BigVGAN's residual block of dilated convolutions, over [samples, channels].
type ampBlock struct {
	Acts1  []snakeBeta `weight:"acts1"`
	Convs1 []nn.Conv   `weight:"convs1"`
	Acts2  []snakeBeta `weight:"acts2"`
	Convs2 []nn.Conv   `weight:"convs2"`
}

func (b *ampBlock) forward(x *ggml.Tensor, dilations []int) *ggml.Tensor {
	for i, dilation := range dilations {
		h := b.Convs1[i].Forward1D(b.Acts1[i].forward(x), dilation)
		h = b.Convs2[i].Forward1D(b.Acts2[i].forward(h), 1)
		x = h.RequireShape(x.Shape...).Add(x)
	}
	return x
}

// snakeBeta is the activation x + sin²(αx)/β. It is applied at twice the sample rate, against aliasing.
type snakeBeta struct {
	LogAlpha *ggml.Tensor `weight:"act.alpha"`
	LogBeta  *ggml.Tensor `weight:"act.beta"`
	Up       *ggml.Tensor `weight:"upsample.filter"`
	Down     *ggml.Tensor `weight:"downsample.lowpass.filter"`
}

func (s *snakeBeta) forward(x *ggml.Tensor) *ggml.Tensor {
	const taps = 12
	alpha := nn.PerChannel(s.LogAlpha, x).Exp()
	beta := nn.PerChannel(s.LogBeta, x).Exp().Shift(1e-9)
	x = x.Filter(s.Up.Reshape(taps).Flip(0).Scale(2), ggml.Rate{Up: 2, Down: 1, Before: taps / 2})
	x = x.Mul(alpha).Sin().Square().Div(beta).Add(x)
	return x.Filter(s.Down.Reshape(taps), ggml.Rate{Up: 1, Down: 2, Before: taps/2 - 1})
}
