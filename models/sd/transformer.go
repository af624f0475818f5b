package sd

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// transformer is diffusers' Transformer2DModel: self-attention over the pixels, and cross-attention to the prompt.
// Inside it the guidance passes are interleaved as [pixels, passes, width], so one matmul serves them all, and
// attention treats them as more heads.
type transformer struct {
	Norm   nn.GroupNorm `weight:"norm"`
	In     nn.Linear    `weight:"proj_in"`
	Blocks []block      `weight:"transformer_blocks,optional"` // SDXL's small ControlNets have none
	Out    nn.Linear    `weight:"proj_out"`

	headSize int
}

type block struct {
	SelfNorm       nn.LayerNorm `weight:"norm1"`
	SelfAttention  attention    `weight:"attn1"`
	CrossNorm      nn.LayerNorm `weight:"norm2"`
	CrossAttention attention    `weight:"attn2"`
	FFNorm         nn.LayerNorm `weight:"norm3"`
	Up             nn.Linear    `weight:"ff.net.0.proj"` // GEGLU's values, then its gates
	Down           nn.Linear    `weight:"ff.net.2"`
}

type attention struct {
	Query nn.Projection `weight:"to_q"`
	Key   nn.Projection `weight:"to_k"`
	Value nn.Projection `weight:"to_v"`
	Out   nn.Linear     `weight:"to_out.0"`
}

func (t *transformer) width() int { return t.In.Bias.Len() }

func (t *transformer) forward(in batch, groups int, prompts *crossAttentionCache) batch {
	const eps = 1e-6
	normed := in.each(func(_ int, x *ggml.Tensor) *ggml.Tensor {
		return t.Norm.Forward(x, groups, eps).Reshape(-1, 1, x.Dim(-1))
	})
	x := t.In.Forward(ggml.Concat(1, normed...)).Autocast()
	for i := range t.Blocks {
		b := &t.Blocks[i]
		h := b.SelfNorm.Forward(x)
		q := b.SelfAttention.Query.Forward(h)
		k := b.SelfAttention.Key.Forward(h)
		v := b.SelfAttention.Value.Forward(h)
		x = b.SelfAttention.Out.Forward(t.attend(q, k, v)).Add(x).Autocast()

		q = b.CrossAttention.Query.Forward(b.CrossNorm.Forward(x))
		h = t.attendToPrompts(q, prompts.next(t.width()))
		x = b.CrossAttention.Out.Forward(h).Add(x).Autocast()

		h = geglu(&b.Up, b.FFNorm.Forward(x))
		x = b.Down.Forward(h).Add(x).Autocast()
	}
	return in.each(func(pass int, in *ggml.Tensor) *ggml.Tensor {
		return t.Out.Forward(x.Slice(1, pass, pass+1)).Reshape(in.Shape...).Add(in)
	})
}

// attend takes queries, keys and values as [tokens, passes, width], and returns the shape of q.
func (t *transformer) attend(q, k, v *ggml.Tensor) *ggml.Tensor {
	heads := func(x *ggml.Tensor) *ggml.Tensor {
		return x.RequireShape(x.Dim(0), q.Dim(1), t.width()).Autocast().Reshape(x.Dim(0), -1, t.headSize)
	}
	return ggml.Attention(heads(q), heads(k), heads(v), ggml.AttentionOptions{}).Autocast().Reshape(q.Shape...)
}

// attendToPrompts is cross-attention. There is one source for all passes, or one for each.
func (t *transformer) attendToPrompts(q *ggml.Tensor, sources []keysAndValues) *ggml.Tensor {
	q = q.Autocast()
	results := make([]*ggml.Tensor, len(sources))
	passes := q.Dim(1) / len(sources)
	for i, s := range sources {
		results[i] = t.attend(q.Slice(1, i*passes, (i+1)*passes), s.keys, s.values)
	}
	return ggml.Concat(1, results...)
}

// geglu runs as two matmuls where it can: the gate then fuses into the second one's epilogue, and nothing of twice the
// width is stored. Slicing would dequantize a quantized or FP8 weight, so those run as one matmul.
func geglu(l *nn.Linear, x *ggml.Tensor) *ggml.Tensor {
	n := l.Bias.Len() / 2
	l.Weight.RequireShape(2*n, x.Dim(-1))
	l.Bias.RequireShape(2 * n)
	if !l.Weight.Type.Float() {
		both := l.Forward(x).Autocast()
		return both.Slice(-1, n, 2*n).ExactGELU().Mul(both.Slice(-1, 0, n))
	}
	half := func(first int) *ggml.Tensor {
		part := *l
		part.Weight = l.Weight.Slice(0, first, first+n)
		part.Bias = l.Bias.Slice(0, first, first+n)
		return part.Forward(x)
	}
	gate := half(n).ExactGELU().Autocast()
	return half(0).Mul(gate)
}
