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

// feedForward and attention have the parts of a file's fused weights; see splitFused.
type feedForward struct {
	Gate nn.Projection `weight:"gate"`
	Up   nn.Projection `weight:"up"`
	Down nn.Projection `weight:"fc2"`
}

func (f *feedForward) forward(x *ggml.Tensor) *ggml.Tensor {
	gate := f.Gate.Forward(x).SiLU().Autocast()
	return f.Down.Forward(f.Up.Forward(x).Mul(gate)).RequireShape(x.Shape...)
}

// attention has a QKNorm for each head.
type attention struct {
	Query     nn.Projection `weight:"to_q"`
	Key       nn.Projection `weight:"to_k"`
	Value     nn.Projection `weight:"to_v"`
	QueryNorm *ggml.Tensor  `weight:"q_norm.weight"`
	KeyNorm   *ggml.Tensor  `weight:"k_norm.weight"`
	Out       nn.Projection `weight:"out_proj"`
}

// forward takes a nil rope for no positions.
func (a *attention) forward(x *ggml.Tensor, rope *rope, eps float32) *ggml.Tensor {
	size := a.QueryNorm.Len()
	heads := func(weight *ggml.Tensor) *ggml.Tensor { return x.MatMul(weight).Autocast().Reshape(x.Dim(0), -1, size) }
	normed := func(weight, norm *ggml.Tensor) *ggml.Tensor {
		if rope == nil {
			return rmsNorm(heads(weight), norm, eps)
		}
		weight = weight.RequireShape(rope.allHeads.Len(), x.Dim(1)).Autocast().Rows(rope.allHeads).Autocast()
		norm = norm.RequireShape(size).Reshape(size, 1).Rows(rope.oneHead).Reshape(size)
		return rmsNorm(heads(weight), norm, eps).Autocast().RoPE(rope.cos, rope.sin)
	}
	q := normed(a.Query.Weight, a.QueryNorm)
	k := normed(a.Key.Weight, a.KeyNorm)
	y := ggml.Attention(q, k, heads(a.Value.Weight), ggml.AttentionOptions{})
	return a.Out.Forward(y.Reshape(x.Dim(0), -1)).RequireShape(x.Shape...)
}
