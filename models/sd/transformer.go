package sd

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// transformer lets a picture's cells attend to each other and to the prompt. Inside it the passes are interleaved,
// as [cells, passes, width]: a product then takes them all at once, and to attention they are just more heads.
type transformer struct {
	Norm   nn.GroupNorm `weight:"norm"`
	In     nn.Linear    `weight:"proj_in"`
	Blocks []block      `weight:"transformer_blocks"`
	Out    nn.Linear    `weight:"proj_out"`

	headSize int
}

type block struct {
	SelfNorm  nn.LayerNorm `weight:"norm1"`
	Self      attention    `weight:"attn1"`
	CrossNorm nn.LayerNorm `weight:"norm2"`
	Cross     attention    `weight:"attn2"`
	FeedNorm  nn.LayerNorm `weight:"norm3"`
	Up        nn.Linear    `weight:"ff.net.0.proj"` // the values, then their gates
	Down      nn.Linear    `weight:"ff.net.2"`
}

type attention struct {
	Query nn.Projection `weight:"to_q"`
	Key   nn.Projection `weight:"to_k"`
	Value nn.Projection `weight:"to_v"`
	Out   nn.Linear     `weight:"to_out.0"`
}

func (t *transformer) width() int { return t.In.Bias.Len() }

func (t *transformer) forward(in pictures, groups int, prompts *prompts) pictures {
	const eps = 1e-6
	x := t.In.Forward(ggml.Concat(1, in.each(func(_ int, x *ggml.Tensor) *ggml.Tensor {
		return t.Norm.Forward(x, groups, eps).Reshape(-1, 1, x.Dim(-1))
	})...)).Autocast()
	for i := range t.Blocks {
		b := &t.Blocks[i]
		h := b.SelfNorm.Forward(x)
		h = t.attend(b.Self.Query.Forward(h), b.Self.Key.Forward(h), b.Self.Value.Forward(h))
		x = b.Self.Out.Forward(h).Add(x).Autocast()
		h = t.attendToPrompts(b.Cross.Query.Forward(b.CrossNorm.Forward(x)), prompts.next(t.width()))
		x = b.Cross.Out.Forward(h).Add(x).Autocast()
		x = b.Down.Forward(gated(&b.Up, b.FeedNorm.Forward(x))).Add(x).Autocast()
	}
	return in.each(func(pass int, in *ggml.Tensor) *ggml.Tensor {
		return t.Out.Forward(x.Slice(1, pass, pass+1)).Reshape(in.Shape...).Add(in)
	})
}

func (t *transformer) attend(q, k, v *ggml.Tensor) *ggml.Tensor {
	heads := func(x *ggml.Tensor) *ggml.Tensor {
		return x.RequireShape(x.Dim(0), q.Dim(1), t.width()).Autocast().Reshape(x.Dim(0), -1, t.headSize)
	}
	return ggml.Attention(heads(q), heads(k), heads(v), ggml.AttentionOptions{}).Autocast().Reshape(q.Shape...)
}

func (t *transformer) attendToPrompts(q *ggml.Tensor, sources []keysAndValues) *ggml.Tensor {
	q = q.Autocast()
	results, passes := make([]*ggml.Tensor, len(sources)), q.Dim(1)/len(sources)
	for i, s := range sources {
		results[i] = t.attend(q.Slice(1, i*passes, (i+1)*passes), s.keys, s.values)
	}
	return ggml.Concat(1, results...)
}

// gated is GEGLU. As two products, the gate is applied as the second one ends, and nothing of twice the width is
// stored. Slicing would widen quantised or FP8 weights, so they make one product.
func gated(l *nn.Linear, x *ggml.Tensor) *ggml.Tensor {
	n := l.Bias.Len() / 2
	l.Weight.RequireShape(2*n, x.Dim(-1))
	l.Bias.RequireShape(2 * n)
	if !l.Weight.Type.Float() {
		both := l.Forward(x).Autocast()
		return both.Slice(-1, n, 2*n).ExactGELU().Mul(both.Slice(-1, 0, n))
	}
	half := func(first int) *ggml.Tensor {
		part := *l
		part.Weight, part.Bias = l.Weight.Slice(0, first, first+n), l.Bias.Slice(0, first, first+n)
		return part.Forward(x)
	}
	gate := half(n).ExactGELU().Autocast()
	return half(0).Mul(gate)
}
