// Package stepcache skips the model in steps where its prediction can be extrapolated.
package stepcache

import (
	"math"

	"github.com/reel/reel/pipeline/internal/sampler"
)

// prediction has, for each stream, the slope (latent - x0)/σ that the model gave at its sigma.
type prediction struct {
	sigmas []float64
	slopes [][]float32
}

// Wrap continues the line through the last two predictions, as long as that changes no stream's slope by more than the
// threshold, as a fraction of its length. The first two steps and the last always run the model.
func Wrap(denoise sampler.Denoiser, threshold float64, steps int, skipped func()) sampler.Denoiser {
	var older, newer prediction
	var rates []float64 // of each stream's relative change, for each unit of sigma
	return func(step int, latents [][]float32, sigmas []float64) ([][]float32, error) {
		skips := step >= 2 && step < steps-1 && rates != nil
		for s, rate := range rates {
			skips = skips && rate*math.Abs(sigmas[s]-newer.sigmas[s]) < threshold
		}
		if skips {
			skipped()
			return extrapolate(latents, sigmas, older, newer), nil
		}
		x0, err := denoise(step, latents, sigmas)
		if err != nil {
			return nil, err
		}
		if newer.sigmas == nil || sigmas[0] != newer.sigmas[0] { // a second-order sampler asks twice at a sigma
			older = newer
		}
		newer, rates = prediction{sigmas, make([][]float32, len(latents))}, nil
		for s, latent := range latents {
			for i, v := range latent {
				newer.slopes[s] = append(newer.slopes[s], (v-x0[s][i])/float32(sigmas[s]))
			}
			if older.slopes != nil {
				rates = append(rates, relativeChange(older.slopes[s], newer.slopes[s])/math.Abs(sigmas[s]-older.sigmas[s]))
			}
		}
		return x0, nil
	}
}

func extrapolate(latents [][]float32, sigmas []float64, older, newer prediction) [][]float32 {
	x0 := make([][]float32, len(latents))
	for s, latent := range latents {
		beyond := float32((sigmas[s] - newer.sigmas[s]) / (newer.sigmas[s] - older.sigmas[s]))
		for i, slope := range newer.slopes[s] {
			x0[s] = append(x0[s], latent[i]-float32(sigmas[s])*(slope+beyond*(slope-older.slopes[s][i])))
		}
	}
	return x0
}

func relativeChange(from, to []float32) float64 {
	var difference, length float64
	for i, v := range to {
		difference += float64((v - from[i]) * (v - from[i]))
		length += float64(v * v)
	}
	return math.Sqrt(difference / length)
}
