package zimage

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const (
	patch       = 2   // latent cells along each side of a token
	padMultiple = 32  // the text and the picture are each filled up to a multiple of this, with a learnt token
	frequencies = 128 // of the timestep's sinusoids
)

// transformer refines the text and the picture apart, and then takes both as one sequence. It has the original names.
type transformer struct {
	TextGain   *ggml.Tensor `weight:"cap_embedder.0.weight"`
	TextIn     nn.Linear    `weight:"cap_embedder.1"`
	TextPad    *ggml.Tensor `weight:"cap_pad_token"`
	TextBlocks []block      `weight:"context_refiner"`

	PictureIn     nn.Linear        `weight:"x_embedder"`
	PicturePad    *ggml.Tensor     `weight:"x_pad_token"`
	PictureBlocks []modulatedBlock `weight:"noise_refiner"`

	TimeIn   nn.Linear        `weight:"t_embedder.mlp.0"`
	TimeOut  nn.Linear        `weight:"t_embedder.mlp.2"`
	Blocks   []modulatedBlock `weight:"layers"`
	OutScale nn.Linear        `weight:"final_layer.adaLN_modulation.1"`
	Out      nn.Linear        `weight:"final_layer.linear"`

	settings settings
}

type settings struct {
	Layers    int     `json:"n_layers"`
	Axes      [3]int  `json:"axes_dims"` // the channels of a head that turn with the place in the text, the row and the column
	Theta     float64 `json:"rope_theta"`
	TimeScale float32 `json:"t_scale"`
}

func padded(x, token *ggml.Tensor) *ggml.Tensor {
	token = token.Cast(ggml.F32).Reshape(-1).RequireShape(x.Dim(1)) // GGUFs drop its outer axis of 1
	if missing := -x.Dim(0) & (padMultiple - 1); missing > 0 {
		x = ggml.Concat(0, x, token.Broadcast(missing, x.Dim(1)))
	}
	return x.Autocast()
}

// placed gives each token of x its rotation.
func (t *transformer) placed(x *ggml.Tensor, position func(token int) [3]int) sequence {
	var axisOf []int
	var speeds []float64
	for axis, size := range t.settings.Axes {
		for i := 0; i < size; i += 2 {
			axisOf, speeds = append(axisOf, axis), append(speeds, math.Pow(t.settings.Theta, -float64(i)/float64(size)))
		}
	}
	angles := make([]float32, 0, x.Dim(0)*len(speeds))
	for token := range x.Dim(0) {
		at := position(token)
		for i, speed := range speeds {
			angles = append(angles, float32(float64(at[axisOf[i]])*speed))
		}
	}
	table := ggml.Const(angles, x.Dim(0), 1, len(speeds))
	return sequence{x, table.Cos().Autocast(), table.Sin().Autocast()}
}

// refineText maps the text encoder's state to the context, [padded tokens, width]. No timestep enters here.
func (t *transformer) refineText(state *ggml.Tensor) *ggml.Tensor {
	x := padded(t.TextIn.Forward(norm(state, t.TextGain)), t.TextPad)
	text := []sequence{t.placed(x, func(token int) [3]int { return [3]int{1 + token} })}
	for i := range t.TextBlocks {
		t.TextBlocks[i].forward(text)
	}
	return text[0].x
}

// sinusoids describes a noise level. The model counts time from 0 at pure noise.
func (t *transformer) sinusoids(sigma float64) []float32 {
	values, time := make([]float32, 2*frequencies), float32(1-sigma)*t.settings.TimeScale
	for i := range frequencies {
		sin, cos := math.Sincos(float64(time) * math.Pow(10000, -float64(i)/frequencies))
		values[i], values[frequencies+i] = float32(cos), float32(sin)
	}
	return values
}

// velocities gives, for each context, the clean latent less the noise. It has the latent's shape, [rows, columns, channels].
func (t *transformer) velocities(latent, sinusoids *ggml.Tensor, contexts []*ggml.Tensor) (results []*ggml.Tensor) {
	rows, columns, channels := latent.Dim(0)/patch, latent.Dim(1)/patch, latent.Dim(2)
	time := t.TimeOut.Forward(t.TimeIn.Forward(sinusoids.Reshape(1, -1)).SiLU())
	patches := latent.Reshape(rows, patch, columns, patch*channels).Permute(0, 2, 1, 3).Reshape(rows*columns, -1)
	picture := padded(t.PictureIn.Forward(patches), t.PicturePad)

	// The picture's padding is at the origin, and the picture itself one place after the text, which comes last here.
	place := func(x, context *ggml.Tensor) sequence {
		return t.placed(x, func(token int) [3]int {
			switch {
			case token < rows*columns:
				return [3]int{1 + context.Dim(0), token / columns, token % columns}
			case token < picture.Dim(0):
				return [3]int{}
			}
			return [3]int{1 + token - picture.Dim(0)}
		})
	}
	passes := make([]sequence, len(contexts))
	for i, context := range contexts {
		passes[i] = place(picture, context)
	}
	for i := range t.PictureBlocks {
		t.PictureBlocks[i].at(time).forward(passes)
	}
	for i, context := range contexts {
		passes[i] = place(ggml.Concat(0, passes[i].x, context.Autocast()), context)
	}
	for i := range t.Blocks {
		t.Blocks[i].at(time).forward(passes)
	}

	scale := t.OutScale.Forward(time.SiLU()).Shift(1).RequireShape(1, picture.Dim(1))
	for _, pass := range passes {
		y := t.Out.Forward(pass.x.Slice(0, 0, rows*columns).LayerNorm(1e-6).Mul(scale))
		results = append(results, y.Reshape(rows, columns, patch, patch*channels).Permute(0, 2, 1, 3).Reshape(latent.Shape...))
	}
	return results
}
