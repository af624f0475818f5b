package conformance

import (
	"fmt"
	"math"

	"github.com/reel/reel/ggml"
)

func attentionCases() (c cases) {
	for _, s := range []struct {
		queries, keys, heads, groups, size int
		causal                             bool
	}{
		{1, 1, 1, 1, 64, false}, {131, 67, 3, 3, 64, false}, {70, 300, 2, 2, 128, false}, {129, 64, 2, 1, 32, false},
		{1, 1, 2, 1, 256, true}, {101, 101, 4, 2, 256, true}, {290, 290, 1, 1, 128, true}, {135, 135, 2, 2, 64, true},
		{33, 77, 2, 2, 40, false}, {20, 35, 1, 1, 512, false}, {9, 11, 2, 2, 7, false}, {200, 520, 3, 1, 72, false},
		{65, 77, 2, 2, 80, false}, {64, 70, 2, 2, 160, false}, {70, 50, 2, 1, 384, false}, {67, 67, 1, 1, 264, true},
	} {
		c.add(fmt.Sprint("attention ", s), func(r *random) tensor {
			q, k := r.between(ggml.F32, -3, 3, s.queries, s.heads, s.size), r.f32(s.keys, s.groups, s.size)
			return ggml.Attention(q, k, r.huge(s.keys, s.groups, s.size), ggml.AttentionOptions{Causal: s.causal})
		})
	}
	c.add("attention with scores that overflow exp", func(r *random) tensor {
		q, k := r.between(ggml.BF16, 4, 6, 9, 1, 64), r.between(ggml.BF16, 3, 4, 333, 1, 64)
		return ggml.Attention(q, k, r.f32(333, 1, 64), ggml.AttentionOptions{})
	})
	c.add("attention with scores that keep rising", func(r *random) tensor {
		k := r.between(ggml.BF16, 0, 1, 600, 1, 64).Add(r.literal(0, 1, 2, 5, 5.5, 9).RepeatInterleave(0, 100).Reshape(600, 1, 1)).Cast(ggml.BF16)
		return ggml.Attention(r.between(ggml.BF16, -0.5, 1, 40, 1, 64), k, r.f32(600, 1, 64), ggml.AttentionOptions{})
	})
	c.add("attention with a late score far above the first", func(r *random) tensor {
		k := r.between(ggml.BF16, 0, 1, 400, 1, 64).Add(r.literal(0, 0, 20, 0).RepeatInterleave(0, 100).Reshape(400, 1, 1)).Cast(ggml.BF16)
		return ggml.Attention(r.between(ggml.BF16, 0.5, 1, 20, 1, 64), k, r.f32(400, 1, 64), ggml.AttentionOptions{})
	})
	c.add("attention with a query whose scores lie far below the others'", func(r *random) tensor {
		q := r.between(ggml.BF16, 2, 3, 20, 1, 64).Mul(r.literal(1, 1, -1, 1).RepeatInterleave(0, 5).Reshape(20, 1, 1)).Cast(ggml.BF16)
		return ggml.Attention(q, r.between(ggml.BF16, 3, 4, 200, 1, 64), r.f32(200, 1, 64), ggml.AttentionOptions{})
	})
	for _, size := range []int{40, 64, 128} {
		c.add(fmt.Sprint("attention gated and autocast ", size), func(r *random) tensor {
			heads := ggml.Attention(r.f32(203, 3, size), r.f32(140, 3, size), r.f32(140, 3, size), ggml.AttentionOptions{})
			return heads.Mul(r.f32(203, 3, 1)).Autocast().Copy()
		})
	}
	c.add("attention strided and gated", func(r *random) tensor {
		joint := r.between(ggml.BF16, -2, 2, 50, 3*2, 64)
		heads := ggml.Attention(joint.Slice(1, 0, 2), joint.Slice(1, 2, 4), joint.Slice(1, 4, 6), ggml.AttentionOptions{})
		return heads.Mul(r.f32(50, 2, 1).Sigmoid()).Reshape(50, 128)
	})
	return c
}

// attend makes random operands, with values that overflow F16, and applies attention to them.
func (r *random) attend(queries, keys, heads, groups, size int, options ggml.AttentionOptions) tensor {
	q := r.between(ggml.F32, -3, 3, queries, heads, size)
	return ggml.Attention(q, r.f32(keys, groups, size), r.huge(keys, groups, size), options)
}

// keyMask has 1 for the keys from start up to end, and 0 for the others.
func (r *random) keyMask(keys, start, end int) tensor {
	mask := make([]float32, keys)
	for key := start; key < end; key++ {
		mask[key] = 1
	}
	return r.literal(mask...)
}

// attentionBiasCases have a scale, a bias or a key mask. The head sizes reach every kernel that adds biases.
func attentionBiasCases() (c cases) {
	type options = ggml.AttentionOptions
	c.add("attention with a scale", func(r *random) tensor { return r.attend(70, 90, 2, 2, 64, options{Scale: 0.03}) })
	c.add("attention with a bias as T5's", func(r *random) tensor {
		const tokens, heads, buckets = 75, 3, 32
		bias := r.weight(ggml.F16, buckets, heads).Rows(r.index(tokens*tokens, buckets)).Scale(4)
		bias = bias.Reshape(tokens, tokens, heads).Permute(2, 0, 1)
		q, k := r.between(ggml.BF16, -1, 1, tokens, heads, 64), r.between(ggml.BF16, -1, 1, tokens, heads, 64)
		return ggml.Attention(q, k, r.huge(tokens, heads, 64), options{Scale: 1, Bias: bias, KeyMask: r.keyMask(tokens, 0, 61)})
	})
	for i, s := range []struct {
		size int
		bias []int
	}{
		{64, []int{4, 67, 131}}, {128, []int{67, 131}}, {256, []int{4, 1, 131}}, {40, []int{131}}, {7, []int{1, 67, 131}},
	} {
		c.add(fmt.Sprint("attention with a bias ", s), func(r *random) tensor {
			return r.attend(67, 131, 4, 2, s.size, options{Bias: r.between(floatTypes[i%3], -4, 4, s.bias...)})
		})
	}
	c.add("attention with a bias that is a strided view", func(r *random) tensor {
		bias := r.between(ggml.F32, -4, 4, 70, 2, 95).Slice(2, 3, 93).Permute(1, 0, 2)
		return r.attend(70, 90, 2, 2, 64, options{Bias: bias})
	})
	c.add("attention with a bias that is flipped", func(r *random) tensor {
		return r.attend(9, 20, 2, 2, 64, options{Bias: r.between(ggml.F32, -4, 4, 2, 9, 20).Flip(1)})
	})
	c.add("attention with a bias and one key", func(r *random) tensor { return r.attend(5, 1, 2, 1, 64, options{Bias: r.f32(2, 5, 1)}) })

	// The masks hide whole blocks of keys, before and after those that count.
	for _, size := range []int{64, 128} {
		c.add(fmt.Sprint("attention with a key mask ", size), func(r *random) tensor {
			return r.attend(40, 400, 2, 1, size, options{KeyMask: r.keyMask(400, 259, 301)})
		})
		c.add(fmt.Sprint("attention with a mask of every key ", size), func(r *random) tensor {
			return r.attend(20, 70, 1, 1, size, options{KeyMask: r.keyMask(70, 0, 0)})
		})
	}
	c.add("attention with a causal mask and left padding", func(r *random) tensor { // the first queries see no key
		return r.attend(150, 150, 2, 1, 64, options{Causal: true, KeyMask: r.keyMask(150, 70, 150)})
	})
	for _, low := range []float32{float32(math.Inf(-1)), -math.MaxFloat32, -1e15, -1e4} {
		c.add(fmt.Sprint("attention with a bias of ", low), func(r *random) tensor {
			const queries, keys = 6, 300
			bias := make([]float32, queries*keys)
			for i := range bias {
				query, key := i/keys, i%keys
				hidesAll := query == 5 && low <= ggml.MaskingBias
				if key < 67*query%keys || hidesAll {
					bias[i] = low
				}
			}
			return r.attend(queries, keys, 2, 2, 64, options{Bias: r.literal(bias...).Reshape(queries, keys)})
		})
	}
	return c
}

// attentionSpanCases are block-causal, as Qwen-Image is over its text and images.
func attentionSpanCases() (c cases) {
	const queries = 233
	spans := []ggml.Span{{Tokens: 21, Causal: true}, {Tokens: 70}, {Tokens: 1}, {Tokens: 9, Causal: true}, {Tokens: 132}}
	for _, cached := range []int{0, 75} {
		keys := cached + queries
		c.add(fmt.Sprint("attention in spans after cached keys ", cached), func(r *random) tensor {
			return r.attend(queries, keys, 2, 1, 128, ggml.AttentionOptions{Spans: spans})
		})
		c.add(fmt.Sprint("attention in spans, gated and autocast, after cached keys ", cached), func(r *random) tensor {
			heads := r.attend(queries, keys, 3, 3, 40, ggml.AttentionOptions{Spans: spans})
			return heads.Mul(r.f32(queries, 3, 1)).Autocast().Copy()
		})
		c.add(fmt.Sprint("attention in spans with a bias and a mask after cached keys ", cached), func(r *random) tensor {
			options := ggml.AttentionOptions{Spans: spans, Bias: r.f32(2, queries, keys), KeyMask: r.keyMask(keys, 5, keys-30)}
			return r.attend(queries, keys, 2, 2, 64, options)
		})
	}
	return c
}
