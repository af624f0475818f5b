package h3audio

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// encoder is DAC's. Files number its layers in one sequence, which Load splits into these.
type encoder struct {
	In     nn.Conv `weight:"in"`
	Levels []level `weight:"levels"`
	Snake  snake   `weight:"snake"`
	Out    nn.Conv `weight:"out"`
}

// level has residual units of growing dilation, and then downsamples by half its kernel's size.
type level struct {
	First  unit    `weight:"block.0"`
	Second unit    `weight:"block.1"`
	Third  unit    `weight:"block.2"`
	Snake  snake   `weight:"block.3"`
	Down   nn.Conv `weight:"block.4"`
}

type unit struct {
	Snake1 snake   `weight:"block.0"`
	Conv1  nn.Conv `weight:"block.1"`
	Snake2 snake   `weight:"block.2"`
	Conv2  nn.Conv `weight:"block.3"`
}

// snake is the activation x + sin²(αx)/α.
type snake struct {
	Alpha *ggml.Tensor `weight:"alpha"`
}

func (s snake) forward(x *ggml.Tensor) *ggml.Tensor {
	alpha := s.Alpha.Reshape(x.Dim(1))
	return x.Mul(alpha).Sin().Square().Div(alpha.Shift(1e-9)).Add(x)
}

func (u *unit) forward(x *ggml.Tensor, dilation int) *ggml.Tensor {
	h := u.Conv1.Forward1D(u.Snake1.forward(x), dilation)
	return u.Conv2.Forward1D(u.Snake2.forward(h), 1).RequireShape(x.Shape...).Add(x)
}

// forward maps [samples, 1] to [tokens, width].
func (e *encoder) forward(x *ggml.Tensor) *ggml.Tensor {
	x = e.In.Forward1D(x, 1)
	for _, l := range e.Levels {
		x = l.Snake.forward(l.Third.forward(l.Second.forward(l.First.forward(x, 1), 3), 9))
		stride := l.Down.Weight.Dim(-1) / 2
		pad := [3]int{2: (stride + 1) / 2}
		x = l.Down.Forward(x.Reshape(1, 1, -1, x.Dim(1)), ggml.Window{Stride: [3]int{2: stride}, Before: pad, After: pad})
		x = x.Reshape(x.Dim(2), -1)
	}
	return e.Out.Forward1D(e.Snake.forward(x), 1)
}

// projection narrows the encoder's output to the latent's channels, by a linear layer beside causal attention.
type projection struct {
	AttentionNorm nn.LayerNorm  `weight:"norm1"`
	QKV           nn.Projection `weight:"attn.qkv"`
	QueryBias     *ggml.Tensor  `weight:"attn.q_bias"`
	KeyBias       *ggml.Tensor  `weight:"attn.zero_k_bias"`
	ValueBias     *ggml.Tensor  `weight:"attn.v_bias"`
	AttentionOut  nn.Linear     `weight:"attn.proj"`
	LinearNorm    nn.LayerNorm  `weight:"norm3"`
	Linear        nn.Linear     `weight:"proj"`
	OuterNorm     nn.LayerNorm  `weight:"norm2"`
	InnerNorm     nn.LayerNorm  `weight:"mlp.norm"`
	Gate          nn.Linear     `weight:"mlp.w0"`
	Up            nn.Linear     `weight:"mlp.w1"`
	Down          nn.Linear     `weight:"mlp.w2"`
}

func (p *projection) forward(x *ggml.Tensor, heads int) *ggml.Tensor {
	qkv := p.QKV.Forward(p.AttentionNorm.Forward(x))
	qkv = qkv.Add(nn.PerChannel(ggml.Concat(0, p.QueryBias, p.KeyBias, p.ValueBias), qkv)).Reshape(x.Dim(0), 3*heads, -1)
	h := ggml.Attention(qkv.Slice(1, 0, heads), qkv.Slice(1, heads, 2*heads), qkv.Slice(1, 2*heads, 3*heads), ggml.AttentionOptions{Causal: true})
	h = h.Reshape(x.Shape...).MatMul(pooling(heads, h.Dim(2), p.AttentionOut.Bias.Len()))
	x = p.Linear.Forward(p.LinearNorm.Forward(x)).Add(p.AttentionOut.Forward(h))
	h = p.InnerNorm.Forward(p.OuterNorm.Forward(x))
	return p.Down.Forward(p.Gate.Forward(h).GELU().Mul(p.Up.Forward(h))).Add(x)
}

// pooling is the matrix [out, heads·size] that averages the heads, and then a head's channels as adaptive_avg_pool1d does.
func pooling(heads, size, out int) *ggml.Tensor {
	weights := make([]float32, out*size)
	for i := range out {
		start, end := i*size/out, ((i+1)*size+out-1)/out
		for j := start; j < end; j++ {
			weights[i*size+j] = 1 / float32(heads*(end-start))
		}
	}
	return ggml.Const(weights, out, size).Repeat(1, heads)
}
