package ggml_test

import (
	"errors"
	"go/parser"
	"go/token"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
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
		"interleaved rope":  {of(1, 2, 3, 4).Reshape(1, 1, 4).InterleavedRoPE(of(0, 2).Reshape(1, 1, 2), of(1, 1).Reshape(1, 1, 2)), []float32{-2, 1, 2, 11}},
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

// With queries of 0 every score is its bias, so each result is a weighted mean of the values 1 to 4.
func TestAttentionOptionsOnKnownValues(t *testing.T) {
	type options = ggml.AttentionOptions
	of := func(values ...float32) tensor { return ggml.Const(values, len(values)) }
	ln3, minusInfinity := float32(math.Log(3)), float32(math.Inf(-1))
	values := of(1, 2, 3, 4).Reshape(4, 1, 1)
	for name, c := range map[string]struct {
		queries tensor
		options options
		want    []float32
	}{
		"scale":    {of(1), options{Scale: ln3}, []float32{(1 + 2*3 + 3*9 + 4*27) / 40.0}},
		"bias":     {of(0), options{Bias: of(ln3, 0, minusInfinity, 0)}, []float32{(3 + 2 + 4) / 5.0}},
		"key mask": {of(0, 0), options{KeyMask: of(0, 1, 0, 1)}, []float32{3, 3}},
		"no key":   {of(0, 0, 0, 0), options{Causal: true, KeyMask: of(0, 0, 1, 1)}, []float32{0, 0, 3, 3.5}},
		"spans":    {of(0, 0, 0, 0), options{Spans: []ggml.Span{{Tokens: 2}, {Tokens: 2, Causal: true}}}, []float32{1.5, 1.5, 2, 2.5}},
		"cached":   {of(0, 0, 0), options{Spans: []ggml.Span{{Tokens: 1, Causal: true}, {Tokens: 2}}}, []float32{1.5, 2.5, 2.5}},
	} {
		got := ggml.Attention(c.queries.Reshape(-1, 1, 1), values, values, c.options)
		testgraph.Near(t, name, testgraph.Run(t, got), c.want, 1e-6)
		testgraph.Near(t, name+" by the oracle", testgraph.Oracle(got), c.want, 1e-6)
	}
	byHead := options{Bias: of(0, minusInfinity, minusInfinity, 0, minusInfinity, 0, 0, 0).Reshape(2, 1, 4)}
	got := ggml.Attention(of(0, 0, 0, 0).Reshape(2, 2, 1), values, values, byHead)
	testgraph.Near(t, "bias by head", testgraph.Run(t, got), []float32{2.5, 3, 2.5, 3}, 1e-6)
	testgraph.Near(t, "bias by head, by the oracle", testgraph.Oracle(got), []float32{2.5, 3, 2.5, 3}, 1e-6)
}

func TestAttentionRefusesOptionsThatDoNotFit(t *testing.T) {
	q, k := ggml.Input("", ggml.F32, 4, 2, 8), ggml.Input("", ggml.F32, 6, 2, 8)
	for _, c := range []struct {
		options ggml.AttentionOptions
		want    string
	}{
		{ggml.AttentionOptions{Causal: true}, "cannot attend"},
		{ggml.AttentionOptions{Scale: -1}, "the scale -1"},
		{ggml.AttentionOptions{Bias: ggml.Input("", ggml.F32, 4, 2, 6)}, "cannot be added"},
		{ggml.AttentionOptions{Bias: ggml.Input("", ggml.F32, 4, 1)}, "cannot be added"},
		{ggml.AttentionOptions{KeyMask: ggml.Input("", ggml.F32, 4)}, "where [6] is needed"},
		{ggml.AttentionOptions{KeyMask: ggml.Input("", ggml.I32, 6)}, "integers"},
		{ggml.AttentionOptions{Spans: []ggml.Span{{Tokens: 3}}}, "do not divide"},
		{ggml.AttentionOptions{Spans: []ggml.Span{{Tokens: 4}, {}}}, "do not divide"},
	} {
		err := ggml.Build(func() { ggml.Attention(q, k, k, c.options) })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

// Models describe graphs, and must not come to depend on how those are compiled or how weights are stored.
func TestModelsImportNeitherTheCompilerNorTheBlockFormats(t *testing.T) {
	sources := 0
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(strings.TrimPrefix(filepath.ToSlash(path), "../"), "/")
		isModel := slices.Contains([]string{"models", "vae", "nn"}, top) && !strings.Contains(path, "modeltest")
		if err != nil || !isModel || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		sources++
		for _, imported := range file.Imports {
			if strings.Contains(imported.Path.Value, "/ggml/") {
				t.Errorf("%s imports %s", path, imported.Path.Value)
			}
		}
		return nil
	})
	if err != nil || sources == 0 {
		t.Errorf("%d sources were read: %v", sources, err)
	}
}
