package ggml_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testgraph"
)

type tensor = *ggml.Tensor

// The back ends are held to the oracle. These values, worked out from the ops' definitions, hold both.
func TestOpsOnKnownValues(t *testing.T) {
	x := ggml.Const([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	of := func(values ...float32) tensor { return ggml.Const(values, len(values)) }
	for name, c := range map[string]struct {
		got  tensor
		want []float32
	}{
		"repeat":            {x.Repeat(1, 2), []float32{1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}},
		"repeat interleave": {x.RepeatInterleave(0, 2), []float32{1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}},
		"permute":           {x.Permute(1, 0).Flip(1), []float32{4, 1, 5, 2, 6, 3}},
		"pad":               {x.Slice(1, 1, 3).Pad(1, 1, 0).PadEdge(1, 0, 1), []float32{0, 2, 3, 3, 0, 5, 6, 6}},
		"mean":              {x.Mean(), []float32{2, 5}},
		"sum":               {x.SumRows(), []float32{6, 15}},
		"condense":          {of(1, 1, 1, 5, 5, 5, 2, 2, 2, 2, 2, 2).Reshape(2, 6, 1).Condense(), []float32{1, 5, 2, 2}},
		"gelu":              {of(-1, 2).ExactGELU(), []float32{-0.15865525, 1.9544997}},
		"rms":               {of(3, 4).RMSNorm(12.5), []float32{0.6, 0.8}},
		"layer":             {of(3, 7).LayerNorm(0), []float32{-1, 1}},
		"matmul":            {of(1, 0, -2).MatMul(x), []float32{-5, -8}},
		"rope":              {of(1, 2).Reshape(1, 1, 2).RoPE(of(0).Reshape(1, 1, 1), of(1).Reshape(1, 1, 1)), []float32{-2, 1}},
		"causal":            {ggml.Attention(x.Scale(0).Reshape(6, 1, 1), x.Reshape(6, 1, 1), x.Reshape(6, 1, 1), ggml.AttentionOptions{Causal: true}), []float32{1, 1.5, 2, 2.5, 3, 3.5}},
		"conv":              {x.Reshape(1, 1, 6, 1).Conv(of(1, 10).Reshape(1, 1, 1, 2, 1), ggml.Window{Stride: [3]int{2: 2}, Before: [3]int{2: 1}}), []float32{10, 32, 54}},
		"upsample":          {of(2, 4).Reshape(2, 1).Filter(of(0.5, 1, 0.5), ggml.Rate{Up: 2, Down: 1, Before: 1}), []float32{2, 3, 4, 4}},
	} {
		testgraph.Near(t, name, testgraph.Run(t, c.got), c.want, 1e-6)
		testgraph.Near(t, name+" by the oracle", testgraph.Oracle(c.got), c.want, 1e-6)
	}
}

func TestShapeErrorNamesTheLayer(t *testing.T) {
	w := ggml.Weight("buffers.3.to_q.weight", ggml.F32, nil, 8, 4)
	for want, build := range map[string]func(){
		"cannot take inputs of width 5": func() { ggml.Input("", ggml.F32, 2, 5).MatMul(w) },
		"do not fit together":           func() { ggml.Input("", ggml.F32, 2, 4).MatMul(w).GELU().Add(ggml.Input("", ggml.F32, 7)) },
		"cannot be reshaped":            func() { w.Reshape(-1, 5) },
		"has no range":                  func() { w.Slice(0, 4, 9) },
		"not a permutation":             func() { w.Permute(0, 0) },
		"too few dimensions":            func() { w.Dim(2) },
	} {
		err := ggml.Build(build)
		if shape, ok := errors.AsType[*ggml.ShapeError](err); !ok || shape.Layer != w.Name || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
