package denoise

import (
	"cmp"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/noise"
	"github.com/reel/reel/pipeline/internal/sampler"
)

// Item is one batch item on its way through a recipe's phases.
type Item struct {
	// Latents are the result of the last phase that ran, without any appended tokens. Before a Renoised phase of
	// another size the caller upscales the video's.
	Latents [][]float32
	// AudioLost is set if an estimate of the audio was not finite, and its latent is therefore worthless.
	AudioLost bool
	// Changed is set if Loop.OnStep has changed a latent.
	Changed bool

	seed                     int64
	samplerRNG               string
	startNoise, samplerNoise noise.Source
	offsetNoise              noise.Source // see Phase.SamplerSeedOffset
	states                   []*latentState
	history                  sampler.History // of the phases that continue each other
}

// NewItem takes the kinds of generator for the starting noise and for the noise that a sampler adds. If the second is
// "" or the same, one generator gives both.
func NewItem(seed int64, rng, samplerRNG string) (*Item, error) {
	source, err := noise.New(rng, seed)
	item := &Item{seed: seed, samplerRNG: cmp.Or(samplerRNG, rng), startNoise: source, samplerNoise: source}
	if err == nil && samplerRNG != "" && samplerRNG != rng {
		item.samplerNoise, err = noise.New(samplerRNG, seed)
	}
	return item, err
}

// Seed is the one that the item was made with.
func (item *Item) Seed() int64 { return item.seed }

// samplerNoiseOf gives the function that draws a stream's noise between the steps of a phase.
func (item *Item) samplerNoiseOf(phase *models.Phase) (draw func(stream int) []float32, err error) {
	if phase.SamplerSeedOffset == 0 {
		return func(s int) []float32 { return drawNoise(item.samplerNoise, phase, s) }, nil
	}
	if item.offsetNoise == nil {
		item.offsetNoise, err = noise.New(item.samplerRNG, item.seed+phase.SamplerSeedOffset)
	}
	return func(s int) []float32 { return item.offsetNoise.Normal(phase.Tokens(s) * phase.Streams[s].Channels) }, err
}

// latentState is a stream during a phase. The sampler steps a free latent and knows nothing of the conditioning. The
// model sees mask·free + (1-mask)·clean, which for Euler steps is the same as blending each estimate.
type latentState struct {
	free  []float32
	clean []float32 // the encoded conditions
	mask  []float32 // of each token; nil if all are free
	// noise, unless nil, is added to clean at each step's sigma, for a model that takes one sigma for all tokens.
	noise []float32
	flow  bool
}

func (s *latentState) addNoise(clean, noise float32, sigma float64) float32 {
	if s.flow {
		clean *= float32(1 - sigma)
	}
	return clean + float32(sigma)*noise
}

// blend mixes the conditioning into a latent that is at sigma.
func (s *latentState) blend(latent []float32, sigma float64) []float32 {
	if s.mask == nil {
		return latent
	}
	mixed := slices.Clone(latent)
	channels := len(latent) / len(s.mask)
	for token, fraction := range s.mask {
		if fraction == 1 {
			continue
		}
		for i := token * channels; i < (token+1)*channels; i++ {
			held := s.clean[i]
			if s.noise != nil {
				held = s.addNoise(held, s.noise[i], sigma)
			}
			mixed[i] = fraction*latent[i] + (1-fraction)*held
		}
	}
	return mixed
}

// start gives one of an item's streams its first latent.
func (l *Loop) start(item *Item, stream int, mask []float32) *latentState {
	phase := l.Phase
	tokens, channels := phase.Tokens(stream), phase.Streams[stream].Channels
	s := &latentState{free: make([]float32, tokens*channels), clean: make([]float32, tokens*channels), mask: mask, flow: l.Flow}
	if phase.Start == models.Renoised && phase.Masks != nil {
		copy(s.clean, item.Latents[stream])
	}
	for i, c := range phase.Conditions {
		if c.Stream != stream || c.Use == models.Attend {
			continue
		}
		copy(s.clean[c.FirstToken*channels:], l.Conditions[i])
		if c.Use == models.Init && phase.Size.Frames == 1 && !phase.InitIsMean {
			item.startNoise.Normal(len(s.clean)) // other programs sample an image VAE's distribution here, and a seed then gives their noise
		}
	}

	sigma := phase.Sigmas[stream][0]
	switch phase.Start {
	case models.Renoised:
		copy(s.free, item.Latents[stream])
	case models.FromInit:
		copy(s.free, s.clean)
	default:
		sigma = sampler.StartScale(l.Sampler, sigma, l.Flow)
	}
	var values []float32
	if l.StartNoise != nil {
		values = l.StartNoise[stream]
	} else {
		values = drawNoise(item.startNoise, phase, stream)
	}
	for i, v := range values {
		s.free[i] = s.addNoise(s.free[i], v, sigma)
	}
	if slices.ContainsFunc(phase.Conditions, func(c models.Condition) bool { return c.Masked && c.Stream == stream }) {
		item.startNoise.Normal(len(s.clean)) // likewise for the masked image
	}
	if phase.Inpaints && stream == models.VideoStream {
		s.noise = values
		if l.InpaintMask != nil {
			s.mask = l.InpaintMask
		}
	}
	return s
}

// drawNoise gives noise for a stream with its appended tokens, in the order of other programs.
func drawNoise(source noise.Source, phase *models.Phase, stream int) []float32 {
	s, tokens := phase.Streams[stream], phase.Tokens(stream)
	if phase.PackedNoise {
		return source.Normal(tokens * s.Channels)
	}
	shape, inverse := make([]int, len(s.Order)), make([]int, len(s.Order))
	for i, axis := range s.Order {
		shape[i] = s.Grid[axis]
		inverse[axis] = i
	}
	values, _ := Permute(source.Normal(s.Tokens*s.Channels), shape, inverse)
	if tokens > s.Tokens {
		values = append(values, source.Normal((tokens-s.Tokens)*s.Channels)...)
	}
	return values
}

// Permute makes axis order[i] of values on the host the new axis i.
func Permute(values []float32, shape, order []int) (permuted []float32, newShape []int) {
	newShape = make([]int, len(order))
	strides := make([]int, len(order))
	for i, axis := range order {
		newShape[i], strides[i] = shape[axis], 1
		for _, inner := range shape[axis+1:] {
			strides[i] *= inner
		}
	}
	permuted = make([]float32, 0, len(values))
	var visit func(axis, at int)
	visit = func(axis, at int) {
		for i := range newShape[axis] {
			if axis == len(newShape)-1 {
				permuted = append(permuted, values[at+i*strides[axis]])
			} else {
				visit(axis+1, at+i*strides[axis])
			}
		}
	}
	visit(0, 0)
	return permuted, newShape
}

// Noised gives a condition's latent at the condition's Sigma.
func (item *Item) Noised(latent []float32, c models.Condition) []float32 {
	if c.Sigma == 0 {
		return latent
	}
	noised, _ := Permute(item.startNoise.Normal(len(latent)), []int{len(latent) / c.Tokens, c.Tokens}, []int{1, 0})
	for i, clean := range latent {
		noised[i] = (1-c.Sigma)*clean + c.Sigma*noised[i]
	}
	return noised
}
