package ltxaudio

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// SampleRate is that of the decoded sound. The first generator works at a third of it.
const SampleRate = 48000

// Settings is what the vocoder's shapes do not tell.
type Settings struct {
	Base      generatorSettings `json:"vocoder"`
	Extension generatorSettings `json:"bwe"`
}

type generatorSettings struct {
	Strides   []int   `json:"upsample_rates"`
	Dilations [][]int `json:"resblock_dilation_sizes"` // for each parallel branch of a stage
}

// DefaultSettings are those of LTX-2.3.
func DefaultSettings() Settings {
	return Settings{
		Base:      generatorSettings{[]int{5, 2, 2, 2, 2, 2}, [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
		Extension: generatorSettings{[]int{6, 5, 2, 2, 2}, [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
	}
}

// vocoder makes sound at 16 kHz, then adds the higher frequencies from a spectrogram of that sound.
type vocoder struct {
	Base      generator    `weight:"vocoder"`
	Extension generator    `weight:"bwe_generator"`
	Fourier   *ggml.Tensor `weight:"mel_stft.stft_fn.forward_basis"` // [real parts then imaginary, 1, window]
	MelBands  *ggml.Tensor `weight:"mel_stft.mel_basis"`

	settings Settings
}

func (v *vocoder) check() error {
	if !v.Base.fits(v.settings.Base) || !v.Extension.fits(v.settings.Extension) {
		return errors.New("its vocoder does not have the stages that its config lists")
	}
	return cmp.Or(v.settings.Base.check(), v.settings.Extension.check())
}

func (s generatorSettings) check() error {
	product := 1.0
	for _, stride := range s.Strides {
		product *= float64(stride)
	}
	return cmp.Or(
		nn.CheckRange("vocoder's stride", 1, 64, s.Strides...), nn.CheckRange("product of the vocoder's strides", 1, 4096, product),
		nn.CheckRange("vocoder's dilation", 1, 1024, slices.Concat(s.Dilations...)...),
	)
}

// forward maps [frames, bands, 2] to [480·frames, 2].
func (v *vocoder) forward(mel *ggml.Tensor) *ggml.Tensor {
	frames := mel.Dim(0)
	low := v.Base.forward(mel.Permute(0, 2, 1).Reshape(frames, -1), v.settings.Base).Clamp(-1, 1)
	high := v.Extension.forward(v.spectrogram(low), v.settings.Extension).RequireShape(frames*SampleRate/100, 2)
	return high.Add(tripleRate(low)).Clamp(-1, 1)
}

// spectrogram maps [samples, 2] to the log-mel bands of both sides, [samples/hop, 2·bands].
func (v *vocoder) spectrogram(sound *ggml.Tensor) *ggml.Tensor {
	const hop = 80
	window := ggml.Window{Stride: [3]int{2: hop}, Before: [3]int{2: v.Fourier.Dim(-1) - hop}}
	squares := sound.Permute(1, 0).Reshape(2, 1, -1, 1).Conv(nn.Kernel(v.Fourier), window).Square()
	bins := squares.Dim(3) / 2
	magnitudes := squares.Slice(3, 0, bins).Add(squares.Slice(3, bins, squares.Dim(3))).Sqrt()
	bands := magnitudes.MatMul(v.MelBands).AtLeast(1e-5).Log()
	return bands.Permute(2, 1, 0, 3).Reshape(bands.Dim(2), -1)
}

// tripleRate resamples with a Hann-windowed sinc, which is not among the weights.
func tripleRate(sound *ggml.Tensor) *ggml.Tensor {
	const middle, rolloff, width = 21, 0.99, 6
	taps := make([]float32, 2*middle+1)
	for i := range taps {
		t, sinc := rolloff*float64(i-middle)/3, 1.0
		if t != 0 {
			sinc = math.Sin(math.Pi*t) / (math.Pi * t)
		}
		window := math.Cos(math.Pi / 2 * min(math.Abs(t)/width, 1))
		taps[i] = float32(rolloff * sinc * window * window)
	}
	return sound.Filter(ggml.Const(taps, len(taps)), ggml.Rate{Up: 3, Down: 1, Before: middle})
}

// generator upsamples in stages, each the mean of several branches with kernels of different sizes.
type generator struct {
	In       nn.Conv      `weight:"conv_pre"`
	Ups      []nn.Conv    `weight:"ups"`
	Branches []branch     `weight:"resblocks"` // stage after stage
	Final    snake        `weight:"act_post"`
	Out      *ggml.Tensor `weight:"conv_post.weight"`
}

func (g *generator) fits(s generatorSettings) bool {
	if len(g.Ups) != len(s.Strides) || len(g.Branches) != len(g.Ups)*len(s.Dilations) {
		return false
	}
	for i, b := range g.Branches {
		dilations := s.Dilations[i%len(s.Dilations)]
		if n := len(dilations); len(b.Dilated) != n || len(b.Plain) != n || len(b.Before) != n || len(b.Between) != n {
			return false
		}
	}
	return true
}

func (g *generator) forward(x *ggml.Tensor, s generatorSettings) *ggml.Tensor {
	x = g.In.Forward1D(x, 1)
	for stage, stride := range s.Strides {
		x = g.Ups[stage].Upsample1D(x, stride)
		branches := g.Branches[stage*len(s.Dilations):]
		sum := branches[0].forward(x, s.Dilations[0])
		for i := 1; i < len(s.Dilations); i++ {
			sum = sum.Add(branches[i].forward(x, s.Dilations[i]))
		}
		x = sum.Scale(1 / float32(len(s.Dilations)))
	}
	return nn.Conv1D(g.Final.forward(x), g.Out, 1)
}

type branch struct {
	Before  []snake   `weight:"acts1"`
	Dilated []nn.Conv `weight:"convs1"`
	Between []snake   `weight:"acts2"`
	Plain   []nn.Conv `weight:"convs2"`
}

func (b *branch) forward(x *ggml.Tensor, dilations []int) *ggml.Tensor {
	for i, dilation := range dilations {
		h := b.Dilated[i].Forward1D(b.Before[i].forward(x), dilation)
		x = b.Plain[i].Forward1D(b.Between[i].forward(h), 1).RequireShape(x.Shape...).Add(x)
	}
	return x
}

// snake is x + sin²(αx)/β, applied at twice the rate so that its overtones do not fold back.
type snake struct {
	LogAlpha *ggml.Tensor `weight:"act.alpha"`
	LogBeta  *ggml.Tensor `weight:"act.beta"`
	Up       *ggml.Tensor `weight:"upsample.filter"`
	Down     *ggml.Tensor `weight:"downsample.lowpass.filter"`
}

func (s *snake) forward(x *ggml.Tensor) *ggml.Tensor {
	const taps = 12
	alpha, beta := nn.PerChannel(s.LogAlpha, x).Exp(), nn.PerChannel(s.LogBeta, x).Exp().Shift(1e-9)
	x = x.Filter(s.Up.Reshape(taps).Flip(0).Scale(2), ggml.Rate{Up: 2, Down: 1, Before: taps / 2})
	x = x.Mul(alpha).Sin().Square().Div(beta).Add(x)
	return x.Filter(s.Down.Reshape(taps), ggml.Rate{Up: 1, Down: 2, Before: taps/2 - 1})
}
