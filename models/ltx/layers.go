package ltx

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const normEps = 1e-6

func rmsNorm(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(normEps) }

// feedForward is an MLP with GELU, whose hidden size is four times the width.
type feedForward struct {
	Up   feedForwardLayer `weight:"net.0.proj"`
	Down feedForwardLayer `weight:"net.2"`
}

// feedForwardLayer has no bias in LTX-2.5's video stream. checkBiases finds one that is missing elsewhere.
type feedForwardLayer struct {
	nn.Projection
	Bias *ggml.Tensor `weight:"bias,optional"`
}

func (l *feedForwardLayer) forward(x *ggml.Tensor) *ggml.Tensor {
	y := l.Forward(x)
	if l.Bias == nil {
		return y
	}
	return y.Add(nn.PerChannel(l.Bias, y))
}

func (f *feedForward) forward(x *ggml.Tensor) *ggml.Tensor {
	return f.Down.forward(f.Up.forward(x).GELU()).RequireShape(x.Shape...)
}

// attention has a QKNorm over all heads together, and a learned sigmoid gate on each head's output.
type attention struct {
	Query     nn.Linear    `weight:"to_q"`
	Key       nn.Linear    `weight:"to_k"`
	Value     nn.Linear    `weight:"to_v"`
	QueryNorm *ggml.Tensor `weight:"q_norm.weight"`
	KeyNorm   *ggml.Tensor `weight:"k_norm.weight"`
	Gate      nn.Linear    `weight:"to_gate_logits"`
	Out       nn.Linear    `weight:"to_out.0"`
}

// forward lets x [tokens, width] attend to y [other tokens, other width], and returns the shape of x. Either RoPE may
// be nil.
func (a *attention) forward(x, y *ggml.Tensor, xRoPE, yRoPE *rope) *ggml.Tensor {
	return a.attend(x, xRoPE, func() keysAndValues { return a.project(y, yRoPE) })
}

type keysAndValues struct{ keys, values *ggml.Tensor } // [tokens, heads, head size]

func (a *attention) project(y *ggml.Tensor, yRoPE *rope) keysAndValues {
	keys := yRoPE.apply(a.qkNorm(a.Key.Forward(y), a.KeyNorm))
	return keysAndValues{keys, a.splitHeads(a.Value.Forward(y))}
}

// attend asks for the keys and values last, so that all that reads x runs while x is still in the cache.
func (a *attention) attend(x *ggml.Tensor, xRoPE *rope, source func() keysAndValues) *ggml.Tensor {
	gates := a.gates(x)
	q := xRoPE.apply(a.qkNorm(a.Query.Forward(x), a.QueryNorm))
	s := source()
	heads := ggml.Attention(q, s.keys, s.values, ggml.AttentionOptions{})
	return a.output(gates, heads).RequireShape(x.Shape...)
}

// qkNorm normalizes queries or keys [tokens, inner width], and splits them into [tokens, heads, head size].
func (a *attention) qkNorm(x, weight *ggml.Tensor) *ggml.Tensor {
	return a.splitHeads(rmsNorm(x.Autocast()).Mul(nn.PerChannel(weight, x)).Autocast())
}

// valuesOnly is self-attention with the identity for its attention map, as STG perturbs it.
func (a *attention) valuesOnly(x *ggml.Tensor) *ggml.Tensor {
	return a.output(a.gates(x), a.splitHeads(a.Value.Forward(x))).RequireShape(x.Shape...)
}

func (a *attention) splitHeads(x *ggml.Tensor) *ggml.Tensor {
	return x.Reshape(x.Dim(0), a.headCount(), -1)
}

func (a *attention) headCount() int { return a.Gate.Weight.Dim(0) }

// gates returns each head's factor from 0 to 2, as [tokens, heads, 1].
func (a *attention) gates(x *ggml.Tensor) *ggml.Tensor {
	return a.Gate.Forward(x).Sigmoid().Scale(2).Reshape(x.Dim(0), -1, 1)
}

func (a *attention) output(gates, heads *ggml.Tensor) *ggml.Tensor {
	return a.Out.Forward(heads.Mul(gates).Reshape(heads.Dim(0), -1))
}

// rope holds RoPE tables [tokens, heads, head size/2]. Every head has its own angles.
type rope struct{ cos, sin *ggml.Tensor }

// newRoPE takes each token's position on every axis, and each axis's maximum position. Unlike in the usual RoPE, the
// frequencies rise from π/2 to θ·π/2, and positions are normalized to -1..1.
func newRoPE(width, heads int, theta float64, maxPositions []float32, axes ...[]float32) *rope {
	tokens := len(axes[0])
	n := width / (2 * len(axes))
	frequencies := make([]float32, 1+n) // the first stays 0, and pads the channels that are left over
	for i := range n {
		frequencies[1+i] = float32(math.Pi / 2 * math.Pow(theta, float64(i)/float64(max(n-1, 1))))
	}
	fractions := make([]float32, 0, tokens*len(axes))
	for token := range tokens {
		for axis, positions := range axes {
			fractions = append(fractions, float32(positions[token]/maxPositions[axis]*2)-1)
		}
	}
	angles := ggml.Const(fractions, tokens, 1, len(axes)).Mul(ggml.Const(frequencies, 1+n, 1)).Reshape(tokens, -1)
	angles = angles.Slice(1, angles.Dim(1)-width/2, angles.Dim(1)).Reshape(tokens, heads, -1)
	return &rope{angles.Cos().Autocast(), angles.Sin().Autocast()}
}

// apply rotates heads [tokens, heads, head size]. A nil rope leaves them unchanged.
func (r *rope) apply(heads *ggml.Tensor) *ggml.Tensor {
	if r == nil {
		return heads
	}
	return heads.Reshape(heads.Dim(0), r.cos.Dim(1), -1).RoPE(r.cos, r.sin).Reshape(heads.Shape...)
}

// adaLNSingle embeds timesteps, and projects the embedding to the adaLN vectors that all blocks share.
type adaLNSingle struct {
	Linear1 nn.Linear `weight:"emb.timestep_embedder.linear_1"`
	Linear2 nn.Linear `weight:"emb.timestep_embedder.linear_2"`
	Linear  nn.Linear `weight:"linear"`
}

// forward maps timesteps [n] to a timestep embedding [n, 1, width] and vectors [n, count, width].
func (t *adaLNSingle) forward(timesteps *ggml.Tensor, count int) (embedding, vectors *ggml.Tensor) {
	frequencies := make([]float32, 128)
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(10000, -float64(i)/float64(len(frequencies))))
	}
	angles := timesteps.Reshape(-1, 1, 1).Mul(ggml.Const(frequencies, len(frequencies)))
	sinusoids := ggml.Concat(-1, angles.Cos(), angles.Sin())
	embedding = t.Linear2.Forward(t.Linear1.Forward(sinusoids).SiLU())
	vectors = t.Linear.Forward(embedding.SiLU())
	return embedding, vectors.Reshape(timesteps.Len(), count, embedding.Dim(-1))
}
