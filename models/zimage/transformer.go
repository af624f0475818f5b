package zimage

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const (
	patch       = 2   // latent pixels along each side of a token
	padMultiple = 32  // the text and the image are each padded to a multiple of this, with a learned token
	frequencies = 128 // of the timestep's sinusoids
)

// transformer is a single-stream DiT. It refines the text and the image tokens separately, and then runs both as one
// sequence. It is bound under the original tensor names.
type transformer struct {
	TextNorm   *ggml.Tensor `weight:"cap_embedder.0.weight"`
	TextIn     nn.Linear    `weight:"cap_embedder.1"`
	TextPad    *ggml.Tensor `weight:"cap_pad_token"`
	TextBlocks []block      `weight:"context_refiner"`

	ImageIn     nn.Linear        `weight:"x_embedder"`
	ImagePad    *ggml.Tensor     `weight:"x_pad_token"`
	ImageBlocks []modulatedBlock `weight:"noise_refiner"`

	TimeIn   nn.Linear        `weight:"t_embedder.mlp.0"`
	TimeOut  nn.Linear        `weight:"t_embedder.mlp.2"`
	Blocks   []modulatedBlock `weight:"layers"`
	OutScale nn.Linear        `weight:"final_layer.adaLN_modulation.1"`
	Out      nn.Linear        `weight:"final_layer.linear"`

	settings settings
}

type settings struct {
	Layers    int     `json:"n_layers"`
	Axes      [3]int  `json:"axes_dims"` // a head's RoPE channels for the text position, the row and the column
	Theta     float64 `json:"rope_theta"`
	TimeScale float32 `json:"t_scale"`
}

// padSequence appends copies of a pad token to x [tokens, width], up to a multiple of padMultiple.
func padSequence(x, token *ggml.Tensor) *ggml.Tensor {
	token = token.Cast(ggml.F32).Reshape(-1).RequireShape(x.Dim(1)) // GGUFs drop its outer axis of 1
	if missing := -x.Dim(0) & (padMultiple - 1); missing > 0 {
		x = ggml.Concat(0, x, token.Broadcast(missing, x.Dim(1)))
	}
	return x.Autocast()
}

// withRoPE pairs x with the RoPE tables for its tokens' positions on the three axes.
func (t *transformer) withRoPE(x *ggml.Tensor, position func(token int) [3]int) sequence {
	var axisOf []int
	var ropeFrequencies []float64
	for axis, size := range t.settings.Axes {
		for i := 0; i < size; i += 2 {
			axisOf = append(axisOf, axis)
			ropeFrequencies = append(ropeFrequencies, math.Pow(t.settings.Theta, -float64(i)/float64(size)))
		}
	}
	angles := make([]float32, 0, x.Dim(0)*len(ropeFrequencies))
	for token := range x.Dim(0) {
		at := position(token)
		for i, frequency := range ropeFrequencies {
			angles = append(angles, float32(float64(at[axisOf[i]])*frequency))
		}
	}
	table := ggml.Const(angles, x.Dim(0), 1, len(ropeFrequencies))
	return sequence{x, table.Cos().Autocast(), table.Sin().Autocast()}
}

// refineText maps the text encoder's hidden state to the prompt embeddings, [padded tokens, width]. It does not depend
// on the timestep.
func (t *transformer) refineText(state *ggml.Tensor) *ggml.Tensor {
	x := padSequence(t.TextIn.Forward(rmsNorm(state, t.TextNorm)), t.TextPad)
	text := []sequence{t.withRoPE(x, func(token int) [3]int { return [3]int{1 + token} })}
	for i := range t.TextBlocks {
		t.TextBlocks[i].forward(text)
	}
	return text[0].x
}

// sinusoids returns the sinusoidal timestep embedding for a sigma. The model's time runs from 0 at pure noise.
func (t *transformer) sinusoids(sigma float64) []float32 {
	time := float32(1-sigma) * t.settings.TimeScale
	return nn.Sinusoids(float64(time), frequencies)
}

// velocities returns the predicted velocity, x0 minus the noise, for the prompt embeddings of each guidance pass. Each
// has the latent's shape, [rows, columns, channels].
func (t *transformer) velocities(latent, sinusoids *ggml.Tensor, promptEmbeds []*ggml.Tensor) (results []*ggml.Tensor) {
	rows, columns, channels := latent.Dim(0)/patch, latent.Dim(1)/patch, latent.Dim(2)
	time := t.TimeOut.Forward(t.TimeIn.Forward(sinusoids.Reshape(1, -1)).SiLU())
	patches := latent.Reshape(rows, patch, columns, patch*channels).Permute(0, 2, 1, 3).Reshape(rows*columns, -1)
	image := padSequence(t.ImageIn.Forward(patches), t.ImagePad)

	// The image tokens come first in the sequence, but their position is one past the text's. Their padding is at the
	// origin.
	place := func(x, text *ggml.Tensor) sequence {
		return t.withRoPE(x, func(token int) [3]int {
			switch {
			case token < rows*columns:
				return [3]int{1 + text.Dim(0), token / columns, token % columns}
			case token < image.Dim(0):
				return [3]int{}
			}
			return [3]int{1 + token - image.Dim(0)}
		})
	}
	passes := make([]sequence, len(promptEmbeds))
	for i, text := range promptEmbeds {
		passes[i] = place(image, text)
	}
	for i := range t.ImageBlocks {
		t.ImageBlocks[i].modulate(time).forward(passes)
	}
	for i, text := range promptEmbeds {
		passes[i] = place(ggml.Concat(0, passes[i].x, text.Autocast()), text)
	}
	for i := range t.Blocks {
		t.Blocks[i].modulate(time).forward(passes)
	}

	scale := t.OutScale.Forward(time.SiLU()).Shift(1).RequireShape(1, image.Dim(1))
	for _, pass := range passes {
		y := pass.x.Slice(0, 0, rows*columns).LayerNorm(1e-6).Mul(scale)
		y = t.Out.Forward(y).Reshape(rows, columns, patch, patch*channels)
		results = append(results, y.Permute(0, 2, 1, 3).Reshape(latent.Shape...))
	}
	return results
}
