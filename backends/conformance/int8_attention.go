package conformance

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// int8ScoresLimit holds where scaled scores have a standard deviation of up to 1. After the rotation a query's largest
// value is about 2.8 standard deviations, and that of 16 keys 3.7. Rounding to 127 steps then gives a score the error
// sqrt(2.8² + 3.7²) / 127 / sqrt(12) = 0.0105, which is the relative error of its weight. BF16 adds 0.003 in quadrature.
const int8ScoresLimit = 0x1p-6

func hasInt8Scores(plan *compiler.Plan) bool {
	return slices.ContainsFunc(plan.Instrs, (*compiler.Instr).Int8Scores)
}

// channels is a distribution of queries or keys: each channel is uniform around its mean.
type channels func(channel int) (mean, spread float32)

func evenChannels(spread float32) channels {
	return func(int) (float32, float32) { return 0, spread }
}

// withLarge changes every 50th channel, from the first one given.
func (others channels) withLarge(first int, mean, spread float32) channels {
	return func(channel int) (float32, float32) {
		if channel%50 == first {
			return mean, spread
		}
		return others(channel)
	}
}

// heads is BF16 [tokens, heads, size], so that the oracle sees the values that are quantized.
func (r *random) heads(of channels, shape ...int) tensor {
	return r.input(ggml.BF16, shape, func(data []byte) {
		values := make([]float32, len(data)/2)
		for i := range values {
			mean, spread := of(i % shape[2])
			values[i] = mean + spread*(2*r.numbers.Float32()-1)
		}
		ggml.BF16.Encode(data, values)
	})
}

// addInt8 adds a case that runs only with int8 scores, on the devices that have those for its head size.
func (c *cases) addInt8(name string, build func(r *random) tensor) {
	*c = append(*c, testCase{name: "int8 attention " + name, build: build, int8Scores: true})
}

func int8AttentionCases() (c cases) {
	type options = ggml.AttentionOptions
	for _, s := range []struct {
		queries, keys, heads, groups, size int
		causal                             bool
	}{
		{1, 1, 1, 1, 128, false}, {131, 67, 3, 3, 64, false}, {200, 261, 4, 2, 128, false}, {70, 3, 2, 1, 128, false},
		{135, 135, 2, 1, 64, true}, {210, 210, 1, 1, 128, true},
	} {
		c.addInt8(fmt.Sprint(s), func(r *random) tensor {
			return r.attend(s.queries, s.keys, s.heads, s.groups, s.size, options{Causal: s.causal})
		})
	}
	c.addInt8("in spans, gated and autocast", func(r *random) tensor {
		spans := []ggml.Span{{Tokens: 21, Causal: true}, {Tokens: 1}, {Tokens: 70}}
		return r.attend(92, 167, 2, 2, 128, options{Spans: spans}).Mul(r.f32(92, 2, 1)).Autocast().Copy()
	})
	c.addInt8("strided and with a scale", func(r *random) tensor {
		joint := r.between(ggml.BF16, -2, 2, 50, 6*128+3).Slice(1, 3, 6*128+3).Reshape(50, 6, 128)
		return ggml.Attention(joint.Slice(1, 0, 2), joint.Slice(1, 2, 4), joint.Slice(1, 4, 6), options{Scale: 0.05})
	})
	c.addInt8("with scales that differ from token to token", func(r *random) tensor {
		q := r.between(ggml.F32, -3, 3, 40, 2, 128).Mul(r.f32(40, 2, 1))
		k := r.f32(300, 2, 128).Mul(r.literal(1, 0.5, 0.25).RepeatInterleave(0, 2).Repeat(0, 50).Reshape(300, 1, 1))
		k = k.Mul(r.literal(0.3, 1, 0.5, 1.2, 0.7).RepeatInterleave(0, 60).Reshape(300, 1, 1))
		return ggml.Attention(q, k, r.f32(300, 2, 128), options{})
	})

	// Trained models have a few large channels, and keys that share most of their length.
	for _, d := range []struct {
		name string
		q, k channels
	}{
		{"the same large channels", evenChannels(0.06).withLarge(3, 0, 0.6), evenChannels(1).withLarge(3, 0, 30)},
		{"other large channels", evenChannels(0.4).withLarge(3, 0, 12), evenChannels(1).withLarge(9, 0, 30)},
		{"large means in a few channels", evenChannels(1).withLarge(3, 12, 1), evenChannels(1).withLarge(3, -60, 1)},
		{"keys with a large mean", evenChannels(3), func(channel int) (float32, float32) { return float32(channel%7-3) * 10, 1 }},
		{"queries with one mean", func(int) (float32, float32) { return 1.7, 0.2 }, evenChannels(1)},
		{"channels of zeros", evenChannels(3).withLarge(3, 0, 0), evenChannels(1).withLarge(9, 0, 0)},
		{"equal keys", evenChannels(3), func(int) (float32, float32) { return 5, 0 }},
		{"queries of millions", evenChannels(3e6), evenChannels(1e-6)},
		{"keys of millions", evenChannels(1e-6), evenChannels(3e6).withLarge(3, 5e7, 3e6)},
	} {
		for _, size := range []int{64, 128} {
			c.addInt8(fmt.Sprint("with ", d.name, " ", size), func(r *random) tensor {
				return ggml.Attention(r.heads(d.q, 40, 1, size), r.heads(d.k, 150, 1, size), r.huge(150, 1, size).Scale(20), options{})
			})
		}
	}
	c.addInt8("with scores of trillions", func(r *random) tensor { // each query picks its own key
		x := r.heads(evenChannels(3e6), 70, 1, 128)
		return ggml.Attention(x, x, r.huge(70, 1, 128), options{})
	})
	return c
}

// int8AttentionProbes have more than one tile of queries, and keys that go round the stages and end in a ragged block.
func int8AttentionProbes() (c cases) {
	for _, size := range []int{64, 128} {
		c.addInt8(fmt.Sprint(size), func(r *random) tensor {
			q, k := r.heads(evenChannels(3), 197, 2, size), r.heads(evenChannels(1).withLarge(3, 20, 1), 300, 1, size)
			return ggml.Attention(q, k, r.huge(300, 1, size), ggml.AttentionOptions{})
		})
	}
	return c
}
