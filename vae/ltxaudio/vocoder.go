package ltxaudio

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// SampleRate is the rate of the decoded audio, in Hz. The base generator works at a third of it.
const SampleRate = 48000

// Settings holds the vocoder's hyperparameters that the shapes of its weights do not show.
type Settings struct {
	Base generatorSettings `json:"vocoder"`
	BWE  generatorSettings `json:"bwe"`
}

type generatorSettings struct {
	Strides   []int   `json:"upsample_rates"`
	Dilations [][]int `json:"resblock_dilation_sizes"` // for each parallel block of a stage
}

// DefaultSettings are those of LTX-2.3.
func DefaultSettings() Settings {
	return Settings{
		Base: generatorSettings{[]int{5, 2, 2, 2, 2, 2}, [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
		BWE:  generatorSettings{[]int{6, 5, 2, 2, 2}, [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
	}
}

// vocoder is two BigVGAN generators. The first makes audio at 16 kHz, and the second, for bandwidth extension (BWE),
// adds the higher frequencies from a spectrogram of that audio.
type vocoder struct {
	Base      generator    `weight:"vocoder"`
	BWE       generator    `weight:"bwe_generator"`
	STFTBasis *ggml.Tensor `weight:"mel_stft.stft_fn.forward_basis"` // [real parts then imaginary, 1, window]
	MelBasis  *ggml.Tensor `weight:"mel_stft.mel_basis"`

	settings Settings
}

func (v *vocoder) check() error {
	if !v.Base.fits(v.settings.Base) || !v.BWE.fits(v.settings.BWE) {
		return errors.New("its vocoder does not have the stages that its config lists")
	}
	return cmp.Or(v.settings.Base.check(), v.settings.BWE.check())
}

func (s generatorSettings) check() error {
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

// forward maps [frames, bands, 2] to [480·frames, 2].
func (v *vocoder) forward(mel *ggml.Tensor) *ggml.Tensor {
	frames := mel.Dim(0)
	low := v.Base.forward(mel.Permute(0, 2, 1).Reshape(frames, -1), v.settings.Base).Clamp(-1, 1)
	high := v.BWE.forward(v.spectrogram(low), v.settings.BWE).RequireShape(frames*SampleRate/100, 2)
	return high.Add(upsample3x(low)).Clamp(-1, 1)
}

// spectrogram maps [samples, 2] to the log-mel bands of both channels, [samples/hop, 2·bands].
func (v *vocoder) spectrogram(audio *ggml.Tensor) *ggml.Tensor {
	const hop = 80
	window := ggml.Window{Stride: [3]int{2: hop}, Before: [3]int{2: v.STFTBasis.Dim(-1) - hop}}
	channels := audio.Permute(1, 0).Reshape(2, 1, -1, 1)
	squares := channels.Conv(nn.Kernel(v.STFTBasis), window).Square()
	bins := squares.Dim(3) / 2
	magnitudes := squares.Slice(3, 0, bins).Add(squares.Slice(3, bins, squares.Dim(3))).Sqrt()
	bands := magnitudes.MatMul(v.MelBasis).AtLeast(1e-5).Log()
	return bands.Permute(2, 1, 0, 3).Reshape(bands.Dim(2), -1)
}

// upsample3x triples the sample rate with a Hann-windowed sinc filter, which is not among the weights.
func upsample3x(audio *ggml.Tensor) *ggml.Tensor {
	const middle, rolloff, width = 21, 0.99, 6
	taps := make([]float32, 2*middle+1)
	for i := range taps {
		t := rolloff * float64(i-middle) / 3
		sinc := 1.0
		if t != 0 {
			sinc = math.Sin(math.Pi*t) / (math.Pi * t)
		}
		window := math.Cos(math.Pi / 2 * min(math.Abs(t)/width, 1))
		taps[i] = float32(rolloff * sinc * window * window)
	}
	return audio.Filter(ggml.Const(taps, len(taps)), ggml.Rate{Up: 3, Down: 1, Before: middle})
}

// generator upsamples in stages. Each stage averages several AMP blocks with kernels of different sizes.
type generator struct {
	ConvIn  nn.Conv      `weight:"conv_pre"`
	Ups     []nn.Conv    `weight:"ups"`
	Blocks  []ampBlock   `weight:"resblocks"` // stage after stage
	ActPost snakeBeta    `weight:"act_post"`
	ConvOut *ggml.Tensor `weight:"conv_post.weight"`
}

func (g *generator) fits(s generatorSettings) bool {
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

func (g *generator) forward(x *ggml.Tensor, s generatorSettings) *ggml.Tensor {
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
