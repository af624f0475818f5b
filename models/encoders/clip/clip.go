// Package clip is the text encoder of CLIP and OpenCLIP, and the syntax of the prompts that people write for it.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package clip

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Encoder is a causal transformer over a chunk of tokens.
type Encoder struct {
	Tokens    *ggml.Tensor `weight:"token_embedding.weight"`
	Positions *ggml.Tensor `weight:"position_embedding.weight"`
	Layers    []layer      `weight:"encoder.layers"`
	Norm      nn.LayerNorm `weight:"final_layer_norm"`
	// Files have the pooled output's projection as [out, in], as OpenCLIP's [in, out], or not at all.
	Projection *nn.Projection `weight:"text_projection"`
	Transposed *ggml.Tensor   `weight:"transposed_projection,optional"`

	heads     int
	quickGELU bool
}

type layer struct {
	AttentionNorm nn.LayerNorm `weight:"layer_norm1"`
	// A layer has either the fused projection or the other three.
	Fused *nn.Linear `weight:"self_attn.in_proj"`
	Query *nn.Linear `weight:"self_attn.q_proj"`
	Key   *nn.Linear `weight:"self_attn.k_proj"`
	Value *nn.Linear `weight:"self_attn.v_proj"`
	Out   nn.Linear  `weight:"self_attn.out_proj"`

	MLPNorm nn.LayerNorm `weight:"layer_norm2"`
	Up      nn.Linear    `weight:"mlp.fc1"`
	Down    nn.Linear    `weight:"mlp.fc2"`
}

// Width returns the hidden size.
func (e *Encoder) Width() int { return e.Tokens.Shape[1] }

// States gives the hidden states [ChunkLength, width] before the first layer and after each. The first token's
// grow to hundreds of times the others', so they stay in F32.
func (e *Encoder) States(chunk []int32) []*ggml.Tensor { return e.StatesWith(chunk, nil) }

// StatesWith takes this encoder's table of models.Tokens.Learned, or nil.
func (e *Encoder) StatesWith(chunk []int32, learned *ggml.Tensor) []*ggml.Tensor {
	x := e.Tokens.Rows(indices(chunk))
	if learned != nil {
		rows := make([]int32, len(chunk)) // of x, and after those of learned
		for i, id := range chunk {
			rows[i] = int32(i)
			if id < 0 {
				rows[i] = int32(len(chunk)) - 1 - id
			}
		}
		x = ggml.Concat(0, x, learned).Rows(indices(rows))
	}
	states := []*ggml.Tensor{x.Add(e.Positions.RequireShape(x.Shape...))}
	for i := range e.Layers {
		states = append(states, e.forward(&e.Layers[i], states[i]))
	}
	return states
}

func indices(values []int32) *ggml.Tensor {
	return ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](values), len(values))
}

func (e *Encoder) forward(l *layer, x *ggml.Tensor) *ggml.Tensor {
	q, k, v := l.project(l.AttentionNorm.Forward(x))
	split := func(t *ggml.Tensor) *ggml.Tensor { return t.RequireShape(x.Shape...).Reshape(x.Dim(0), e.heads, -1) }
	h := ggml.Attention(split(q), split(k), split(v), ggml.AttentionOptions{Causal: true})
	x = x.Add(l.Out.Forward(h.Reshape(x.Shape...)))
	hidden := l.Up.Forward(l.MLPNorm.Forward(x))
	if e.quickGELU {
		const slope = 1.702 // t·sigmoid(slope·t), in a form that fuses
		return x.Add(l.Down.Forward(hidden.Scale(slope).SiLU().Scale(1 / slope)))
	}
	return x.Add(l.Down.Forward(hidden.ExactGELU()))
}

func (l *layer) project(x *ggml.Tensor) (q, k, v *ggml.Tensor) {
	if l.Fused == nil {
		return l.Query.Forward(x), l.Key.Forward(x), l.Value.Forward(x)
	}
	n := x.Dim(1)
	all := l.Fused.Forward(x).RequireShape(x.Dim(0), 3*n)
	return all.Slice(1, 0, n), all.Slice(1, n, 2*n), all.Slice(1, 2*n, 3*n)
}

// CanPool reports whether the file had the projection that Pool needs.
func (e *Encoder) CanPool() bool { return e.Projection != nil || e.Transposed != nil }

// Pool returns a chunk's pooled embedding [1, width], from the last of its States and the position of its end token.
func (e *Encoder) Pool(last *ggml.Tensor, end int) *ggml.Tensor {
	x := e.Norm.Forward(last.Slice(0, end, end+1))
	if e.Projection != nil {
		return e.Projection.Forward(x)
	}
	return x.MatMul(e.Transposed.Permute(1, 0))
}
