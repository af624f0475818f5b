package wan

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const (
	patch       = 2   // latent cells along each side of a token
	frequencies = 128 // of the timestep's sinusoids
	normEps     = 1e-6
)

// transformer is a DiT with cross-attention to the text. It is bound under the original tensor names.
type transformer struct {
	Patches  nn.Linear `weight:"patch_embedding"` // [width, channels, 1, patch, patch]
	TextIn   nn.Linear `weight:"text_embedding.0"`
	TextOut  nn.Linear `weight:"text_embedding.2"`
	TimeIn   nn.Linear `weight:"time_embedding.0"`
	TimeOut  nn.Linear `weight:"time_embedding.2"`
	ForBlock nn.Linear `weight:"time_projection.1"`
	Blocks   []block   `weight:"blocks"`

	OutModulation *ggml.Tensor `weight:"head.modulation"`
	Out           nn.Linear    `weight:"head.head"`

	headSize int
}

type block struct {
	Modulation *ggml.Tensor `weight:"modulation"` // shift, scale and gate, of self-attention and then of the feed-forward
	Self       attention    `weight:"self_attn"`
	CrossNorm  nn.LayerNorm `weight:"norm3"`
	Cross      attention    `weight:"cross_attn"`
	Up         nn.Linear    `weight:"ffn.0"`
	Down       nn.Linear    `weight:"ffn.2"`
}

// attention normalizes its queries and keys over all heads at once.
type attention struct {
	Query     nn.Linear    `weight:"q"`
	Key       nn.Linear    `weight:"k"`
	Value     nn.Linear    `weight:"v"`
	Out       nn.Linear    `weight:"o"`
	QueryNorm *ggml.Tensor `weight:"norm_q.weight"`
	KeyNorm   *ggml.Tensor `weight:"norm_k.weight"`
}

// forward splits the queries and the keys into heads with a function, which may also rotate them.
func (a *attention) forward(x, context *ggml.Tensor, heads func(*ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	project := func(l *nn.Linear, norm, x *ggml.Tensor) *ggml.Tensor {
		y := l.Forward(x).Autocast()
		return heads(y.RMSNorm(normEps).Mul(nn.PerChannel(norm, y)).Autocast())
	}
	q, k := project(&a.Query, a.QueryNorm, x), project(&a.Key, a.KeyNorm, context)
	v := a.Value.Forward(context).Autocast().Reshape(k.Shape...)
	return a.Out.Forward(ggml.Attention(q, k, v, ggml.AttentionOptions{}).Reshape(x.Shape...)).RequireShape(x.Shape...)
}

// rotary gives the function that splits a grid's tokens into heads, and rotates those by their frame, row and column.
func (t *transformer) rotary(frames, rows, columns int) func(*ggml.Tensor) *ggml.Tensor {
	pairs, inSpace := t.headSize/2, t.headSize/6
	var tables []*ggml.Tensor
	for axis, count := range []int{pairs - 2*inSpace, inSpace, inSpace} {
		shape := []int{1, 1, 1, count}
		shape[axis] = []int{frames, rows, columns}[axis]
		angles := make([]float32, shape[axis]*count)
		for i := range angles {
			angles[i] = float32(float64(i/count) * math.Pow(10000, -float64(i%count)/float64(count)))
		}
		tables = append(tables, ggml.Const(angles, shape...).Broadcast(frames, rows, columns, count))
	}
	angles := ggml.Concat(3, tables...).Reshape(-1, 1, pairs)
	cos, sin := angles.Cos().Autocast(), angles.Sin().Autocast()
	return func(x *ggml.Tensor) *ggml.Tensor {
		return x.Reshape(x.Dim(0), -1, t.headSize).InterleavedRoPE(cos, sin)
	}
}

// sinusoids embeds a timestep, which runs from 0 to 1000 at pure noise.
func sinusoids(timestep float64) []float32 { return nn.Sinusoids(timestep, frequencies) }

// velocities predicts the noise minus x0 for the prompt embeddings of each guidance pass, as [frames, rows, columns,
// latent channels]. The input has that grid too. The tokens that are held get the timestep 0.
func (t *transformer) velocities(input, timestep *ggml.Tensor, held []bool, prompts []*ggml.Tensor) (results []*ggml.Tensor) {
	frames, rows, columns, channels := input.Dim(0), input.Dim(1)/patch, input.Dim(2)/patch, input.Dim(3)
	tokens, width := frames*rows*columns, t.Patches.Bias.Len()

	timesteps := timestep.Reshape(1, -1)
	var index *ggml.Tensor
	if held != nil {
		timesteps = ggml.Concat(0, timesteps, ggml.Const(sinusoids(0), 1, 2*frequencies))
		own := make([]int32, tokens)
		for token, clean := range held {
			if clean {
				own[token] = 1
			}
		}
		index = ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](own), tokens)
	}
	time := t.TimeOut.Forward(t.TimeIn.Forward(timesteps).SiLU())
	forBlock := t.ForBlock.Forward(time.SiLU()).Reshape(time.Dim(0), 6, width)

	patches := input.Reshape(frames*rows, patch, columns, patch, channels).Permute(0, 2, 4, 1, 3).Reshape(tokens, -1)
	kernel := t.Patches.Weight.Reshape(width, channels*patch*patch)
	passes := slices.Repeat([]*ggml.Tensor{patches.MatMul(kernel).Add(t.Patches.Bias).Autocast()}, len(prompts))
	texts := make([]*ggml.Tensor, len(prompts))
	for i, prompt := range prompts {
		texts[i] = t.TextOut.Forward(t.TextIn.Forward(prompt).GELU())
	}

	rotated := t.rotary(frames, rows, columns)
	plain := func(x *ggml.Tensor) *ggml.Tensor { return x.Reshape(x.Dim(0), -1, t.headSize) }
	for _, b := range t.Blocks {
		m := nn.NewModulation(forBlock.Add(b.Modulation.Cast(ggml.F32).Reshape(6, width)), index)
		for i, x := range passes {
			h := m.Apply(x.LayerNorm(normEps), 0, 1).Autocast()
			x = m.Gate(b.Self.forward(h, h, rotated), 2).Add(x).Autocast()
			h = x.LayerNorm(normEps).Mul(nn.PerChannel(b.CrossNorm.Weight, x)).Add(nn.PerChannel(b.CrossNorm.Bias, x))
			// With a copy of the text for each block, int8 balances that block's weights alone, and not all blocks' at once.
			x = b.Cross.forward(h, texts[i].Autocast(), plain).Add(x).Autocast()
			h = b.Down.Forward(b.Up.Forward(m.Apply(x.LayerNorm(normEps), 3, 4)).GELU()).RequireShape(x.Shape...)
			passes[i] = m.Gate(h, 5).Add(x).Autocast()
		}
	}

	m := nn.NewModulation(time.Reshape(-1, 1, width).Add(t.OutModulation.Cast(ggml.F32).Reshape(2, width)), index)
	for _, x := range passes {
		y := t.Out.Forward(m.Apply(x.LayerNorm(normEps), 0, 1)).Reshape(frames*rows, columns, patch, -1)
		results = append(results, y.Permute(0, 2, 1, 3).Reshape(frames, rows*patch, columns*patch, -1))
	}
	return results
}
