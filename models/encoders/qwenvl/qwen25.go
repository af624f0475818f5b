package qwenvl

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/nn"
)

// Model25 is Qwen2.5-VL's language model, under the names that a GGUF gives it, and its vision tower if that was loaded.
type Model25 struct {
	Embedding llm.Embedding `weight:"token_embd"`
	Layers    []layer25     `weight:"blk"`
	FinalNorm llm.RMSNorm   `weight:"output_norm"`

	tower      *tower25
	normConfig llm.NormConfig
	ropeTheta  float64
	sections   [3]int // of M-RoPE: a head's first frequencies follow the time, the next the row, and the last the column
}

// layer25 has biases where Qwen3's has a QKNorm.
type layer25 struct {
	Norm        llm.RMSNorm     `weight:"attn_norm"`
	Query       nn.Linear       `weight:"attn_q"`
	Key         nn.Linear       `weight:"attn_k"`
	Value       nn.Linear       `weight:"attn_v"`
	Out         nn.Projection   `weight:"attn_output"`
	FeedForward llm.FeedForward `weight:""`
}

func (l *layer25) forward(x, cos, sin *ggml.Tensor, config llm.NormConfig) *ggml.Tensor {
	h := l.Norm.Forward(x, config)
	heads := func(p *nn.Linear) *ggml.Tensor { return p.Forward(h).Reshape(x.Dim(0), -1, 2*cos.Dim(2)) }
	h = ggml.Attention(heads(&l.Query).RoPE(cos, sin), heads(&l.Key).RoPE(cos, sin), heads(&l.Value), ggml.AttentionOptions{Causal: true})
	x = x.Add(l.Out.Forward(h.Reshape(x.Dim(0), -1)).RequireShape(x.Shape...))
	return x.Add(l.FeedForward.Forward(x, (*ggml.Tensor).SiLU, config).RequireShape(x.Shape...))
}

// Width returns the hidden size.
func (m *Model25) Width() int { return m.Embedding.Table.Dim(-1) }

// HasVision reports whether the vision tower is loaded. Everything about images needs it.
func (m *Model25) HasVision() bool { return m.tower != nil }

// ImageTokens returns the length of the run that an image of any size takes.
func (m *Model25) ImageTokens(width, height int) int {
	side := m.tower.tokenSide()
	width, height = smartResize(width, height, side, limits25)
	return width / side * (height / side)
}

// Final returns the hidden state [tokens, width] after the final norm. The images are in the order of their places, and
// may have any size: they are resized as the processor does it.
func (m *Model25) Final(ids []int32, images []Image) *ggml.Tensor {
	m.Embedding.Table.Require(len(images) == 0 || m.HasVision(), "images in a prompt need the text encoder's vision tower")
	x, side := m.Embedding.Forward(ids), 0
	resized := make([]Image, len(images))
	for i, image := range images {
		side = m.tower.tokenSide()
		width, height := smartResize(image.Pixels.Dim(2), image.Pixels.Dim(1), side, limits25)
		resized[i] = Image{image.At, resizeBicubic(image.Pixels, width, height)}
	}
	angles := m.angles(positionsOf(len(ids), resized, side))
	for _, image := range resized {
		x = withRows(x, image.At, m.tower.forward(image.Pixels))
	}
	cos, sin := angles.Cos(), angles.Sin()
	for i := range m.Layers {
		x = m.Layers[i].forward(x, cos, sin, m.normConfig)
	}
	return m.FinalNorm.Forward(x, m.normConfig)
}

// angles gives M-RoPE's [tokens, 1, head size/2].
func (m *Model25) angles(positions [][3]int) *ggml.Tensor {
	half := m.sections[0] + m.sections[1] + m.sections[2]
	angles, i := make([]float32, len(positions)*half), 0
	for axis, section := range m.sections {
		for range section {
			frequency := float32(math.Pow(m.ropeTheta, -float64(i)/float64(half)))
			for token, position := range positions {
				angles[token*half+i] = float32(position[axis]) * frequency
			}
			i++
		}
	}
	return ggml.Const(angles, len(positions), 1, half)
}
