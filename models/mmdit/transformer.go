// Package mmdit is the diffusion transformer of FLUX and its relatives. Double-stream blocks have weights for the text
// and for the image, which attend together; single-stream blocks, if there are any, then run both as one sequence.
// Widths, depths and head counts come from the shapes of the weights, and the rest from a family's Config.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package mmdit

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const (
	normEps     = 1e-6
	frequencies = 128 // of the sinusoids of a timestep or a guidance scale
)

// Transformer is bound under the names in names.go.
type Transformer struct {
	ImageIn  linear       `weight:"img_in"`
	TextNorm *ggml.Tensor `weight:"txt_norm.weight,optional"`
	TextIn   linear       `weight:"txt_in"`

	TimeIn     embedder  `weight:"time_in"`
	GuidanceIn *embedder `weight:"guidance_in"`
	PooledIn   *embedder `weight:"vector_in"`
	// Shared is nil if each block has its own modulation.
	Shared *struct {
		Image  linear `weight:"img"`
		Text   linear `weight:"txt"`
		Single linear `weight:"single"`
	} `weight:"modulation"`

	DoubleBlocks []doubleBlock `weight:"double_blocks"`
	SingleBlocks []stream      `weight:"single_blocks,optional"`

	OutShift linear `weight:"final_layer.shift"`
	OutScale linear `weight:"final_layer.scale"`
	Out      linear `weight:"final_layer.linear"`

	config Config
}

// embedder maps sinusoids or a pooled embedding to the model's width.
type embedder struct {
	In  linear `weight:"in"`
	Out linear `weight:"out"`
}

func (e *embedder) forward(x *ggml.Tensor) *ggml.Tensor { return e.Out.forward(e.In.forward(x).SiLU()) }

// Channels is the number of values in an image token.
func (t *Transformer) Channels() int { return t.ImageIn.Weight.Dim(1) }

// TextWidth is that of the text encoder's hidden states.
func (t *Transformer) TextWidth() int { return t.TextIn.Weight.Dim(1) }

func (t *Transformer) width() int { return t.ImageIn.Weight.Dim(0) }

// EmbedText maps the text encoder's hidden states to Pass.Text. It does not depend on the timestep.
func (t *Transformer) EmbedText(states *ggml.Tensor) *ggml.Tensor {
	if t.TextNorm != nil {
		states = rmsNorm(states, t.TextNorm)
	}
	return t.TextIn.forward(states).RequireShape(states.Dim(0), t.width())
}

// Timestep returns a models.Phase's function of that name. Only a model with a GuidanceIn reads the guidance scale.
func Timestep(guidance float64) func(sigmas []float64) []float32 {
	return func(sigmas []float64) []float32 {
		values := append(sinusoids(sigmas[0]), sinusoids(guidance)...)
		return append(values, float32(sigmas[0]))
	}
}

func sinusoids(value float64) []float32 { return nn.Sinusoids(1000*value, frequencies) }

// Step is the inputs of one step.
type Step struct {
	Image      *ggml.Tensor   // the noisy tokens, [tokens, channels]
	References []*ggml.Tensor // clean tokens of as many channels, which follow the image's
	Timestep   *ggml.Tensor   // the values of Timestep
	Passes     []Pass
	// CleanReferences modulates the references with the timestep 0, and not with the image's.
	CleanReferences bool
}

// Pass is the inputs of one guidance pass.
type Pass struct {
	Text   *ggml.Tensor // from EmbedText
	Pooled *ggml.Tensor // [1, any], for a model with a PooledIn
	// Positions has those of the text's tokens, then the image's, and then the references'.
	Positions []Position
}

// Denoise returns each pass's estimate of the clean image, x0, in the shape of Step.Image.
func (t *Transformer) Denoise(step Step) (estimates []*ggml.Tensor) {
	tokens := step.Image.Dim(0)
	c := t.condition(step)
	image := t.ImageIn.forward(ggml.Concat(0, append([]*ggml.Tensor{step.Image}, step.References...)...)).Autocast()
	texts, images := make([]sequence, len(step.Passes)), make([]sequence, len(step.Passes))
	joint := make([]sequence, len(step.Passes))
	for i, pass := range step.Passes {
		n, all := pass.Text.Dim(0), pass.Text.Dim(0)+image.Dim(0)
		rope := t.rope(pass.Positions).require(all)
		texts[i] = sequence{x: pass.Text.Autocast(), rope: rope.slice(0, n)}
		images[i] = sequence{x: image, rope: rope.slice(n, all), timestepIndex: c.timestepIndex(tokens, image.Dim(0))}
		joint[i] = sequence{rope: rope, timestepIndex: c.timestepIndex(n+tokens, all)}
	}

	var textModulation, imageModulation, singleModulation []nn.Modulation
	if t.Shared != nil {
		textModulation = c.modulations(&t.Shared.Text, 6, texts)
		imageModulation = c.modulations(&t.Shared.Image, 6, images)
		singleModulation = c.modulations(&t.Shared.Single, 3, joint)
	}
	for _, b := range t.DoubleBlocks {
		if t.Shared == nil {
			textModulation = c.modulations(b.Text.Modulation, 6, texts)
			imageModulation = c.modulations(b.Image.Modulation, 6, images)
		}
		b.forward(texts, images, textModulation, imageModulation)
	}
	if len(t.SingleBlocks) > 0 {
		for i := range joint {
			joint[i].x = ggml.Concat(0, texts[i].x, images[i].x)
		}
		for _, b := range t.SingleBlocks {
			if t.Shared == nil {
				singleModulation = c.modulations(b.Modulation, 3, joint)
			}
			b.forwardSingle(joint, singleModulation)
		}
		for i := range joint {
			images[i].x = joint[i].x.Slice(0, texts[i].x.Dim(0), joint[i].x.Dim(0))
		}
	}

	shift, scale := t.OutShift.forward(c.vectors), t.OutScale.forward(c.vectors).Shift(1)
	minusSigma := step.Timestep.Slice(0, 4*frequencies, 4*frequencies+1).Scale(-1)
	for i := range images {
		x := images[i].x.Slice(0, 0, tokens).LayerNorm(normEps)
		x = x.Mul(c.rowsOf(scale, i, 1).RequireShape(1, t.width())).Add(c.rowsOf(shift, i, 1).RequireShape(1, t.width()))
		velocity := t.Out.forward(x).RequireShape(step.Image.Shape...)
		estimates = append(estimates, velocity.Mul(minusSigma).Add(step.Image))
	}
	return estimates
}

// conditioning is what all modulation layers take. Each multiplies all rows at once, and so reads its weight once.
type conditioning struct {
	vectors   *ggml.Tensor // [timesteps, width] after SiLU; those rows for each pass, if the passes have pooled embeddings
	timesteps int          // 2 with Step.CleanReferences
}

func (t *Transformer) condition(step Step) conditioning {
	time := step.Timestep.Slice(0, 0, 2*frequencies).Reshape(1, -1)
	if step.CleanReferences && len(step.References) > 0 {
		time = ggml.Concat(0, time, ggml.Const(sinusoids(0), 1, 2*frequencies))
	}
	timesteps := time.Dim(0)
	vectors := t.TimeIn.forward(time).RequireShape(timesteps, t.width())
	if t.GuidanceIn != nil {
		guidance := step.Timestep.Slice(0, 2*frequencies, 4*frequencies).Reshape(1, -1)
		vectors = vectors.Add(t.GuidanceIn.forward(guidance).RequireShape(1, t.width()))
	}
	if t.PooledIn != nil {
		var each []*ggml.Tensor
		for _, pass := range step.Passes {
			each = append(each, vectors.Add(t.PooledIn.forward(pass.Pooled).RequireShape(1, t.width())))
		}
		vectors = ggml.Concat(0, each...)
	}
	return conditioning{vectors.SiLU(), timesteps}
}

// rowsOf picks a pass's first rows from what a layer has made of the vectors.
func (c conditioning) rowsOf(all *ggml.Tensor, pass, rows int) *ggml.Tensor {
	first := pass * c.timesteps % all.Dim(0)
	return all.Slice(0, first, first+rows)
}

// timestepIndex is 1 for the tokens from firstClean on, and 0 for the others. It is nil if there is one timestep.
func (c conditioning) timestepIndex(firstClean, tokens int) *ggml.Tensor {
	if c.timesteps == 1 {
		return nil
	}
	index := make([]int32, tokens)
	for i := firstClean; i < tokens; i++ {
		index[i] = 1
	}
	return ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), tokens)
}

// modulations returns that many vectors for each pass: a shift, a scale and a gate, once or twice.
func (c conditioning) modulations(layer *linear, count int, passes []sequence) (each []nn.Modulation) {
	rows, width := c.vectors.Dim(0), c.vectors.Dim(1)
	all := layer.forward(c.vectors).RequireShape(rows, count*width).Reshape(rows, count, width)
	for i, s := range passes {
		timesteps := 1
		if s.timestepIndex != nil {
			timesteps = c.timesteps
		}
		each = append(each, nn.NewModulation(c.rowsOf(all, i, timesteps), s.timestepIndex))
	}
	return each
}
