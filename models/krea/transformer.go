package krea

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
)

const normEps = 1e-5

// transformer is a single-stream DiT, bound under diffusers' names. Its residuals may pass F16's range, but not that of
// the BF16 that Autocast stores.
type transformer struct {
	// The text encoder's states of several layers become one sequence: the first blocks attend across the layers of
	// each token, a weighted sum merges the layers, and the next blocks attend across the tokens.
	LayerBlocks []block      `weight:"text_fusion.layerwise_blocks"`
	LayerMix    *ggml.Tensor `weight:"text_fusion.projector.weight"` // [1, layers]
	TextBlocks  []block      `weight:"text_fusion.refiner_blocks"`
	TextNorm    norm         `weight:"txt_in.norm"`
	TextIn      mlp          `weight:"txt_in"`

	ImageIn    nn.Linear        `weight:"img_in"`
	Time       mlp              `weight:"time_embed"`
	Modulation nn.Linear        `weight:"time_mod_proj"` // for all blocks
	Blocks     []modulatedBlock `weight:"transformer_blocks"`

	OutTable *ggml.Tensor `weight:"final_layer.scale_shift_table"`
	OutNorm  norm         `weight:"final_layer.norm"`
	Out      nn.Linear    `weight:"final_layer.linear"`

	rope mmdit.Config
}

type mlp struct {
	First  nn.Linear `weight:"linear_1"`
	Second nn.Linear `weight:"linear_2"`
}

func (m *mlp) forward(x *ggml.Tensor) *ggml.Tensor {
	return m.Second.Forward(m.First.Forward(x).GELU())
}

// norm is an RMSNorm whose gain is stored less 1.
type norm struct {
	Weight *ggml.Tensor `weight:"weight"`
}

func (n norm) forward(x *ggml.Tensor) *ggml.Tensor {
	gain := nn.PerChannel(n.Weight, x).Shift(1)
	return x.RMSNorm(normEps).Mul(gain)
}

// modulated gives the norm with adaLN's scale and shift, which are the rows of vectors from first on.
func (n norm) modulated(vectors *ggml.Tensor, first int) func(x *ggml.Tensor) *ggml.Tensor {
	gain, shift := row(vectors, first).Shift(1).Mul(nn.PerChannel(n.Weight, vectors).Shift(1)), row(vectors, first+1)
	return func(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(normEps).Mul(gain).Add(shift) }
}

func row(matrix *ggml.Tensor, i int) *ggml.Tensor { return matrix.Slice(0, i, i+1) }

type block struct {
	AttentionNorm norm `weight:"norm1"`
	// Attention has grouped queries, a QKNorm, and a sigmoid gate on its result.
	Query         nn.Projection `weight:"attn.to_q"`
	Key           nn.Projection `weight:"attn.to_k"`
	Value         nn.Projection `weight:"attn.to_v"`
	QueryNorm     norm          `weight:"attn.norm_q"`
	KeyNorm       norm          `weight:"attn.norm_k"`
	AttentionGate nn.Projection `weight:"attn.to_gate"`
	Out           nn.Projection `weight:"attn.to_out.0"`

	FeedForwardNorm norm          `weight:"norm2"`
	Gate            nn.Projection `weight:"ff.gate"`
	Up              nn.Projection `weight:"ff.up"`
	Down            nn.Projection `weight:"ff.down"`
}

// attend takes h [tokens, width], or [tokens, sequences, width], whose sequences then count as more heads. rotate, unless
// nil, is RoPE.
func (b *block) attend(h *ggml.Tensor, rotate func(*ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	b.Query.Weight.RequireShape(h.Dim(-1), h.Dim(-1))
	heads := func(p *nn.Projection) *ggml.Tensor {
		return p.Forward(h).Autocast().Reshape(h.Dim(0), -1, b.QueryNorm.Weight.Len())
	}
	positioned := func(p *nn.Projection, n norm) *ggml.Tensor {
		x := n.forward(heads(p)).Autocast()
		if rotate == nil {
			return x
		}
		return rotate(x)
	}
	q, k := positioned(&b.Query, b.QueryNorm), positioned(&b.Key, b.KeyNorm)
	attended := ggml.Attention(q, k, heads(&b.Value), ggml.AttentionOptions{}).Autocast().Reshape(h.Shape...)
	gated := b.AttentionGate.Forward(h).RequireShape(h.Shape...).Sigmoid().Mul(attended)
	return b.Out.Forward(gated).RequireShape(h.Shape...)
}

func (b *block) feedForward(h *ggml.Tensor) *ggml.Tensor {
	gate := b.Gate.Forward(h).SiLU().Autocast()
	return b.Down.Forward(b.Up.Forward(h).RequireShape(gate.Shape...).Mul(gate)).RequireShape(h.Shape...)
}

// forward is the block as the text has it. Like the text encoder's, its residuals stay in F32.
func (b *block) forward(x *ggml.Tensor) *ggml.Tensor {
	x = b.attend(b.AttentionNorm.forward(x), nil).Add(x)
	return b.feedForward(b.FeedForwardNorm.forward(x)).Add(x)
}

// fuseText maps the text encoder's states, each [tokens, its width], to the prompt embeddings [tokens, width].
func (t *transformer) fuseText(states []*ggml.Tensor) *ggml.Tensor {
	x := ggml.Concat(0, states...).Reshape(len(states), states[0].Dim(0), -1)
	for i := range t.LayerBlocks {
		x = t.LayerBlocks[i].forward(x)
	}
	mix := t.LayerMix.Cast(ggml.F32).RequireShape(1, len(states))
	text := row(x, 0).Mul(mix.Slice(1, 0, 1))
	for i := 1; i < len(states); i++ {
		text = row(x, i).Mul(mix.Slice(1, i, i+1)).Add(text)
	}
	text = text.Reshape(states[0].Shape...)
	for i := range t.TextBlocks {
		text = t.TextBlocks[i].forward(text)
	}
	return t.TextIn.forward(t.TextNorm.forward(text))
}

type modulatedBlock struct {
	Block block        `weight:""`
	Table *ggml.Tensor `weight:"scale_shift_table"` // a scale, a shift and a gate, twice
}

// sequence holds the text and image tokens of one guidance pass.
type sequence struct {
	x      *ggml.Tensor // [tokens, width]
	rotate func(*ggml.Tensor) *ggml.Tensor
}

// forward runs each guidance pass through the block, and updates it in place.
func (m *modulatedBlock) forward(passes []sequence, modulation *ggml.Tensor) {
	b, vectors := &m.Block, modulation.Add(m.Table.RequireShape(modulation.Shape...))
	attentionNorm, feedForwardNorm := b.AttentionNorm.modulated(vectors, 0), b.FeedForwardNorm.modulated(vectors, 3)
	for i, s := range passes {
		x := b.attend(attentionNorm(s.x), s.rotate).Mul(row(vectors, 2)).Add(s.x).Autocast()
		passes[i].x = b.feedForward(feedForwardNorm(x)).Mul(row(vectors, 5)).Add(x).Autocast()
	}
}

// sinusoids embeds a sigma, with the cosines first.
func (t *transformer) sinusoids(sigma float64) []float32 {
	return nn.Sinusoids(1000*sigma, t.Time.First.Weight.Dim(-1)/2)
}

// velocities predicts noise minus x0 of the image tokens [rows·columns, channels], for the prompt embeddings of each pass.
func (t *transformer) velocities(tokens *ggml.Tensor, columns int, sinusoids *ggml.Tensor, texts []*ggml.Tensor) (results []*ggml.Tensor) {
	image := t.ImageIn.Forward(tokens).Autocast()
	time := t.Time.forward(sinusoids.Reshape(1, -1)).RequireShape(1, image.Dim(1))
	modulation := t.Modulation.Forward(time.GELU()).Reshape(6, image.Dim(1))
	grid := mmdit.Grid(mmdit.Position{}, tokens.Dim(0)/columns, columns)
	passes := make([]sequence, len(texts))
	for i, text := range texts {
		cos, sin := t.rope.RoPE(slices.Concat(make([]mmdit.Position, text.Dim(0)), grid)) // all text is at the origin
		passes[i] = sequence{ggml.Concat(0, text.Autocast(), image), func(x *ggml.Tensor) *ggml.Tensor { return x.InterleavedRoPE(cos, sin) }}
	}
	for i := range t.Blocks {
		t.Blocks[i].forward(passes, modulation)
	}
	outNorm := t.OutNorm.modulated(time.Add(t.OutTable.RequireShape(2, image.Dim(1))), 0)
	for i, s := range passes {
		results = append(results, t.Out.Forward(outNorm(s.x.Slice(0, texts[i].Dim(0), s.x.Dim(0)))).RequireShape(tokens.Shape...))
	}
	return results
}
