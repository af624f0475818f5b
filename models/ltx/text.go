package ltx

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// contextRows is the length of every context, and so the most tokens that a prompt can have.
const contextRows = 1024

// projections narrow the states of all of Gemma's layers to each stream's width.
type projections struct {
	Video nn.Linear `weight:"video_aggregate_embed"`
	Audio nn.Linear `weight:"audio_aggregate_embed"`
}

// forward maps states [tokens, width] to [tokens, video width] and [tokens, audio width].
func (p *projections) forward(states []*ggml.Tensor) (video, audio *ggml.Tensor) {
	tokens, width := states[0].Dim(0), states[0].Dim(1)
	normed := make([]*ggml.Tensor, len(states))
	for i, state := range states {
		normed[i] = rms(state).Reshape(tokens, 1, width)
	}
	features := ggml.Concat(1, normed...).Permute(0, 2, 1).Reshape(tokens, -1) // the layer counts fastest
	project := func(l *nn.Linear) *ggml.Tensor {
		return l.Forward(features.Scale(float32(math.Sqrt(float64(l.Weight.Dim(0)) / float64(width)))))
	}
	return project(&p.Video), project(&p.Audio)
}

// connector fills a projected prompt up with learned registers and refines it into a context.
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
	filling := c.Registers.Repeat(0, max(contextRows/c.Registers.Dim(0), 1)).RequireShape(contextRows, x.Dim(1))
	if x.Dim(0) < contextRows {
		x = ggml.Concat(0, x, filling.Slice(0, x.Dim(0), contextRows))
	}
	rows := make([]float32, contextRows)
	for i := range rows {
		rows[i] = float32(i)
	}
	rotation := newRope(x.Dim(1), c.Blocks[0].Attention.headCount(), settings.Theta, settings.ConnectorEnds[:], rows)
	for i := range c.Blocks {
		block, h := &c.Blocks[i], rms(x)
		x = x.Add(block.Attention.forward(h, h, rotation, rotation))
		x = x.Add(block.FeedForward.forward(rms(x)))
	}
	return rms(x)
}
