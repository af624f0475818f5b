package pipeline

import (
	"errors"
	"slices"
	"strconv"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/noise"
	"github.com/reel/reel/pipeline/internal/sampler"
	"github.com/reel/reel/weights"
)

// take is one result of a job on its way.
type take struct {
	source        noise.Source // of the starting noise
	samplerSource noise.Source // of the noise that a sampler adds; usually the same generator
	latents       [][]float32  // of the last round that ran, without the keyframes' tokens
	audioLost     bool         // an estimate of the audio was not finite
}

func (j *job) newTake(number int) *take {
	source, _ := noise.New(j.RNG, j.Seed+int64(number)) // whose kind has been checked
	t := &take{source: source, samplerSource: source}
	if j.SamplerRNG != "" && j.SamplerRNG != j.RNG {
		t.samplerSource, _ = noise.New(j.SamplerRNG, j.Seed+int64(number))
	}
	return t
}

// draw gives starting noise.
func (t *take) draw(s models.Stream, tokens int) []float32 { return drawNoise(t.source, s, tokens) }

// drawNoise gives noise for that many tokens of a stream. The stream's own are drawn in the order of other programs.
func drawNoise(source noise.Source, s models.Stream, tokens int) []float32 {
	shape, back := make([]int, len(s.Order)), make([]int, len(s.Order))
	for i, axis := range s.Order {
		shape[i], back[axis] = s.Grid[axis], i
	}
	values, _ := permuted(source.Normal(s.Tokens*s.Channels), shape, back)
	if tokens > s.Tokens {
		values = append(values, source.Normal((tokens-s.Tokens)*s.Channels)...)
	}
	return values
}

// fileNoise reads a round's starting noise, or gives nil if the request names no file.
func (j *job) fileNoise(r *round) (streams [][]float32, err error) {
	if j.NoiseFile == "" {
		return nil, nil
	}
	file, err := weights.Open(j.NoiseFile)
	if err != nil {
		return nil, fault.Errorf(ErrRequest, "%w", err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for s, stream := range r.streams {
		name, shape := stream.Name, []int{r.tokens[s], stream.Channels}
		if number := slices.Index(j.rounds, r); number > 0 {
			name += "." + strconv.Itoa(number+1)
		}
		t := file.Tensors[name]
		if t == nil || t.Type != ggml.F32 || t.Data == nil || !slices.Equal(t.Shape, shape) {
			return nil, fault.Errorf(ErrRequest, "%s is not noise for this size: it needs an F32 tensor %q of %v", j.NoiseFile, name, shape)
		}
		streams = append(streams, slices.Clone(ggml.Reinterpret[float32](t.Data)))
	}
	return streams, nil
}

// canvas is a stream during a round. The sampler walks a free latent and knows nothing of what is given; the model
// sees mask·free + (1-mask)·given, which for Euler steps is the same as blending each estimate.
type canvas struct {
	free, given []float32
	mask        []float32 // of each token; nil if all are free
	// noise, unless nil, is added to what is given as it is to the rest, for a model that takes one level for all.
	noise []float32
	flow  bool
}

// noised is a clean value at a noise level.
func (c *canvas) noised(clean, noise float32, sigma float64) float32 {
	if c.flow {
		clean *= float32(1 - sigma)
	}
	return clean + float32(sigma)*noise
}

// blend mixes what is given into a latent at a noise level.
func (c *canvas) blend(latent []float32, sigma float64) []float32 {
	if c.mask == nil {
		return latent
	}
	mixed, channels := slices.Clone(latent), len(latent)/len(c.mask)
	for token, share := range c.mask {
		for i := token * channels; i < (token+1)*channels && share < 1; i++ {
			given := c.given[i]
			if c.noise != nil {
				given = c.noised(given, c.noise[i], sigma)
			}
			mixed[i] = share*latent[i] + (1-share)*given
		}
	}
	return mixed
}

// start sets up a round's streams. starting is their noise, or nil to draw it.
func (p *Pipeline) start(j *job, r *round, t *take, starting [][]float32) (canvases []*canvas) {
	for s, mask := range r.masks() {
		stream := r.streams[s]
		n := r.tokens[s] * stream.Channels
		c := &canvas{free: make([]float32, n), given: make([]float32, n), mask: mask, flow: j.flows()}
		for _, g := range r.given {
			if g.stream == s {
				copy(c.given[g.first*stream.Channels:], g.clean)
			}
		}
		sigma, repaints := r.sigmas[0], p.animator == nil && r.given != nil
		if repaints {
			t.source.Normal(n) // other programs sample the VAE's distribution here, and a seed then gives their noise
		}
		switch {
		case t.latents != nil:
			copy(c.free, t.latents[s])
		case repaints && (j.Mask == nil || *j.Strength < 1):
			copy(c.free, c.given)
		default:
			sigma = sampler.StartScale(j.Sampler, sigma, c.flow)
		}
		var values []float32
		if starting != nil {
			values = starting[s]
		} else {
			values = t.draw(stream, r.tokens[s])
		}
		for i, v := range values {
			c.free[i] = c.noised(c.free[i], v, sigma)
		}
		if j.Mask != nil {
			c.mask, c.noise = j.inpainting.cells, values
		}
		canvases = append(canvases, c)
	}
	return canvases
}
