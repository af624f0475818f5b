package compiler_test

import (
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

var int8ScoresTarget = compiler.Target{MatrixType: ggml.BF16, Fuses: true, Int8HeadSizes: []int{128}, Int8Tokens: compiler.LongAttention}

func TestOnlyLongAttentionWithoutBiasesHasInt8Scores(t *testing.T) {
	const long = compiler.LongAttention
	for _, c := range []struct {
		asked, queries, keys, size int
		masked, want               bool
	}{
		{long, long, long, 128, false, true}, {0, long, long, 128, false, false},
		{long, long - 1, long, 128, false, false}, {long, long, long - 1, 128, false, false},
		{long, long, long, 64, false, false}, {long, long, long, 128, true, false},
	} {
		var options ggml.AttentionOptions
		if c.masked {
			options.KeyMask = ggml.Input("", ggml.F32, c.keys)
		}
		q, k := ggml.Input("", ggml.BF16, c.queries, 2, c.size), ggml.Input("", ggml.BF16, c.keys, 2, c.size)
		target := int8ScoresTarget
		target.Int8Tokens = c.asked
		plan := compiler.Compile(target, ggml.Attention(q, k, k, options))
		if got := slices.ContainsFunc(plan.Instrs, (*compiler.Instr).Int8Scores); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestChunksOfKeysKeepTheRunsThatShareScales(t *testing.T) {
	const tokens = 2500
	x := ggml.Input("", ggml.BF16, tokens, 8, 128)
	target := int8ScoresTarget
	target.MaxBuffer, target.MaxWork = 1<<20, 1e8
	plan := compiler.Compile(target, ggml.Attention(x, x, x, ggml.AttentionOptions{}))
	if size := plan.LargestAllocation(); size > target.MaxBuffer {
		t.Errorf("a buffer has %d bytes", size)
	}
	chunks, done := 0, 0
	for _, in := range plan.Instrs {
		if in.Op != ggml.OpQuantizeHeads || !in.Attr.Center {
			continue
		}
		if done%compiler.ScaleTokens != 0 {
			t.Errorf("a chunk starts at key %d", done)
		}
		chunks++
		done += in.In[0].Shape[0]
	}
	if chunks < 2 || done != tokens {
		t.Errorf("%d chunks have %d keys", chunks, done)
	}
}
