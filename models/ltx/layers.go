package ltx

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const normEps = 1e-6

func rms(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(normEps) }

// feedForward widens each token four times and narrows it again.
type feedForward struct {
	Up   nn.Linear `weight:"net.0.proj"`
	Down nn.Linear `weight:"net.2"`
}

func (f *feedForward) forward(x *ggml.Tensor) *ggml.Tensor {
	return f.Down.Forward(f.Up.Forward(x).GELU()).RequireShape(x.Shape...)
}

// attention normalises queries and keys over all heads together, and gates each head's result.
type attention struct {
	Query     nn.Linear    `weight:"to_q"`
	Key       nn.Linear    `weight:"to_k"`
	Value     nn.Linear    `weight:"to_v"`
	QueryGain *ggml.Tensor `weight:"q_norm.weight"`
	KeyGain   *ggml.Tensor `weight:"k_norm.weight"`
	Gate      nn.Linear    `weight:"to_gate_logits"`
	Out       nn.Linear    `weight:"to_out.0"`
}

// forward lets the tokens of x attend to those of y. Either rotation may be nil.
func (a *attention) forward(x, y *ggml.Tensor, xRope, yRope *rope) *ggml.Tensor {
	gates := a.gates(x) // first, while x is still in the cache
	q := xRope.turn(a.normedHeads(a.Query.Forward(x), a.QueryGain))
	k := yRope.turn(a.normedHeads(a.Key.Forward(y), a.KeyGain))
	return a.output(gates, ggml.Attention(q, k, a.heads(a.Value.Forward(y)), ggml.AttentionOptions{})).RequireShape(x.Shape...)
}

func (a *attention) normedHeads(x, gain *ggml.Tensor) *ggml.Tensor {
	return a.heads(rms(x.Autocast()).Mul(nn.PerChannel(gain, x)).Autocast())
}

// bypass is self-attention in which each token sees only itself.
func (a *attention) bypass(x *ggml.Tensor) *ggml.Tensor {
	return a.output(a.gates(x), a.heads(a.Value.Forward(x))).RequireShape(x.Shape...)
}

func (a *attention) heads(x *ggml.Tensor) *ggml.Tensor {
	return x.Reshape(x.Dim(0), a.headCount(), -1)
}

func (a *attention) headCount() int { return a.Gate.Weight.Dim(0) }

func (a *attention) gates(x *ggml.Tensor) *ggml.Tensor {
	return a.Gate.Forward(x).Sigmoid().Scale(2).Reshape(x.Dim(0), -1, 1)
}

func (a *attention) output(gates, heads *ggml.Tensor) *ggml.Tensor {
	return a.Out.Forward(heads.Mul(gates).Reshape(heads.Dim(0), -1))
}

// rope is a rotation in which every head has its own angles, [tokens, heads, head size/2].
type rope struct{ cos, sin *ggml.Tensor }

// newRope takes each token's position on every axis, and the positions that count as the axes' ends.
// Unlike the usual rotation, its frequencies rise, and it sees positions as fractions from -1 to 1.
func newRope(width, heads int, theta float64, ends []float32, axes ...[]float32) *rope {
	tokens, n := len(axes[0]), width/(2*len(axes))
	frequencies, fractions := make([]float32, 1+n), make([]float32, 0, tokens*len(axes))
	for i := range n { // the first stays 0, for the few channels that are left over
		frequencies[1+i] = float32(math.Pi / 2 * math.Pow(theta, float64(i)/float64(max(n-1, 1))))
	}
	for token := range tokens {
		for axis, positions := range axes {
			fractions = append(fractions, float32(positions[token]/ends[axis]*2)-1)
		}
	}
	angles := ggml.Const(fractions, tokens, 1, len(axes)).Mul(ggml.Const(frequencies, 1+n, 1)).Reshape(tokens, -1)
	angles = angles.Slice(1, angles.Dim(1)-width/2, angles.Dim(1)).Reshape(tokens, heads, -1)
	return &rope{angles.Cos().Autocast(), angles.Sin().Autocast()}
}

func (r *rope) turn(heads *ggml.Tensor) *ggml.Tensor {
	if r == nil {
		return heads
	}
	return heads.Reshape(heads.Dim(0), r.cos.Dim(1), -1).RoPE(r.cos, r.sin).Reshape(heads.Shape...)
}

// timestep turns noise levels into vectors that all blocks share.
type timestep struct {
	First  nn.Linear `weight:"emb.timestep_embedder.linear_1"`
	Second nn.Linear `weight:"emb.timestep_embedder.linear_2"`
	Rows   nn.Linear `weight:"linear"`
}

// forward maps scaled noise levels [levels] to an embedding [levels, 1, width] and vectors [levels, count, width].
func (t *timestep) forward(levels *ggml.Tensor, count int) (embedding, vectors *ggml.Tensor) {
	frequencies := make([]float32, 128)
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(10000, -float64(i)/float64(len(frequencies))))
	}
	angles := levels.Reshape(-1, 1, 1).Mul(ggml.Const(frequencies, len(frequencies)))
	embedding = t.Second.Forward(t.First.Forward(ggml.Concat(-1, angles.Cos(), angles.Sin())).SiLU())
	return embedding, t.Rows.Forward(embedding.SiLU()).Reshape(levels.Len(), count, embedding.Dim(-1))
}
