package zimage

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const normEps = 1e-5

// block has a norm before and after each of its two layers. Their outputs overflow F16, but not the BF16 that
// Autocast stores.
type block struct {
	Attention attention     `weight:"attention"`
	Gate      nn.Projection `weight:"feed_forward.w1"`
	Down      nn.Projection `weight:"feed_forward.w2"`
	Up        nn.Projection `weight:"feed_forward.w3"`

	BeforeAttention *ggml.Tensor `weight:"attention_norm1.weight"`
	AfterAttention  *ggml.Tensor `weight:"attention_norm2.weight"`
	BeforeFeed      *ggml.Tensor `weight:"ffn_norm1.weight"`
	AfterFeed       *ggml.Tensor `weight:"ffn_norm2.weight"`
}

type modulatedBlock struct {
	Block      block     `weight:""`
	Modulation nn.Linear `weight:"adaLN_modulation.0"`
}

// at folds the scales and gates for a timestep's embedding [1, size] into the gains of the norms.
func (m *modulatedBlock) at(time *ggml.Tensor) *block {
	b, vectors := m.Block, m.Modulation.Forward(time).Reshape(4, -1)
	for i, gain := range []**ggml.Tensor{&b.BeforeAttention, &b.AfterAttention, &b.BeforeFeed, &b.AfterFeed} {
		factor := vectors.Slice(0, i, i+1).Reshape(-1)
		if i%2 == 0 {
			factor = factor.Shift(1)
		} else {
			factor = factor.Scale(2).Sigmoid().Scale(2).Shift(-1) // tanh
		}
		*gain = factor.Mul(nn.PerChannel(*gain, factor))
	}
	return &b
}

// sequence is the tokens of one pass, [tokens, width], with the tables that turn them, [tokens, 1, head size/2].
type sequence struct{ x, cos, sin *ggml.Tensor }

func norm(x, gain *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(normEps).Mul(nn.PerChannel(gain, x)) }

// forward takes each pass through the block.
func (b *block) forward(passes []sequence) {
	a := b.Attention.halfSplit()
	for i, s := range passes {
		x := s.x
		h := a.forward(norm(x, b.BeforeAttention), s.cos, s.sin).RequireShape(x.Shape...)
		x = norm(h.Autocast(), b.AfterAttention).Add(x).Autocast()

		h = norm(x, b.BeforeFeed)
		gate := b.Gate.Forward(h).SiLU().Autocast()
		h = b.Down.Forward(b.Up.Forward(h).RequireShape(gate.Shape...).Mul(gate)).RequireShape(x.Shape...)
		passes[i].x = norm(h.Autocast(), b.AfterFeed).Add(x).Autocast()
	}
}

// attention has either the original's one weight for queries, keys and values, or diffusers' three.
type attention struct {
	Fused     *nn.Projection `weight:"qkv"`
	Query     *nn.Projection `weight:"to_q"`
	Key       *nn.Projection `weight:"to_k"`
	Value     *nn.Projection `weight:"to_v"`
	QueryGain *ggml.Tensor   `weight:"q_norm.weight"`
	KeyGain   *ggml.Tensor   `weight:"k_norm.weight"`
	Out       nn.Projection  `weight:"out"`
}

// halfSplit gives the same layer with three weights, and each head's even channels before its odd ones in the queries
// and keys. The model turns neighbouring channels together, and Rotate those half a head apart. Memory allowing,
// the plan reorders the weights once.
func (a attention) halfSplit() attention {
	width, size := a.Out.Weight.Dim(0), a.QueryGain.Len()
	if a.Fused != nil {
		whole := a.Fused.Weight.RequireShape(3*width, width).Autocast()
		third := func(i int) *nn.Projection {
			return &nn.Projection{Weight: whole.Slice(0, i*width, (i+1)*width)}
		}
		a.Query, a.Key, a.Value = third(0), third(1), third(2)
	}
	a.Out.Weight.Require(a.Query != nil && a.Key != nil && a.Value != nil, "the queries', keys' or values' weight is missing")
	reorder := func(t *ggml.Tensor, columns int) *ggml.Tensor {
		return t.Reshape(-1, size/2, 2, columns).Permute(0, 2, 1, 3).Reshape(t.Shape...)
	}
	rows := func(p *nn.Projection) *nn.Projection {
		return &nn.Projection{Weight: reorder(p.Weight.RequireShape(width, width).Autocast(), width)}
	}
	a.Query, a.QueryGain = rows(a.Query), reorder(a.QueryGain.Cast(ggml.F32), 1)
	a.Key, a.KeyGain = rows(a.Key), reorder(a.KeyGain.RequireShape(size).Cast(ggml.F32), 1)
	return a
}

func (a *attention) forward(x, cos, sin *ggml.Tensor) *ggml.Tensor {
	heads := func(p *nn.Projection) *ggml.Tensor {
		return p.Forward(x).Autocast().Reshape(x.Dim(0), -1, a.QueryGain.Len())
	}
	q := norm(heads(a.Query), a.QueryGain).Autocast().RoPE(cos, sin)
	k := norm(heads(a.Key), a.KeyGain).Autocast().RoPE(cos, sin)
	return a.Out.Forward(ggml.Attention(q, k, heads(a.Value), ggml.AttentionOptions{}).Reshape(x.Shape...))
}
