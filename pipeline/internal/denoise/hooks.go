package denoise

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/sampler"
)

// This file lets a program see the latents after each step, change them, and take the steps itself.

// SamplerStep has the fields of pipeline.SamplerStep, which describes them.
type SamplerStep struct {
	Index   int
	Sigmas  [][]float64
	Flow    bool
	Latents [][]float32
	Denoise func(latents [][]float32, sigmas []float64) ([][]float32, error)
	Noise   func() [][]float32
}

// Finite reports whether the values have no NaN and no infinity.
func Finite(values []float32) bool {
	return !slices.ContainsFunc(values, func(v float32) bool { return !(max(v, -v) <= math.MaxFloat32) })
}

// Identical compares bits, so that a NaN equals itself.
func Identical(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) })
}

func cloneAll(streams [][]float32) (clones [][]float32) {
	for _, values := range streams {
		clones = append(clones, slices.Clone(values))
	}
	return clones
}

// checkLike refuses latents from a program's hook that are not finite, or have other lengths than the wanted ones.
func checkLike(hook string, latents, wanted [][]float32) error {
	if len(latents) != len(wanted) {
		return fault.Errorf(fault.ErrRequest, "%s has %d latents; the model has %d streams", hook, len(latents), len(wanted))
	}
	for s, values := range latents {
		if len(values) != len(wanted[s]) {
			return fault.Errorf(fault.ErrRequest, "%s has %d values in latent %d; it needs %d", hook, len(values), s, len(wanted[s]))
		}
		if !Finite(values) {
			return fault.Errorf(fault.ErrRequest, "%s has put a NaN or an infinity in latent %d", hook, s)
		}
	}
	return nil
}

func (l *Loop) checkSigmas(sigmas []float64) error {
	highest := math.MaxFloat32
	if l.Flow {
		highest = 1
	}
	isWrong := func(sigma float64) bool { return !(sigma > 0 && sigma <= highest) }
	if len(sigmas) != len(l.Phase.Streams) || slices.ContainsFunc(sigmas, isWrong) {
		return fault.Errorf(fault.ErrRequest, "CustomSampler denoises at the sigmas %v; give one for each of the %d streams, above 0 and up to %.3g",
			sigmas, len(l.Phase.Streams), highest)
	}
	return nil
}

// runCustom is sampler.Run for a program's own sampler, which gets only copies.
func (l *Loop) runCustom(latents [][]float32, options sampler.Options, denoise sampler.Denoiser) error {
	var sigmas [][]float64
	for step := range l.Phase.Steps() + 1 {
		sigmas = append(sigmas, l.Phase.SigmasAt(step))
	}
	for index := range l.Phase.Steps() {
		step := SamplerStep{Index: index, Sigmas: sigmas, Flow: l.Flow, Latents: cloneAll(latents)}
		step.Noise = func() (noise [][]float32) {
			for s := range latents {
				noise = append(noise, options.Noise(s))
			}
			return noise
		}
		var failure error // it ends the run, even if the sampler drops it
		step.Denoise = func(at [][]float32, sigmas []float64) (x0 [][]float32, _ error) {
			failure = cmp.Or(failure, checkLike("CustomSampler", at, latents), l.checkSigmas(sigmas))
			if failure == nil {
				x0, failure = denoise(index, at, slices.Clone(sigmas))
			}
			if failure != nil {
				return nil, failure
			}
			return cloneAll(x0), nil
		}
		err := l.CustomSampler(step)
		err = cmp.Or(failure, err, checkLike("CustomSampler", step.Latents, latents))
		failure = fault.Errorf(fault.ErrRequest, "a SamplerStep is used after its step has ended")
		if err != nil {
			return err
		}
		for s := range latents {
			copy(latents[s], step.Latents[s])
		}
		if options.AfterStep != nil {
			if err := options.AfterStep(index); err != nil {
				return err
			}
		}
	}
	return nil
}

// watched gives a denoiser that remembers its last estimate, and the sampler's AfterStep that calls OnStep.
func (l *Loop) watched(item *Item, denoise sampler.Denoiser) (sampler.Denoiser, func(step int) error) {
	var x0 [][]float32
	remembering := func(step int, latents [][]float32, sigmas []float64) (_ [][]float32, err error) {
		x0, err = denoise(step, latents, sigmas)
		return x0, err
	}
	return remembering, func(step int) error { return l.showStep(item, step, x0) }
}

// showStep gives OnStep each stream's own tokens as the model sees them, with the conditioning blended in.
func (l *Loop) showStep(item *Item, step int, x0 [][]float32) error {
	sigmas := l.Phase.SigmasAt(step + 1)
	var before, estimates [][]float32
	for s, state := range item.states {
		length := l.Phase.Streams[s].Tokens * l.Phase.Streams[s].Channels
		before = append(before, state.blend(state.free, sigmas[s])[:length])
		if x0 != nil {
			estimates = append(estimates, slices.Clone(state.blend(x0[s], 0)[:length]))
		}
	}
	after, err := l.OnStep(step, sigmas, cloneAll(before), estimates)
	if err := cmp.Or(err, checkLike("OnStep", after, before)); err != nil {
		return err
	}
	for s, state := range item.states {
		if !Identical(before[s], after[s]) {
			item.Changed = true
			state.change(before[s], after[s])
		}
	}
	return nil
}

// change moves the free latent so that its blend goes from before to after. Tokens that are held fully cannot move.
func (s *latentState) change(before, after []float32) {
	for i, value := range after {
		fraction := float32(1)
		if s.mask != nil {
			fraction = s.mask[i/(len(s.free)/len(s.mask))]
		}
		if fraction == 1 {
			s.free[i] = value
		} else if fraction > 0 {
			s.free[i] += (value - before[i]) / fraction
		}
	}
}
