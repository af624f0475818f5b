package qwenimage

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
)

const (
	normEps   = 1e-6
	ropeTheta = 10000
	sinusoids = 256 // of a timestep
)

// transformer is Qwen-Image 2.1's single-stream DiT, under diffusers' names. Its sequence is the references with their
// labels, the prompt, and the image. Attention is block-causal, and all but the image is modulated with the timestep 0.
// So nothing up to the last reference depends on the prompt or the step.
type transformer struct {
	TextNorm *ggml.Tensor  `weight:"txt_in.text_norm.weight"` // the scale minus one
	TextIn   nn.Projection `weight:"txt_in.in_layer"`
	TextOut  nn.Projection `weight:"txt_in.out_layer"`
	ImageIn  nn.Projection `weight:"img_in"`

	TimeIn     nn.Projection `weight:"time_text_embed.timestep_embedder.linear_1"`
	TimeOut    nn.Projection `weight:"time_text_embed.timestep_embedder.linear_2"`
	Modulation nn.Projection `weight:"modulation.1"`

	Blocks   []block       `weight:"transformer_blocks"`
	OutScale nn.Projection `weight:"norm_out.linear"`
	Out      nn.Projection `weight:"proj_out"`

	config mmdit.Config
}

// block has activations that pass F16's range, but not that of the BF16 that Autocast stores.
type block struct {
	Query     nn.Projection `weight:"attn.to_q"`
	QueryNorm *ggml.Tensor  `weight:"attn.norm_q.weight"`
	Key       nn.Projection `weight:"attn.to_k"`
	KeyNorm   *ggml.Tensor  `weight:"attn.norm_k.weight"`
	Value     nn.Projection `weight:"attn.to_v"`
	Out       nn.Projection `weight:"attn.to_out.0"`

	Gate nn.Projection `weight:"img_mlp.gate_layer"`
	Up   nn.Projection `weight:"img_mlp.proj"`
	Down nn.Projection `weight:"img_mlp.out"`
}

// modulation is what all blocks multiply by before and after a layer. Each is [tokens or 1, width].
type modulation struct{ scale, gate *ggml.Tensor }

// sequence is the tokens of one guidance pass, or those of the references.
type sequence struct {
	x                      *ggml.Tensor // [tokens, width]
	cos, sin               *ggml.Tensor // RoPE's tables
	spans                  []ggml.Span
	attention, feedForward modulation
}

func (t *transformer) newSequence(x *ggml.Tensor, l layout, m [2]modulation) sequence {
	cos, sin := t.config.RoPE(l.positions)
	return sequence{x, cos, sin, l.spans, m[0], m[1]}
}

// rotated applies a QKNorm and RoPE to [tokens, heads, size].
func (s *sequence) rotated(heads, norm *ggml.Tensor) *ggml.Tensor {
	return heads.RMSNorm(normEps).Mul(nn.PerChannel(norm, heads)).Autocast().InterleavedRoPE(s.cos, s.sin).Autocast()
}

// forward runs each sequence through the block, and updates it in place. cached is nil, or the keys and the values of
// the tokens before them. It returns the last sequence's own.
func (b *block) forward(sequences []sequence, cached []*ggml.Tensor) (own []*ggml.Tensor) {
	for i, s := range sequences {
		x := s.x
		h := x.LayerNorm(normEps).Mul(s.attention.scale)
		heads := func(p *nn.Projection) *ggml.Tensor {
			return p.Forward(h).RequireShape(x.Shape...).Autocast().Reshape(x.Dim(0), -1, b.QueryNorm.Len())
		}
		q := s.rotated(heads(&b.Query), b.QueryNorm)
		k := s.rotated(heads(&b.Key), b.KeyNorm)
		v := heads(&b.Value)
		own = []*ggml.Tensor{k, v}
		if cached != nil {
			k, v = ggml.Concat(0, cached[0].Autocast(), k), ggml.Concat(0, cached[1].Autocast(), v)
		}
		h = ggml.Attention(q, k, v, ggml.AttentionOptions{Spans: s.spans}).Reshape(x.Shape...)
		x = b.Out.Forward(h).RequireShape(x.Shape...).Mul(s.attention.gate).Add(x).Autocast()

		h = x.LayerNorm(normEps).Mul(s.feedForward.scale)
		gated := b.Gate.Forward(h).SiLU().Autocast()
		h = b.Down.Forward(b.Up.Forward(h).RequireShape(gated.Shape...).Mul(gated))
		sequences[i].x = h.RequireShape(x.Shape...).Mul(s.feedForward.gate).Add(x).Autocast()
	}
	return own
}

// embedText maps the text encoder's hidden states to tokens.
func (t *transformer) embedText(states *ggml.Tensor) *ggml.Tensor {
	states = states.RMSNorm(normEps).Mul(nn.PerChannel(t.TextNorm, states).Shift(1))
	return t.TextOut.Forward(t.TextIn.Forward(states).GELU())
}

// embedTime maps [timesteps, sinusoids] to what the modulations take.
func (t *transformer) embedTime(timesteps *ggml.Tensor) *ggml.Tensor {
	return t.TimeOut.Forward(t.TimeIn.Forward(timesteps).SiLU()).SiLU()
}

// modulations gives those of attention and of the feed-forward, with a row for each timestep.
func (t *transformer) modulations(time *ggml.Tensor) (both [2]modulation) {
	width := time.Dim(1)
	vectors := t.Modulation.Forward(time).RequireShape(time.Dim(0), 4*width)
	for i := range both {
		scale, gate := vectors.Slice(1, 2*i*width, (2*i+1)*width), vectors.Slice(1, (2*i+1)*width, (2*i+2)*width)
		both[i] = modulation{scale.Shift(1), gate.Scale(2).Sigmoid().Scale(2).Shift(-1)} // tanh
	}
	return both
}

// layout is where the tokens of a sequence lie.
type layout struct {
	spans     []ggml.Span
	positions []mmdit.Position
	next      int // the position of what follows
}

func (l *layout) addText(tokens int) {
	l.spans = append(l.spans, ggml.Span{Tokens: tokens, Causal: true})
	l.positions = append(l.positions, diagonal(l.next, tokens)...)
	l.next += tokens
}

func (l *layout) addImage(rows, columns int) {
	l.spans = append(l.spans, ggml.Span{Tokens: rows * columns})
	l.positions = append(l.positions, centered(l.next, rows, columns)...)
	l.next += max(rows, columns)
}

// prefill gives each block's keys and values for a prefix of text and references, in turns. text has all of its text's
// tokens, and each of references is [tokens, channels].
func (t *transformer) prefill(prefix layout, text *ggml.Tensor, references []*ggml.Tensor) (cache []*ggml.Tensor) {
	var parts []*ggml.Tensor
	used := 0
	for i, reference := range references {
		tokens := prefix.spans[2*i].Tokens
		parts = append(parts, text.Slice(0, used, used+tokens).Autocast(), t.ImageIn.Forward(reference).Autocast())
		used += tokens
	}
	zero := mmdit.Timestep(0)([]float64{0})[:sinusoids]
	m := t.modulations(t.embedTime(ggml.Const(zero, 1, sinusoids)))
	sequences := []sequence{t.newSequence(ggml.Concat(0, parts...), prefix, m)}
	for i := range t.Blocks {
		cache = append(cache, t.Blocks[i].forward(sequences, nil)...)
	}
	return cache
}

// denoise gives x0 of a latent [rows·columns, channels] for each pass's prompt. They follow a prefix, which may be empty,
// and whose cache is then nil.
//
// A prompt's keys and values do not change between steps either. But its tokens are few beside the image's, and without
// references the weights then go to the device for one graph alone.
func (t *transformer) denoise(latent, timestep *ggml.Tensor, columns int, prompts []*ggml.Tensor, prefix layout, cache []*ggml.Tensor) (x0 []*ggml.Tensor) {
	tokens := latent.Dim(0)
	time := t.embedTime(timestep.Slice(0, 0, 2*sinusoids).Reshape(2, sinusoids)) // the step's, and 0
	m, image := t.modulations(time), t.ImageIn.Forward(latent).Autocast()
	passes := make([]sequence, len(prompts))
	for i, prompt := range prompts {
		l := layout{next: prefix.next}
		l.addText(prompt.Dim(0))
		l.addImage(tokens/columns, columns)
		rows := append(slices.Repeat([]int32{1}, prompt.Dim(0)), make([]int32, tokens)...)
		index := ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](rows), len(rows))
		perToken := func(m modulation) modulation { return modulation{m.scale.Rows(index), m.gate.Rows(index)} }
		passes[i] = t.newSequence(ggml.Concat(0, prompt.Autocast(), image), l, [2]modulation{perToken(m[0]), perToken(m[1])})
	}
	for i := range t.Blocks {
		if cache == nil {
			t.Blocks[i].forward(passes, nil)
		} else {
			t.Blocks[i].forward(passes, cache[2*i:])
		}
	}
	scale := t.OutScale.Forward(time.Slice(0, 0, 1)).Shift(1).RequireShape(1, image.Dim(1))
	minusSigma := timestep.Slice(0, 2*sinusoids, 2*sinusoids+1).Scale(-1)
	for _, pass := range passes {
		x := pass.x.Slice(0, pass.x.Dim(0)-tokens, pass.x.Dim(0)).LayerNorm(normEps).Mul(scale)
		x0 = append(x0, t.Out.Forward(x).RequireShape(latent.Shape...).Mul(minusSigma).Add(latent))
	}
	return x0
}
