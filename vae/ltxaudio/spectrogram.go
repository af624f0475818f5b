package ltxaudio

import (
	"math"

	"github.com/reel/reel/ggml"
)

// InputRate is the sample rate that the encoder takes.
const InputRate = 16000

const (
	window   = 1024 // samples
	hop      = 160
	bins     = window/2 + 1
	melBands = 4 * LatentBands
)

// Spectrogram maps samples [n, 2] to log-mel bands [n/hop + 1, bands, 2]. It needs F32.
func Spectrogram(audio *ggml.Tensor) *ggml.Tensor {
	n := max(audio.Dim(0), window)
	frames := audio.Dim(0)/hop + 1
	audio = audio.Pad(0, 0, n-audio.Dim(0)) // long enough for the reflect padding below
	before := audio.Slice(0, 1, window/2+1).Flip(0)
	after := audio.Slice(0, n-1-window/2, n-1).Flip(0)
	audio = ggml.Concat(0, before, audio, after)

	channels := audio.Permute(1, 0).Reshape(1, 2, -1, 1)
	stft := channels.Conv(fourierBasis(), ggml.Window{Stride: [3]int{2: hop}}) // [1, 2, frames, bins·2]
	magnitudes := stft.Square().Reshape(-1, 2).SumRows().Sqrt().Reshape(2, -1, bins).Slice(1, 0, frames)
	return magnitudes.MatMul(melFilters()).AtLeast(1e-5).Log().Permute(1, 2, 0)
}

// fourierBasis returns the STFT as a convolution kernel: for each bin, a cosine and a sine under a periodic Hann
// window.
func fourierBasis() *ggml.Tensor {
	basis := make([]float32, 2*bins*window)
	for i := range window {
		hann := (1 - math.Cos(2*math.Pi*float64(i)/window)) / 2
		for bin := range bins {
			sin, cos := math.Sincos(2 * math.Pi * float64(bin*i%window) / window)
			basis[2*bin*window+i] = float32(hann * cos)
			basis[(2*bin+1)*window+i] = float32(hann * sin)
		}
	}
	return ggml.Const(basis, 2*bins, 1, 1, window, 1)
}

// melFilters returns the filter bank [melBands, bins]: triangles of equal area, evenly spaced on Slaney's mel scale,
// which is linear up to 1 kHz.
func melFilters() *ggml.Tensor {
	const kilohertz = 15 // in mels
	logStep := math.Log(6.4) / 27
	highest := kilohertz + math.Log(InputRate/2/1000)/logStep
	edge := func(i int) float64 {
		mel := highest * float64(i) / (melBands + 1)
		if mel < kilohertz {
			return 1000 * mel / kilohertz
		}
		return 1000 * math.Exp((mel-kilohertz)*logStep)
	}
	filters := make([]float32, 0, melBands*bins)
	for band := range melBands {
		low, peak, high := edge(band), edge(band+1), edge(band+2)
		for bin := range bins {
			hertz := float64(bin) * InputRate / window
			triangle := max(0, min((hertz-low)/(peak-low), (high-hertz)/(high-peak)))
			filters = append(filters, float32(triangle*2/(high-low)))
		}
	}
	return ggml.Const(filters, melBands, bins)
}
