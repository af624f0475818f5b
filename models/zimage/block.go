package zimage

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const normEps = 1e-5

// block has sandwich norms: an RMSNorm before and after both its attention and its SwiGLU feed-forward. Their outputs
// overflow F16, but not the BF16 that Autocast stores.
type block struct {
	Attention attention     `weight:"attention"`
	Gate      nn.Projection `weight:"feed_forward.w1"`
	Down      nn.Projection `weight:"feed_forward.w2"`
	Up        nn.Projection `weight:"feed_forward.w3"`

	AttentionNorm1 *ggml.Tensor `weight:"attention_norm1.weight"`
	AttentionNorm2 *ggml.Tensor `weight:"attention_norm2.weight"`
	FFNNorm1       *ggml.Tensor `weight:"ffn_norm1.weight"`
	FFNNorm2       *ggml.Tensor `weight:"ffn_norm2.weight"`
}

type modulatedBlock struct {
	Block      block     `weight:""`
	Modulation nn.Linear `weight:"adaLN_modulation.0"`
}

// modulate returns the block for a timestep embedding [1, size], with adaLN's scales and gates folded into the weights
// of its norms.
func (m *modulatedBlock) modulate(timestepEmbedding *ggml.Tensor) *block {
	b := m.Block
	vectors := m.Modulation.Forward(timestepEmbedding).Reshape(4, -1) // scale and gate, twice
	for i, weight := range []**ggml.Tensor{&b.AttentionNorm1, &b.AttentionNorm2, &b.FFNNorm1, &b.FFNNorm2} {
		factor := vectors.Slice(0, i, i+1).Reshape(-1)
		if i%2 == 0 {
			factor = factor.Shift(1)
		} else {
			factor = factor.Scale(2).Sigmoid().Scale(2).Shift(-1) // tanh
		}
		*weight = factor.Mul(nn.PerChannel(*weight, factor))
	}
	return &b
}

// sequence holds the tokens of one guidance pass, [tokens, width], and their RoPE tables, [tokens, 1, head size/2].
type sequence struct{ x, cos, sin *ggml.Tensor }

func rmsNorm(x, weight *ggml.Tensor) *ggml.Tensor {
	return x.RMSNorm(normEps).Mul(nn.PerChannel(weight, x))
}

// forward runs each guidance pass through the block, and updates it in place.
func (b *block) forward(passes []sequence) {
	for i, s := range passes {
		x := s.x
		h := b.Attention.forward(rmsNorm(x, b.AttentionNorm1), s.cos, s.sin).RequireShape(x.Shape...)
		x = rmsNorm(h.Autocast(), b.AttentionNorm2).Add(x).Autocast()

		h = rmsNorm(x, b.FFNNorm1)
		gate := b.Gate.Forward(h).SiLU().Autocast()
		h = b.Up.Forward(h).RequireShape(gate.Shape...).Mul(gate)
		h = b.Down.Forward(h).RequireShape(x.Shape...)
		passes[i].x = rmsNorm(h.Autocast(), b.FFNNorm2).Add(x).Autocast()
	}
}

// attention has a QKNorm for each head.
type attention struct {
	Query     nn.Projection `weight:"to_q"`
	Key       nn.Projection `weight:"to_k"`
	Value     nn.Projection `weight:"to_v"`
	QueryNorm *ggml.Tensor  `weight:"q_norm.weight"`
	KeyNorm   *ggml.Tensor  `weight:"k_norm.weight"`
	Out       nn.Projection `weight:"out"`
}

func (a *attention) forward(x, cos, sin *ggml.Tensor) *ggml.Tensor {
	heads := func(p nn.Projection) *ggml.Tensor {
		return p.Forward(x).RequireShape(x.Shape...).Autocast().Reshape(x.Dim(0), -1, a.QueryNorm.Len())
	}
	q := rmsNorm(heads(a.Query), a.QueryNorm).Autocast().InterleavedRoPE(cos, sin)
	k := rmsNorm(heads(a.Key), a.KeyNorm).Autocast().InterleavedRoPE(cos, sin)
	v := heads(a.Value)
	return a.Out.Forward(ggml.Attention(q, k, v, ggml.AttentionOptions{}).Reshape(x.Shape...))
}
