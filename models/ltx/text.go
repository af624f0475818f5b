package ltx

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// contextRows is the length of the prompt embeddings, and so the most tokens that a prompt can have.
const contextRows = 1024

// projections map the hidden states of all of Gemma's layers to each stream's width.
type projections struct {
	Video nn.Linear `weight:"video_aggregate_embed"`
	Audio nn.Linear `weight:"audio_aggregate_embed"`
}

// forward maps states [tokens, width] to [tokens, video width] and [tokens, audio width].
func (p *projections) forward(states []*ggml.Tensor) (video, audio *ggml.Tensor) {
	tokens, width := states[0].Dim(0), states[0].Dim(1)
	normed := make([]*ggml.Tensor, len(states))
	for i, state := range states {
		normed[i] = rmsNorm(state).Reshape(tokens, 1, width)
	}
	features := ggml.Concat(1, normed...).Permute(0, 2, 1).Reshape(tokens, -1) // [tokens, width·layers]
	project := func(l *nn.Linear) *ggml.Tensor {
		scale := math.Sqrt(float64(l.Weight.Dim(0)) / float64(width))
		return l.Forward(features.Scale(float32(scale)))
	}
	return project(&p.Video), project(&p.Audio)
}

// connector pads a projected prompt with learned registers, and refines it into the prompt embeddings.
type connector struct {
	Registers *ggml.Tensor `weight:"learnable_registers"`
	Blocks    []struct {
		Attention   attention   `weight:"attn1"`
		FeedForward feedForward `weight:"ff"`
	} `weight:"transformer_1d_blocks"`
}

// forward maps [tokens, width] to [contextRows, width]. No row is masked, here or later.
func (c *connector) forward(x *ggml.Tensor, settings *transformerSettings) *ggml.Tensor {
	// Row p takes register p modulo their number, wherever the prompt ends.
	registers := c.Registers.Repeat(0, max(contextRows/c.Registers.Dim(0), 1)).RequireShape(contextRows, x.Dim(1))
	if x.Dim(0) < contextRows {
		x = ggml.Concat(0, x, registers.Slice(0, x.Dim(0), contextRows))
	}
	positions := make([]float32, contextRows)
	for i := range positions {
		positions[i] = float32(i)
	}
	rope := newRoPE(x.Dim(1), c.Blocks[0].Attention.headCount(), settings.Theta, settings.ConnectorMaxPos[:], positions)
	for i := range c.Blocks {
		block := &c.Blocks[i]
		h := rmsNorm(x)
		x = x.Add(block.Attention.forward(h, h, rope, rope))
		x = x.Add(block.FeedForward.forward(rmsNorm(x)))
	}
	return rmsNorm(x)
}
