package models

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// Recipe is what to run for one request.
type Recipe struct {
	// Phases run in order: one for most jobs, one for each expert, and one more for hires.
	Phases []Phase
	// PromptImages are the inputs that the text encoder sees, in both prompts.
	PromptImages []Excerpt
	// EncodePrompt, unless nil, replaces the Model's, for prompts that must know more of the inputs than their pixels.
	EncodePrompt func(Prompt) []*ggml.Tensor
	// PromptForm tells apart the recipes of one model whose EncodePrompt differs for like inputs.
	PromptForm string
	// Notices tell the user what the family has decided on their behalf.
	Notices []string
}

// PromptEncoder is the recipe's own EncodePrompt, or else the model's.
func (r *Recipe) PromptEncoder(m Model) func(Prompt) []*ggml.Tensor {
	if r.EncodePrompt != nil {
		return r.EncodePrompt
	}
	return m.EncodePrompt
}

// Phase is one run of the sampler with one network.
type Phase struct {
	Part    Part // whose weights it runs
	Hires   bool // it belongs to the hires stage, and so gets that stage's LoRAs too
	Size    Size
	Streams []Stream

	// Sigmas has a falling schedule for each stream, all of one length. They end at 0, unless the next phase is Continued.
	// A phase that starts FromInit may have the 0 alone, and then hands that latent on as it is.
	Sigmas [][]float64
	// FirstStep, unless 0, is the fraction of a whole step that the first one covers.
	FirstStep float64
	Guidance  []Guidance // of each stream

	// Sampler, unless "", replaces the request's. Eta, unless nil, is for a request that sets none.
	Sampler string
	Eta     *float64
	// SamplerSeedOffset, unless 0, gives the sampler a generator of its own, whose seed is that much above the request's.
	// Its noise is drawn in the order of the tokens.
	SamplerSeedOffset int64

	Start Start
	// Upscale, which a Renoised phase of another size needs, resizes the last phase's video latent, shaped as its Grid.
	Upscale func(latent *ggml.Tensor) *ggml.Tensor
	// KeepsAudio is set where the last phase's audio is better than this one's, which then only steers the video.
	KeepsAudio bool

	Conditions []Condition
	// Inpaints says that only the cells under the request's mask are denoised. The others follow the Init condition,
	// noised to each step's sigma. In a video those are the tokens that Masks and Hold conditions would keep clean.
	Inpaints bool
	// Masks, unless nil, has for each stream nil or a value for each of its own tokens: 1 if it is denoised, and 0 if the
	// Init condition, or the result that is Renoised, holds it, clean.
	Masks [][]float32
	// InitIsMean says that other programs take the mean of an Init image's latent, and so draw no noise to sample it.
	InitIsMean bool
	// PackedNoise draws each stream's noise as [tokens, channels], the appended tokens included, and not in its Order.
	PackedNoise bool

	// Timestep is what the network needs to know of each stream's sigma, as a fixed number of values.
	Timestep func(sigmas []float64) []float32
	// Prefill, unless nil, computes what every step and pass needs of Step.Conditions and of the prompt's embeddings, such
	// as a prefix's keys and values. It runs once for a batch, and its results may be rounded as by Autocast.
	Prefill func(conditions, embeddings []*ggml.Tensor) []*ggml.Tensor
	// Denoise gives, for each pass and stream, the estimate of the clean latent, x0.
	Denoise func(Step) [][]*ggml.Tensor
	// LatentFactor is the a of x0 = a·latent + b·prediction, where the reference implementation rescales guidance on the
	// network's prediction. If it is nil, guidance is rescaled on x0.
	LatentFactor func(sigma float64) float32
	// NormPatch, unless 0, gives the guided prediction the plain one's norm, in each square of cells with that side.
	NormPatch int
}

// Start is where a phase's latents come from.
type Start int

// The starts.
const (
	FromNoise Start = iota
	FromInit        // the Init condition, noised to the first sigma
	Renoised        // the last phase's result, noised to the first sigma
	Continued       // the last phase's latents as they are, which needs the same size and held tokens
)

// Excerpt is the part of an Input that a network is to see.
type Excerpt struct {
	Input int // its index
	// Size.Frames frames, from FirstFrame on, are scaled to cover Size.Width x Size.Height. Of audio it is the time
	// that those frames take at Size.FPS.
	Size       Size
	FirstFrame int
	// FrameStep, above 1, takes the first two frames and then only one in so many.
	FrameStep int
	// Antialias scales with a Lanczos filter, as Pillow does, and not bilinearly, as PyTorch does.
	Antialias bool
	// Masked makes the cells that the request's mask paints mid-gray. An excerpt of that mask itself has one pixel for
	// each cell, which is white if it is painted.
	Masked bool
	// Stretch scales an image to the size, with that filter and whatever its proportions, and crops nothing.
	Stretch bool
	// Alpha gives an image's pixels a fourth channel, for a Codec with Alpha, in place of laying them over white.
	Alpha bool
	CRF   int // unless 0, the frames first go through H.264 at this quality
}

// Colors is the number of channels of the excerpt's pixels.
func (e Excerpt) Colors() int {
	if e.Alpha {
		return 4
	}
	return 3
}

// Condition is an excerpt for a stream's encoder, and what becomes of its latent.
type Condition struct {
	Excerpt
	Stream int
	Use    Use
	// The latent has Tokens tokens. Those of Hold replace the stream's from FirstToken on, and any past the stream's
	// own end are appended to it while the phase runs.
	FirstToken, Tokens int
	// NoiseFraction, for Hold, is the fraction of the stream's sigma that the tokens have. 0 holds them as they are.
	NoiseFraction float32
	// Sigma, for Attend in a flow model, noises the latent that far. The noise is drawn as [channels, tokens], before
	// that of the streams.
	Sigma float32
	// Gap lengthens an excerpt of images before it is encoded.
	Gap Gap
	// Encoder, unless nil, takes the place of the stream's, for a condition to Attend.
	Encoder *Encoder
}

// Encoder maps an excerpt's pixels to [tokens, Channels].
type Encoder struct {
	Channels int
	Encode   func(pixels *ggml.Tensor) *ggml.Tensor
}

// Channels is the width of a condition's latent.
func (p *Phase) Channels(c Condition) int {
	if c.Encoder != nil {
		return c.Encoder.Channels
	}
	return p.Streams[c.Stream].Channels
}

// Gap is mid-gray frames, for a model that gets its input frames as a whole video. The zero value adds none.
type Gap struct {
	Frames int
	// Before puts them before the excerpt, and not after it.
	Before bool
	// Closed has the image of the input Last follow them.
	Closed bool
	Last   int
}

// Fill adds the gap to pixels [frames, height, width, 3], which end with the image of Last if the gap is Closed.
func (g Gap) Fill(pixels *ggml.Tensor) *ggml.Tensor {
	if g.Frames == 0 {
		return pixels
	}
	n, gray := pixels.Dim(0), ggml.Const([]float32{0.5}, 1).Broadcast(g.Frames, pixels.Dim(1), pixels.Dim(2), 3)
	switch {
	case g.Before:
		return ggml.Concat(0, gray, pixels)
	case g.Closed:
		return ggml.Concat(0, pixels.Slice(0, 0, n-1), gray, pixels.Slice(0, n-1, n))
	}
	return ggml.Concat(0, pixels, gray)
}

// Given counts the frames that Fill takes with an excerpt.
func (g Gap) Given(e Excerpt) int {
	if g.Closed {
		return e.Size.Frames + 1
	}
	return e.Size.Frames
}

// Use is what a Condition does.
type Use int

// The uses.
const (
	Hold   Use = iota // its tokens are part of the stream
	Init              // it is the whole stream's x0, for img2img and inpainting; it comes before any to Hold
	Attend            // the network gets it beside the stream, in Step.Conditions
)

// Step is the inputs of one step of the diffusion model.
type Step struct {
	Size       Size
	Latents    []*ggml.Tensor // of each stream, with any appended tokens
	Timestep   *ggml.Tensor   // the values of Phase.Timestep
	Conditions []*ggml.Tensor // the latents of the conditions to Attend, in order
	Prefilled  []*ggml.Tensor // the results of Phase.Prefill
	// NoiseFractions has, for each stream, each token's fraction of the sigma, or nil if all have the whole.
	NoiseFractions [][]float32
	Passes         []Pass
}

// Pass is one evaluation of the diffusion model. The passes of a step are built together, block by block.
type Pass struct {
	Embeddings []*ggml.Tensor // from EncodePrompt
	STGBlocks  [][]int        // for each stream, the blocks whose self-attention passes its values straight on
	Isolated   bool           // the streams do not see each other
}

// Steps is the number of the phase's steps.
func (p *Phase) Steps() int { return len(p.Sigmas[VideoStream]) - 1 }

// SigmasAt has each stream's sigma at the start of a step.
func (p *Phase) SigmasAt(step int) []float64 {
	sigmas := make([]float64, len(p.Sigmas))
	for s := range sigmas {
		sigmas[s] = p.Sigmas[s][step]
	}
	return sigmas
}

// Tokens counts a stream's tokens with the appended ones.
func (p *Phase) Tokens(stream int) int {
	tokens := p.Streams[stream].Tokens
	for _, c := range p.Conditions {
		if c.Stream == stream && c.Use == Hold {
			tokens = max(tokens, c.FirstToken+c.Tokens)
		}
	}
	return tokens
}

// NoiseFractions is that of the phase's Step.
func (p *Phase) NoiseFractions() [][]float32 {
	fractions := make([][]float32, len(p.Streams))
	for s, mask := range p.Masks {
		if slices.Contains(mask, 0) {
			fractions[s] = slices.Concat(mask, slices.Repeat([]float32{1}, p.Tokens(s)-len(mask)))
		}
	}
	for _, c := range p.Conditions {
		if c.Use != Hold || c.NoiseFraction == 1 {
			continue
		}
		if fractions[c.Stream] == nil {
			fractions[c.Stream] = slices.Repeat([]float32{1}, p.Tokens(c.Stream))
		}
		copy(fractions[c.Stream][c.FirstToken:], slices.Repeat([]float32{c.NoiseFraction}, c.Tokens))
	}
	return fractions
}

// NewStep declares the graph's inputs for a step of the phase. Its Prefilled are computed from those, in the same graph.
func (p *Phase) NewStep(passes ...Pass) Step {
	step := Step{Size: p.Size, NoiseFractions: p.NoiseFractions(), Passes: passes}
	step.Timestep = ggml.Input("", ggml.F32, len(p.Timestep(p.SigmasAt(0))))
	for s, stream := range p.Streams {
		step.Latents = append(step.Latents, ggml.Input("", ggml.F32, p.Tokens(s), stream.Channels))
	}
	for _, c := range p.Conditions {
		if c.Use == Attend {
			step.Conditions = append(step.Conditions, ggml.Input("", ggml.F32, c.Tokens, p.Channels(c)))
		}
	}
	if p.Prefill != nil {
		step.Prefilled = p.Prefill(step.Conditions, passes[0].Embeddings)
	}
	return step
}
