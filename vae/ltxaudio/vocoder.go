package ltxaudio

import (
	"cmp"
	"errors"
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/bigvgan"
)

// SampleRate is the rate of the decoded audio, in Hz. The base generator works at a third of it.
const SampleRate = 48000

// Settings holds the vocoder's hyperparameters that the shapes of its weights do not show.
type Settings struct {
	Base bigvgan.Settings `json:"vocoder"`
	BWE  bigvgan.Settings `json:"bwe"`
}

// DefaultSettings are those of LTX-2.3.
func DefaultSettings() Settings {
	return Settings{
		Base: bigvgan.Settings{Strides: []int{5, 2, 2, 2, 2, 2}, Dilations: [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
		BWE:  bigvgan.Settings{Strides: []int{6, 5, 2, 2, 2}, Dilations: [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}},
	}
}

// vocoder is two BigVGAN generators. The first makes audio at 16 kHz, and the second, for bandwidth extension (BWE),
// adds the higher frequencies from a spectrogram of that audio.
type vocoder struct {
	Base      bigvgan.Generator `weight:"vocoder"`
	BWE       bigvgan.Generator `weight:"bwe_generator"`
	STFTBasis *ggml.Tensor      `weight:"mel_stft.stft_fn.forward_basis"` // [real parts then imaginary, 1, window]
	MelBasis  *ggml.Tensor      `weight:"mel_stft.mel_basis"`

	settings Settings
}

func (v *vocoder) check() error {
	if !v.Base.Fits(v.settings.Base) || !v.BWE.Fits(v.settings.BWE) {
		return errors.New("its vocoder does not have the stages that its config lists")
	}
	return cmp.Or(v.settings.Base.Check(), v.settings.BWE.Check())
}

// forward maps [frames, bands, 2] to [480·frames, 2].
func (v *vocoder) forward(mel *ggml.Tensor) *ggml.Tensor {
	frames := mel.Dim(0)
	low := v.Base.Forward(mel.Permute(0, 2, 1).Reshape(frames, -1), v.settings.Base).Clamp(-1, 1)
	high := v.BWE.Forward(v.spectrogram(low), v.settings.BWE).RequireShape(frames*SampleRate/100, 2)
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
