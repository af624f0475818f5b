package h3

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// block is pre-norm attention and a SwiGLU feed-forward. Both outputs and the residual stream reach millions, which
// overflows F16 but not the BF16 that Autocast stores.
type block struct {
	Norm1       *ggml.Tensor `weight:"norm1.weight"`
	Attention   attention    `weight:"attn"`
	Norm2       *ggml.Tensor `weight:"norm2.weight"`
	FeedForward feedForward  `weight:"mlp"`
}

// forward is the text refiner's use of a block, without modulation or RoPE.
func (b *block) forward(x *ggml.Tensor, eps epsilons) *ggml.Tensor {
	x = b.Attention.forward(rmsNorm(x, b.Norm1, eps.Norm), nil, eps.QK).Add(x)
	return b.FeedForward.forward(rmsNorm(x, b.Norm2, eps.Norm)).Add(x)
}

type modulatedBlock struct {
	Block      block     `weight:""`
	Modulation nn.Linear `weight:"adaln_proj.linear"`
}

// forward takes x [tokens, width], and adaLN's vectors for each timestep and modality as [any, 6, width]: a shift, a
// scale and a gate, twice. index [tokens] picks each token's.
func (m *modulatedBlock) forward(x, vectors, index *ggml.Tensor, rope *rope, eps epsilons) *ggml.Tensor {
	b := &m.Block
	vector := func(i int) *ggml.Tensor { return vectors.Slice(1, i, i+1).Reshape(vectors.Dim(0), -1) }
	modulate := func(x, weight *ggml.Tensor, first int) *ggml.Tensor {
		scale := vector(first + 1).Shift(1).Mul(nn.PerChannel(weight, x))
		return x.RMSNorm(eps.Norm).Mul(scale.Rows(index)).Add(vector(first).Rows(index))
	}
	h := b.Attention.forward(modulate(x, b.Norm1, 0), rope, eps.QK)
	x = h.Mul(vector(2).Rows(index)).Add(x).Autocast()
	h = b.FeedForward.forward(modulate(x, b.Norm2, 3))
	return h.Mul(vector(5).Rows(index)).Add(x).Autocast()
}

func rmsNorm(x, weight *ggml.Tensor, eps float32) *ggml.Tensor {
	return x.RMSNorm(eps).Mul(nn.PerChannel(weight, x))
}

// stacked multiplies x by a weight that has several layers' rows, and returns a function that gives one layer's result.
// A quantized weight is multiplied whole, so that a back end can use its codes as they are stored.
func stacked(x, weight *ggml.Tensor, layers int) func(layer int) *ggml.Tensor {
	rows := weight.Dim(0) / layers
	weight.RequireShape(layers*rows, x.Dim(1))
	if weight.Type.Float() && weight.Quant == nil {
		return func(i int) *ggml.Tensor { return x.MatMul(weight.Slice(0, i*rows, (i+1)*rows)) }
	}
	all := x.MatMul(weight).Autocast()
	return func(i int) *ggml.Tensor { return all.Slice(1, i*rows, (i+1)*rows) }
}

// feedForward has either the original weight, whose first half is the gate, or diffusers', whose second half is.
type feedForward struct {
	GateFirst *nn.Projection `weight:"fc1"`
	GateLast  *nn.Projection `weight:"net.0.proj"`
	Down      nn.Projection  `weight:"fc2"`
}

func (f *feedForward) forward(x *ggml.Tensor) *ggml.Tensor {
	both, gateAt := f.GateFirst, 0
	if both == nil {
		both, gateAt = f.GateLast, 1
	}
	f.Down.Weight.Require(both != nil, "the feed-forward's first weight is missing")
	half := stacked(x, both.Weight, 2)
	gate := half(gateAt).SiLU().Autocast()
	return f.Down.Forward(half(1 - gateAt).Mul(gate)).RequireShape(x.Shape...)
}

// attention has a QKNorm for each head, and either the original stacked QKV weight or diffusers' three weights.
type attention struct {
	Fused     *nn.Projection `weight:"qkv_proj"`
	Query     *nn.Projection `weight:"to_q"`
	Key       *nn.Projection `weight:"to_k"`
	Value     *nn.Projection `weight:"to_v"`
	QueryNorm *ggml.Tensor   `weight:"q_norm.weight"`
	KeyNorm   *ggml.Tensor   `weight:"k_norm.weight"`
	Out       nn.Projection  `weight:"out_proj"`
}

// forward takes a nil rope for no positions.
func (a *attention) forward(x *ggml.Tensor, rope *rope, eps float32) *ggml.Tensor {
	separate := []*nn.Projection{a.Query, a.Key, a.Value}
	project := func(i int) *ggml.Tensor {
		a.Out.Weight.Require(separate[i] != nil, "the queries', keys' or values' weight is missing")
		return separate[i].Forward(x)
	}
	if a.Fused != nil {
		project = stacked(x, a.Fused.Weight, 3)
	}
	heads := func(i int) *ggml.Tensor { return project(i).Autocast().Reshape(x.Dim(0), -1, a.QueryNorm.Len()) }
	normed := func(x, weight *ggml.Tensor) *ggml.Tensor {
		if rope == nil {
			return rmsNorm(x, weight, eps)
		}
		weight = rope.reorder(nn.PerChannel(weight, x).Cast(ggml.F32))
		return rmsNorm(rope.reorder(x), weight, eps).Autocast().RoPE(rope.cos, rope.sin)
	}
	q := normed(heads(0), a.QueryNorm)
	k := normed(heads(1), a.KeyNorm)
	y := ggml.Attention(q, k, heads(2), ggml.AttentionOptions{})
	return a.Out.Forward(y.Reshape(x.Dim(0), -1)).RequireShape(x.Shape...)
}
