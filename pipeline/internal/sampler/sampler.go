// Package sampler walks latents down a schedule of noise levels.
package sampler

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Denoiser estimates the clean latents, one for each stream, from latents at a noise level. Its result is valid
// until it is called again. A second-order sampler calls it twice with the same step.
type Denoiser func(step int, latents [][]float32, sigma float64) ([][]float32, error)

// Options says how the latents hold their noise, and where more comes from.
type Options struct {
	// Flow means x = (1-σ)·clean + σ·noise, with σ up to 1. Otherwise x = clean + σ·noise.
	Flow bool
	// Eta, from 0 to 1, is how much noise is replaced in a step by the samplers that UseEta. Nil is the sampler's own.
	Eta *float64
	// Noise draws as many normal values as a stream has. It is called for one stream after the other at the end of
	// each step that adds noise, which a step to σ = 0 never does.
	Noise func(stream int) []float32
	// FirstStep, unless 0, is the fraction of a whole step that the first one covers. A multistep sampler trusts the
	// slope over it only that far, since a very short step would magnify the model's rounding errors.
	FirstStep float64
}

// Every sampler is an Euler step, with some of these additions.
type method struct {
	name string
	// renoise splits a step in two: down to a lower level, and up again with new noise.
	renoise func(from, to, eta float64, flow bool) detour
	eta     float64
	usesEta bool
	// extrapolate gives w, for a step towards clean + w·(clean - the estimate before).
	extrapolate func(last, this leg, flow bool) float64
	// correct averages the slope with the one at the step's end.
	correct bool
	// unitStart is set where diffusers keeps the latents at unit variance.
	unitStart bool
}

var methods = []method{
	{name: "euler"},
	{name: "euler_a", renoise: ancestral, usesEta: true, eta: 1},
	{name: "heun", correct: true},
	{name: "dpm++2m", extrapolate: dpmWeight, unitStart: true},
	{name: "res_multistep", extrapolate: resWeight, renoise: ancestral, usesEta: true},
	{name: "lcm", renoise: afresh, unitStart: true},
	{name: "ddim_trailing", renoise: ancestral, usesEta: true, unitStart: true},
}

func find(name string) (m method) {
	if i := slices.IndexFunc(methods, func(m method) bool { return m.name == name }); i >= 0 {
		m = methods[i]
	}
	return m
}

// Names lists the samplers.
func Names() (names []string) {
	for _, m := range methods {
		names = append(names, m.name)
	}
	return names
}

// UsesEta reports whether a sampler reads Options.Eta.
func UsesEta(name string) bool { return find(name).usesEta }

// StartScale is what diffusers multiplies the noise by, when a run starts at sigma from noise alone.
func StartScale(name string, sigma float64, flow bool) float64 {
	if !flow && find(name).unitStart {
		return math.Hypot(1, sigma)
	}
	return sigma
}

// Run moves the latents in place from the first of the falling sigmas to the last.
func Run(name string, latents [][]float32, sigmas []float64, o Options, denoise Denoiser) error {
	m := find(name)
	if m.name == "" {
		return fmt.Errorf("there is no sampler %q; use one of %s", name, strings.Join(Names(), ", "))
	}
	if o.Eta != nil {
		m.eta = *o.Eta
	}
	var last leg
	kept := make([][]float32, len(latents)) // the estimates of the call before
	for step := range len(sigmas) - 1 {
		from, to := sigmas[step], sigmas[step+1]
		clean, err := denoise(step, latents, from)
		if err != nil {
			return err
		}
		d := detour{down: to}
		if m.renoise != nil && to > 0 {
			d = m.renoise(from, to, m.eta, o.Flow)
		}
		this, share := leg{from, d.down}, (from-d.down)/from
		for s := range latents {
			addDifference(latents[s], share, clean[s], latents[s])
		}
		if m.extrapolate != nil && step > 0 && d.down > 0 {
			w := m.extrapolate(last, this, o.Flow)
			if step == 1 && o.FirstStep > 0 {
				w *= o.FirstStep
			}
			// A level that repeats leaves nothing to extrapolate from.
			if !math.IsNaN(w) && !math.IsInf(w, 0) {
				for s := range latents {
					addDifference(latents[s], share*w, clean[s], kept[s])
				}
			}
		}
		if last = this; m.extrapolate != nil || m.correct {
			for s := range latents {
				kept[s] = append(kept[s][:0], clean[s]...)
			}
		}
		if m.correct && to > 0 {
			if clean, err = denoise(step, latents, to); err != nil {
				return err
			}
			// After an Euler step the first slope is (x - kept)/to, and the second is (x - clean)/to.
			for s := range latents {
				addDifference(latents[s], (from-to)/(2*to), clean[s], kept[s])
			}
		}
		if d.up > 0 {
			for s, latent := range latents {
				for i, v := range o.Noise(s) {
					latent[i] = float32(d.keep)*latent[i] + float32(d.up)*v
				}
			}
		}
	}
	return nil
}

// addDifference adds scale·(a - b) to x.
func addDifference(x []float32, scale float64, a, b []float32) {
	for i := range x {
		x[i] += float32(scale) * (a[i] - b[i])
	}
}
