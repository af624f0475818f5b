// Package guidance decides which passes a step needs, and combines their estimates.
package guidance

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// Plan is the passes of a step: first the plain one, then those that the result is steered away from.
type Plan struct {
	Passes  []models.Pass
	weights [][]float64 // for each stream, of each pass after the first
	rescale []float64
}

// NeedsNegative reports whether a negative prompt would have any effect.
func NeedsNegative(streams []models.Guidance) bool {
	return slices.ContainsFunc(streams, func(g models.Guidance) bool { return g.CFG != 1 })
}

// NegativePass is the index of the negative prompt's pass, in a plan that has it.
const NegativePass = 1

// New leaves out the passes that no stream gives any weight, except the negative prompt's for a CFG++ sampler.
// negative may be nil if that pass is left out.
func New(streams []models.Guidance, stgBlocks []int, prompt, negative []*ggml.Tensor, cfgPlusPlus bool) *Plan {
	p := &Plan{Passes: []models.Pass{{Embeddings: prompt}}, weights: make([][]float64, len(streams))}
	add := func(pass models.Pass, always bool, weight func(models.Guidance) float64) {
		if always || slices.ContainsFunc(streams, func(g models.Guidance) bool { return weight(g) != 0 }) {
			p.Passes = append(p.Passes, pass)
			for s, g := range streams {
				p.weights[s] = append(p.weights[s], weight(g))
			}
		}
	}
	perturbed := make([][]int, len(streams))
	for s, g := range streams {
		p.rescale = append(p.rescale, g.Rescale)
		if g.STG != 0 {
			perturbed[s] = stgBlocks
		}
	}
	add(models.Pass{Embeddings: negative}, cfgPlusPlus, func(g models.Guidance) float64 { return g.CFG - 1 })
	add(models.Pass{Embeddings: prompt, STGBlocks: perturbed}, false, func(g models.Guidance) float64 { return g.STG })
	add(models.Pass{Embeddings: prompt, Isolated: true}, false, func(g models.Guidance) float64 { return g.Modality - 1 })
	return p
}

// Combine sets guided from one stream's estimates, one for each pass. Rescaling works on x0 - latentFactor·latent,
// which is proportional to the network's prediction, or for a latentFactor of 0 is x0 itself.
func (p *Plan) Combine(guided []float32, stream int, estimates [][]float32, latent []float32, latentFactor float32) {
	plain := estimates[0]
	copy(guided, plain)
	for pass, weight := range p.weights[stream] {
		for i, other := range estimates[pass+1] {
			guided[i] += float32(weight) * (plain[i] - other)
		}
	}
	rescale := p.rescale[stream]
	if rescale == 0 || len(estimates) == 1 {
		return
	}
	guidedDeviation := deviation(guided, latent, latentFactor)
	if guidedDeviation == 0 { // at a sigma so small that the prediction is lost in rounding
		return
	}
	factor := float32(rescale*deviation(plain, latent, latentFactor)/guidedDeviation + 1 - rescale)
	for i := range guided {
		origin := latentFactor * latent[i]
		guided[i] = origin + factor*(guided[i]-origin)
	}
}

// KeepNorm scales a guided image's prediction, x0 - latentFactor·latent, to the norm of the plain pass's, in each square
// patch of cells. grid is [1, rows, columns, channels].
func KeepNorm(guided, plain, latent []float32, latentFactor float32, grid []int, patch int) {
	columns, channels := grid[2], grid[3]
	patchOf := func(i int) int {
		cell := i / channels
		return cell/columns/patch*columns + cell%columns/patch
	}
	wanted, actual := make([]float64, grid[1]*columns), make([]float64, grid[1]*columns)
	for i := range guided {
		origin := latentFactor * latent[i]
		p, g := float64(plain[i]-origin), float64(guided[i]-origin)
		wanted[patchOf(i)] += p * p
		actual[patchOf(i)] += g * g
	}
	for i := range guided {
		if at, origin := patchOf(i), latentFactor*latent[i]; actual[at] > 0 {
			guided[i] = origin + float32(math.Sqrt(wanted[at]/actual[at]))*(guided[i]-origin)
		}
	}
}

// deviation is the standard deviation of x0 - latentFactor·latent.
func deviation(x0, latent []float32, latentFactor float32) float64 {
	var sum, squares float64
	for i := range x0 {
		v := float64(x0[i] - latentFactor*latent[i])
		sum += v
		squares += v * v
	}
	n := float64(len(x0))
	return math.Sqrt(max(squares/n-sum*sum/(n*n), 0))
}
