// Package sampler steps latents down their schedules of sigmas.
package sampler

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Denoiser estimates x0, the clean latent, of each stream from its latent at its sigma. The result is valid until the
// next call. A second-order sampler calls it twice with the same step.
type Denoiser func(step int, latents [][]float32, sigmas []float64) ([][]float32, error)

// Options says how the latents hold their noise, and where more comes from.
type Options struct {
	// Flow means x = (1-σ)·x0 + σ·noise, with σ up to 1. Otherwise x = x0 + σ·noise.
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
	// aliases are ComfyUI's and AUTOMATIC1111's other names for it.
	aliases []string
	// renoise splits a step in two: down to a lower sigma, and up again with new noise.
	renoise func(from, to, eta float64, flow bool) detour
	eta     float64
	usesEta bool
	// extrapolate gives w, for a step towards x0 + w·(x0 - the estimate before).
	extrapolate func(last, this leg, flow bool) float64
	// correct averages the slope with the one at the step's end.
	correct bool
	// unitStart is set where diffusers keeps the latents at unit variance.
	unitStart bool
}

var methods = []method{
	{name: "euler", aliases: []string{"k_euler"}},
	{name: "euler_a", aliases: []string{"euler_ancestral", "k_euler_a"}, renoise: ancestral, usesEta: true, eta: 1},
	{name: "heun", aliases: []string{"k_heun"}, correct: true},
	{name: "dpm++2m", aliases: []string{"dpmpp_2m", "k_dpmpp_2m"}, extrapolate: dpmWeight, unitStart: true},
	{name: "res_multistep", extrapolate: resWeight, renoise: ancestral, usesEta: true},
	{name: "lcm", renoise: resample, unitStart: true},
	{name: "ddim_trailing", aliases: []string{"ddim"}, renoise: ancestral, usesEta: true, unitStart: true},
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

var separators = strings.NewReplacer(" ", "", "_", "", "-", "")

// Named gives a sampler's own name for that name or an alias, in any letter case and with any separators, or "".
func Named(name string) string {
	same := func(other string) bool { return strings.EqualFold(separators.Replace(name), separators.Replace(other)) }
	for _, m := range methods {
		if same(m.name) || slices.ContainsFunc(m.aliases, same) {
			return m.name
		}
	}
	return ""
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

// Run moves each stream's latent in place from the first of its falling sigmas to the last. All streams have as many.
func Run(name string, latents [][]float32, sigmas [][]float64, o Options, denoise Denoiser) error {
	m := find(name)
	if m.name == "" {
		return fmt.Errorf("there is no sampler %q; use one of %s", name, strings.Join(Names(), ", "))
	}
	if o.Eta != nil {
		m.eta = *o.Eta
	}
	streams := make([]stream, len(latents))
	for s := range streams {
		streams[s] = stream{latent: latents[s], sigmas: sigmas[s]}
	}
	estimate := func(step, at int) ([][]float32, error) {
		var now []float64
		for _, own := range sigmas {
			now = append(now, own[at])
		}
		return denoise(step, latents, now)
	}
	for step := range len(sigmas[0]) - 1 {
		x0, err := estimate(step, step)
		if err != nil {
			return err
		}
		for s := range streams {
			streams[s].predict(&m, &o, step, x0[s])
		}
		if m.correct && sigmas[0][step+1] > 0 {
			x0, err = estimate(step, step+1)
			if err != nil {
				return err
			}
			for s := range streams {
				streams[s].correct(step, x0[s])
			}
		}
		for s := range streams {
			if streams[s].detour.up > 0 {
				streams[s].renoise(o.Noise(s))
			}
		}
	}
	return nil
}

// stream is the sampler's state for one latent.
type stream struct {
	latent []float32
	sigmas []float64

	detour detour    // of the current step
	last   leg       // of the step before
	lastX0 []float32 // the estimate that predict was last given, if the method needs it
}

// predict takes the Euler step, and any multistep term.
func (s *stream) predict(m *method, o *Options, step int, x0 []float32) {
	from, to := s.sigmas[step], s.sigmas[step+1]
	s.detour = detour{down: to}
	if m.renoise != nil && to > 0 {
		s.detour = m.renoise(from, to, m.eta, o.Flow)
	}
	this := leg{from, s.detour.down}
	fraction := (from - this.to) / from
	addDifference(s.latent, fraction, x0, s.latent)
	if m.extrapolate != nil && step > 0 && this.to > 0 {
		w := m.extrapolate(s.last, this, o.Flow)
		if step == 1 && o.FirstStep > 0 {
			w *= o.FirstStep
		}
		if !math.IsNaN(w) && !math.IsInf(w, 0) { // a sigma that repeats leaves nothing to extrapolate from
			addDifference(s.latent, fraction*w, x0, s.lastX0)
		}
	}
	s.last = this
	if m.extrapolate != nil || m.correct {
		s.lastX0 = append(s.lastX0[:0], x0...)
	}
}

// correct averages the slopes at the two ends of an Euler step: (x - lastX0)/to and (x - x0)/to.
func (s *stream) correct(step int, x0 []float32) {
	from, to := s.sigmas[step], s.sigmas[step+1]
	addDifference(s.latent, (from-to)/(2*to), x0, s.lastX0)
}

func (s *stream) renoise(noise []float32) {
	keep, up := float32(s.detour.keep), float32(s.detour.up)
	for i, v := range noise {
		s.latent[i] = keep*s.latent[i] + up*v
	}
}

// addDifference adds scale·(a - b) to x.
func addDifference(x []float32, scale float64, a, b []float32) {
	for i := range x {
		x[i] += float32(scale) * (a[i] - b[i])
	}
}
