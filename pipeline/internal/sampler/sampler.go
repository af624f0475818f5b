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
	// Guided gives the samplers that are CFGPlusPlus a stream's last guided x0 minus its unconditional one.
	Guided func(stream int) []float32
	// History, unless nil, is kept up to date, so that a run can go on where the last one stopped.
	History *History
	// AfterStep, unless nil, is called at the end of each step, and may change the latents.
	AfterStep func(step int) error
}

// History is what a multistep sampler remembers of its steps. The zero value has none.
type History struct {
	sampler   string
	firstStep float64
	streams   []stream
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
	// taylor gives the weights of the last two changes of x0, the newer first. sigmas ends with the step's two.
	taylor func(sigmas []float64, flow bool) (newer, older float64)
	// probe gives the sigma of a second estimate within a step, and the weight of its difference from the first.
	probe func(this leg, flow bool) (sigma, weight float64)
	// corrects revises each step with the estimate at its end, as UniPC does.
	corrects bool
	// cfgPlusPlus takes the noise of the next latent from the unconditional estimate (Chung et al. 2024).
	cfgPlusPlus bool
	// unitStart is set where diffusers keeps the latents at unit variance.
	unitStart bool
}

var methods = []method{
	{name: "euler", aliases: []string{"k_euler"}},
	{name: "euler_a", aliases: []string{"euler_ancestral", "k_euler_a"}, renoise: ancestral, usesEta: true, eta: 1},
	{name: "heun", aliases: []string{"k_heun"}, probe: heunProbe},
	{name: "dpm++2m", aliases: []string{"dpmpp_2m", "k_dpmpp_2m"}, extrapolate: dpmWeight, unitStart: true},
	{name: "res_multistep", extrapolate: resWeight, renoise: ancestral, usesEta: true},
	{name: "lcm", renoise: resample, unitStart: true},
	{name: "ddim_trailing", aliases: []string{"ddim"}, renoise: ancestral, usesEta: true, unitStart: true},
	{
		name: "dpm++2m_sde", aliases: []string{"dpmpp_2m_sde", "dpmpp_2m_sde_gpu", "k_dpmpp_2m_sde", "dpm++2m_sde_bt"},
		extrapolate: dpmWeight, renoise: dpmSDE, usesEta: true, eta: 1, unitStart: true,
	},
	{name: "dpm++2s_a", aliases: []string{"dpmpp_2s_ancestral", "k_dpmpp_2s_a"}, probe: dpmProbe, renoise: ancestral, usesEta: true, eta: 1},
	{name: "res_2s", probe: resProbe, renoise: ancestral, usesEta: true},
	{name: "er_sde", taylor: erWeights, renoise: erSDE},
	{name: "euler_cfg_pp", aliases: []string{"Euler CFG++"}, cfgPlusPlus: true},
	{name: "euler_a_cfg_pp", aliases: []string{"euler_ancestral_cfg_pp", "Euler a CFG++"}, cfgPlusPlus: true, renoise: ddim, usesEta: true, eta: 1},
	{name: "unipc", aliases: []string{"uni_pc_bh2"}, extrapolate: dpmWeight, corrects: true, unitStart: true},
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

// CFGPlusPlus reports whether a sampler needs Options.Guided, and so the negative prompt's pass at any CFG scale.
func CFGPlusPlus(name string) bool { return find(name).cfgPlusPlus }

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
	before := o.resume(name, streams)
	for step := range len(sigmas[0]) - 1 {
		var now []float64
		for _, own := range sigmas {
			now = append(now, own[step])
		}
		x0, err := denoise(step, latents, now)
		if err != nil {
			return err
		}
		for s := range streams {
			streams[s].predict(&m, &o, before+step, x0[s])
			if m.cfgPlusPlus {
				streams[s].unguideNoise(o.Guided(s), o.Flow)
			}
		}
		if err := correct(streams, step, denoise); err != nil {
			return err
		}
		for s := range streams {
			if streams[s].detour.up > 0 {
				streams[s].renoise(o.Noise(s))
			}
		}
		if o.AfterStep != nil {
			if err := o.AfterStep(step); err != nil {
				return err
			}
		}
	}
	return nil
}

// resume gives the streams the history of the same sampler, and counts its steps.
func (o *Options) resume(name string, streams []stream) (steps int) {
	h := o.History
	if h == nil {
		return 0
	}
	if h.sampler == name {
		o.FirstStep, steps = h.firstStep, len(h.streams[0].sigmas)-1
		for s, old := range h.streams {
			old.latent, old.sigmas = streams[s].latent, slices.Concat(old.sigmas[:steps], streams[s].sigmas)
			streams[s] = old
		}
	}
	*h = History{name, o.FirstStep, streams}
	return steps
}

// stream is the sampler's state for one latent.
type stream struct {
	latent []float32
	sigmas []float64

	detour detour // of the current step
	last   leg    // that predict last took
	// lastX0 is the estimate that predict was last given, and olderX0 the one before, if the method needs them.
	lastX0, olderX0 []float32
	probe           probe
}

// probe is where a second-order sampler estimates x0 again within a step. With a weight of 0 it has no need to.
type probe struct {
	latent        []float32
	sigma, weight float64
}

// predict takes the Euler step, and any multistep term.
func (s *stream) predict(m *method, o *Options, step int, x0 []float32) {
	from, to := s.sigmas[step], s.sigmas[step+1]
	s.detour = detour{down: to}
	if m.renoise != nil && to > 0 {
		s.detour = m.renoise(from, to, m.eta, o.Flow)
	}
	this := leg{from, s.detour.down}
	if m.probe != nil {
		s.placeProbe(m, this, o.Flow, x0)
	}
	trust := func(earlierStep int) float64 {
		if earlierStep == 0 && o.FirstStep > 0 {
			return o.FirstStep
		}
		return 1
	}
	if m.corrects && step > 0 {
		newer, older := uniPCWeights(s.sigmas[:step+1], o.Flow)
		s.addChange(newer, x0, s.lastX0)
		if step > 1 {
			s.addChange(older*trust(step-2), s.lastX0, s.olderX0)
		}
	}
	fraction := (from - this.to) / from
	addDifference(s.latent, fraction, x0, s.latent)

	if m.extrapolate != nil && step > 0 && this.to > 0 {
		w := m.extrapolate(s.last, this, o.Flow) * trust(step-1)
		s.addChange(fraction*w, x0, s.lastX0)
	}
	if m.taylor != nil && step > 0 && this.to > 0 {
		newer, older := m.taylor(s.sigmas[:step+2], o.Flow)
		s.addChange(signal(this.to, o.Flow)*newer*trust(step-1), x0, s.lastX0)
		if step > 1 {
			s.addChange(signal(this.to, o.Flow)*older*trust(step-2), s.lastX0, s.olderX0)
		}
	}

	s.last = this
	if m.taylor != nil || m.corrects {
		s.lastX0, s.olderX0 = s.olderX0, s.lastX0
	}
	if m.extrapolate != nil || m.taylor != nil || m.probe != nil {
		s.lastX0 = append(s.lastX0[:0], x0...)
	}
}

// addChange leaves out a weight that is not finite: a sigma that repeats leaves nothing to extrapolate from.
func (s *stream) addChange(weight float64, newer, older []float32) {
	if !math.IsNaN(weight) && !math.IsInf(weight, 0) {
		addDifference(s.latent, weight, newer, older)
	}
}

// placeProbe takes an Euler step from the latent to the probe's sigma.
func (s *stream) placeProbe(m *method, this leg, flow bool, x0 []float32) {
	p := &s.probe
	p.sigma, p.weight = this.from, 0
	if this.to > 0 && this.to < this.from {
		p.sigma, p.weight = m.probe(this, flow)
	}
	p.latent = append(p.latent[:0], s.latent...)
	addDifference(p.latent, (this.from-p.sigma)/this.from, x0, s.latent)
}

// correct runs the model at the probes, if a stream needs that, and adds the second-order term.
func correct(streams []stream, step int, denoise Denoiser) error {
	if !slices.ContainsFunc(streams, func(s stream) bool { return s.probe.weight != 0 }) {
		return nil
	}
	var latents [][]float32
	var sigmas []float64
	for _, s := range streams {
		latents = append(latents, s.probe.latent)
		sigmas = append(sigmas, s.probe.sigma)
	}
	x0, err := denoise(step, latents, sigmas)
	if err != nil {
		return err
	}
	for i, s := range streams {
		addDifference(s.latent, s.probe.weight, x0[i], s.lastX0)
	}
	return nil
}

// unguideNoise swaps the noise that the Euler step has kept, (x - α·x0)/σ, for that of the unconditional estimate.
func (s *stream) unguideNoise(guided []float32, flow bool) {
	weight := float32(s.last.to / s.last.from * signal(s.last.from, flow))
	for i, v := range guided {
		s.latent[i] += weight * v
	}
}

func (s *stream) renoise(noise []float32) {
	keep, up := float32(s.detour.keep), float32(s.detour.up)
	for i, v := range noise {
		s.latent[i] = keep*s.latent[i] + up*v
	}
}

// addDifference adds scale·(a - b) to x.
func addDifference(x []float32, scale float64, a, b []float32) {
	factor := float32(scale)
	a, b = a[:len(x)], b[:len(x)] // which spares the loop its bounds checks
	for i := range x {
		x[i] += factor * (a[i] - b[i])
	}
}
