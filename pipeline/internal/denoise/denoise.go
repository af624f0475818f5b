// Package denoise is the denoising loop: it runs one phase's sampler steps, with their conditioning and guidance, on
// the host. It knows the diffusion model only as a function.
package denoise

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/sampler"
	"github.com/reel/reel/pipeline/internal/stepcache"
)

// Loop runs a phase for each batch item.
type Loop struct {
	Phase       *models.Phase
	Conditions  [][]float32 // the latent of each of the phase's
	InpaintMask []float32   // if the phase Inpaints: 1 for each cell that is painted, and 0 for the others
	StartNoise  [][]float32 // unless nil, each stream's, in place of the item's own

	Flow      bool
	Sampler   string
	Eta       *float64
	StepCache float64
	Guidance  *guidance.Plan

	// Predict runs the diffusion model. It gives, for each stream, the x0 of each pass, valid until the next call.
	Predict func(step int, latents [][]float32, timestep []float32) ([][][]float32, error)
	// Check sees each stream's guided x0 before the sampler does, and may change it.
	Check func(stream int, x0 []float32) error
	// Preview, unless nil, gets the video's x0 with the conditioning blended in.
	Preview func(step int, x0 []float32) error
	// OnStep, unless nil, gets copies of the latents after a step, at those sigmas, and returns the ones to go on with.
	OnStep func(step int, sigmas []float64, latents, x0 [][]float32) ([][]float32, error)
	// CustomSampler, unless nil, takes the steps in place of Sampler.
	CustomSampler func(SamplerStep) error
}

// Run takes an item through the phase, and counts the runs of the model that the step cache has saved.
func (l *Loop) Run(item *Item) (skipped int, err error) {
	phase := l.Phase
	if phase.Start != models.Continued {
		item.states, item.history = nil, sampler.History{}
		for stream, mask := range phase.NoiseFractions() {
			item.states = append(item.states, l.start(item, stream, mask))
		}
	}
	var latents [][]float32
	for _, state := range item.states {
		latents = append(latents, state.free)
	}
	steered := make([][]float32, len(latents))
	denoiser := l.denoiser(item.states, steered)
	if l.StepCache > 0 {
		denoiser = stepcache.Wrap(denoiser, l.StepCache, phase.Steps(), func() { skipped++ })
	}
	options := sampler.Options{Flow: l.Flow, Eta: cmp.Or(l.Eta, phase.Eta), FirstStep: phase.FirstStep, History: &item.history}
	if options.Noise, err = item.samplerNoiseOf(phase); err != nil {
		return 0, err
	}
	options.Guided = func(stream int) []float32 { return steered[stream] }
	if l.OnStep != nil {
		denoiser, options.AfterStep = l.watched(item, denoiser)
	}
	if l.CustomSampler != nil {
		err = l.runCustom(latents, options, denoiser)
	} else {
		err = sampler.Run(cmp.Or(phase.Sampler, l.Sampler), latents, phase.Sigmas, options, denoiser)
	}
	if err != nil {
		return 0, err
	}

	for s, stream := range phase.Streams {
		latents[s] = item.states[s].blend(latents[s], 0)[:stream.Tokens*stream.Channels]
	}
	if phase.KeepsAudio {
		latents[models.AudioStream] = item.Latents[models.AudioStream]
	}
	item.Latents = latents
	if phase.SigmasAt(phase.Steps())[models.VideoStream] == 0 {
		item.states, item.history = nil, sampler.History{} // no phase continues them, and a batch may have a thousand items
	}
	return skipped, nil
}

// denoiser blends the conditioning into the latents, runs the model's passes, and combines them by the guidance.
// For a CFG++ sampler it keeps in steered how far each stream's guided x0 is from the negative prompt's.
func (l *Loop) denoiser(states []*latentState, steered [][]float32) sampler.Denoiser {
	phase := l.Phase
	guided := make([][]float32, len(states))
	for s, state := range states {
		guided[s] = make([]float32, len(state.free))
	}
	atStart := phase.Start != models.Continued
	return func(step int, free [][]float32, sigmas []float64) ([][]float32, error) {
		latents := slices.Clone(free)
		for s, state := range states {
			if !atStart || state.noise == nil { // inpainting starts from the noise as it is
				latents[s] = state.blend(free[s], sigmas[s])
			}
		}
		atStart = false
		estimates, err := l.Predict(step, latents, phase.Timestep(sigmas))
		if err != nil {
			return nil, err
		}
		for s := range states {
			var latentFactor float32
			if phase.LatentFactor != nil {
				latentFactor = phase.LatentFactor(sigmas[s])
			}
			if len(estimates[s]) == 1 {
				guided[s] = estimates[s][0]
			} else {
				l.Guidance.Combine(guided[s], s, estimates[s], latents[s], latentFactor)
			}
			if phase.NormPatch > 0 && len(estimates[s]) > 1 {
				guidance.KeepNorm(guided[s], estimates[s][0], latents[s], latentFactor, phase.Streams[s].Grid, phase.NormPatch)
			}
			if err := l.Check(s, guided[s]); err != nil {
				return nil, err
			}
			if sampler.CFGPlusPlus(l.Sampler) {
				steered[s] = finiteDifference(guided[s], estimates[s][guidance.NegativePass])
			}
		}
		if l.Preview != nil {
			err = l.Preview(step, states[models.VideoStream].blend(guided[models.VideoStream], 0))
		}
		return guided, err
	}
}

// finiteDifference is a - b, and 0 where that is not finite, since a video goes on when its audio is lost.
func finiteDifference(a, b []float32) []float32 {
	difference := make([]float32, len(a))
	for i := range a {
		if d := a[i] - b[i]; math.Abs(float64(d)) <= math.MaxFloat32 {
			difference[i] = d
		}
	}
	return difference
}
