package mmdit

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// The places of a modulation's vectors. A double-stream block has them twice, and the feed-forward's come second.
const (
	shift, scale, gate = 0, 1, 2
	secondSet          = 3
)

// linear is a layer that may lack a bias.
type linear struct {
	Weight *ggml.Tensor `weight:"weight"`
	Bias   *ggml.Tensor `weight:"bias,optional"`
}

func (l *linear) forward(x *ggml.Tensor) *ggml.Tensor {
	y := x.MatMul(l.Weight)
	if l.Bias == nil {
		return y
	}
	return y.Add(nn.PerChannel(l.Bias, y))
}

func rmsNorm(x, weight *ggml.Tensor) *ggml.Tensor {
	return x.RMSNorm(normEps).Mul(nn.PerChannel(weight, x))
}

// sequence is some tokens of one guidance pass. They pass F16's range, but not that of the BF16 that Autocast stores.
type sequence struct {
	x             *ggml.Tensor // [tokens, width]
	rope          rope
	timestepIndex *ggml.Tensor // as for nn.NewModulation
}

// stream is a single-stream block, or the half of a double-stream block that serves the text or the image.
type stream struct {
	Modulation *linear `weight:"mod"`

	Query normedHeads `weight:"q"`
	Key   normedHeads `weight:"k"`
	Value linear      `weight:"v"`
	// Out takes the attention's result, and in a single-stream block the feed-forward's hidden layer after that.
	Out linear `weight:"out"`

	Gate *linear `weight:"gate"` // nil for GELU in place of SwiGLU
	Up   linear  `weight:"up"`
	Down *linear `weight:"down"` // nil in a single-stream block
}

// normedHeads makes the queries or the keys.
type normedHeads struct {
	Projection linear       `weight:""`
	Norm       *ggml.Tensor `weight:"norm.weight"`
}

func (n *normedHeads) forward(x *ggml.Tensor, r rope) *ggml.Tensor {
	heads := n.Projection.forward(x).RequireShape(x.Shape...).Autocast().Reshape(x.Dim(0), -1, n.Norm.Len())
	return rmsNorm(heads, n.Norm).Autocast().InterleavedRoPE(r.cos, r.sin).Autocast()
}

// project maps normalized tokens to [tokens, heads, size] thrice.
func (s *stream) project(h *ggml.Tensor, r rope) (q, k, v *ggml.Tensor) {
	q, k = s.Query.forward(h, r), s.Key.forward(h, r)
	return q, k, s.Value.forward(h).RequireShape(h.Shape...).Autocast().Reshape(q.Shape...)
}

// hidden is the feed-forward up to its last layer.
func (s *stream) hidden(h *ggml.Tensor) *ggml.Tensor {
	if s.Gate == nil {
		return s.Up.forward(h).GELU().Autocast()
	}
	gated := s.Gate.forward(h).SiLU().Autocast()
	return s.Up.forward(h).RequireShape(gated.Shape...).Mul(gated).Autocast()
}

// addGated adds a layer's gated result to the residual stream x.
func addGated(x, y *ggml.Tensor, m nn.Modulation, gate int) *ggml.Tensor {
	return m.Gate(y.RequireShape(x.Shape...), gate).Add(x).Autocast()
}

type doubleBlock struct {
	Image stream `weight:"img"`
	Text  stream `weight:"txt"`
}

// forward runs each guidance pass through the block, and updates it in place.
func (b *doubleBlock) forward(texts, images []sequence, textModulation, imageModulation []nn.Modulation) {
	text, image := &b.Text, &b.Image
	for i := range texts {
		t, x := &texts[i], &images[i]
		tq, tk, tv := text.project(textModulation[i].Apply(t.x.LayerNorm(normEps), shift, scale), t.rope)
		q, k, v := image.project(imageModulation[i].Apply(x.x.LayerNorm(normEps), shift, scale), x.rope)
		attended := attend(ggml.Concat(0, tq, q), ggml.Concat(0, tk, k), ggml.Concat(0, tv, v))
		n := t.x.Dim(0)
		t.x = text.afterAttention(t.x, attended.Slice(0, 0, n), textModulation[i])
		x.x = image.afterAttention(x.x, attended.Slice(0, n, attended.Dim(0)), imageModulation[i])
	}
}

func attend(q, k, v *ggml.Tensor) *ggml.Tensor {
	return ggml.Attention(q, k, v, ggml.AttentionOptions{}).Autocast().Reshape(q.Dim(0), -1)
}

// afterAttention is the rest of a double-stream block.
func (s *stream) afterAttention(x, attended *ggml.Tensor, m nn.Modulation) *ggml.Tensor {
	x = addGated(x, s.Out.forward(attended), m, gate)
	h := m.Apply(x.LayerNorm(normEps), secondSet+shift, secondSet+scale)
	return addGated(x, s.Down.forward(s.hidden(h)), m, secondSet+gate)
}

// forwardSingle runs each guidance pass through a single-stream block, and updates it in place. The attention and the
// feed-forward each get their own columns of the last weight, because joining their results would copy five times as
// many values as the stream has. Memory allowing, the plan cuts the weight only once. But one with convrot stays whole,
// so that a GPU can multiply its codes as they are stored.
func (s *stream) forwardSingle(passes []sequence, modulation []nn.Modulation) {
	width, keepsCodes := passes[0].x.Dim(1), s.Out.Weight.Quant != nil && s.Out.Weight.Quant.Rotation != 0
	var out, down linear
	if !keepsCodes {
		both := s.Out.Weight.RequireShape(width, width+s.Up.Weight.Dim(0)).Autocast()
		out = linear{both.Slice(1, 0, width).Copy(), s.Out.Bias}
		down = linear{Weight: both.Slice(1, width, both.Dim(1)).Copy()}
	}
	for i, m := range modulation {
		x := passes[i].x
		h := m.Apply(x.LayerNorm(normEps), shift, scale)
		attended := attend(s.project(h, passes[i].rope))
		if keepsCodes {
			x = addGated(x, s.Out.forward(ggml.Concat(1, attended, s.hidden(h))), m, gate)
		} else {
			x = addGated(x, out.forward(attended), m, gate)
			x = addGated(x, down.forward(s.hidden(h)), m, gate)
		}
		passes[i].x = x
	}
}
