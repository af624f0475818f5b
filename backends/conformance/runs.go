package conformance

import (
	"math"

	"github.com/reel/reel/ggml"
)

// These cases have a matmul or an attention whose epilogue can quantize for the next matmul. With a residual of like
// size, two 8-bit matmuls stay within the limit of one.

func perRootOf(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }

// feedForward has a GELU, or else a gated unit. The tokens repeat after 139.
func (r *random) feedForward(tokens, width, hidden, out int, gated bool) tensor {
	rows := func(cols int, size float32) tensor {
		return r.between(ggml.BF16, -size, size, 139, cols).Repeat(0, tokens/139+1).Slice(0, 0, tokens)
	}
	x := rows(width, 4*perRootOf(width)).MatMul(r.stored(ggml.Q8_0, planted(width, 1), hidden)).Add(r.f32(hidden))
	if gated {
		x = x.SiLU().Mul(rows(hidden, 2))
	} else {
		x = x.GELU()
	}
	y := x.Autocast().MatMul(r.stored(ggml.Q8_0, planted(hidden, 1), out))
	return y.Scale(perRootOf(hidden)).Add(rows(out, 1)).Autocast().Copy()
}

// attendAndProject has a gate for each head.
func (r *random) attendAndProject(queries, keys, heads, out int) tensor {
	x := r.attend(queries, keys, heads, heads/2, 128, ggml.AttentionOptions{}).Mul(r.between(ggml.F32, 0.5, 1, queries, heads, 1))
	y := x.Reshape(queries, -1).Autocast().MatMul(r.stored(ggml.Q8_0, planted(heads*128, 1), out))
	return y.Scale(perRootOf(heads * 128)).Add(r.between(ggml.F32, -1.5e4, 1.5e4, queries, out))
}

// runProbes are large enough for the kernels that take runs, on a device that poses as one of two SMs.
func runProbes() (c cases) {
	c.add("feed-forward", func(r *random) tensor { return r.feedForward(139, 128, 512, 264, false) })
	c.add("deep feed-forward", func(r *random) tensor { return r.feedForward(139, 4096, 512, 264, false) })
	c.add("attention and its projection", func(r *random) tensor { return r.attendAndProject(197, 139, 4, 456) })
	return c
}

// largeRunCases reach them on an H100.
func largeRunCases() (c cases) {
	c.add("feed-forward of 4102 tokens", func(r *random) tensor { return r.feedForward(4102, 4096, 2048, 2048, false) })
	c.add("gated feed-forward of 4102 tokens", func(r *random) tensor { return r.feedForward(4102, 256, 2048, 2048, true) })
	c.add("attention of 6140 tokens and its projection", func(r *random) tensor { return r.attendAndProject(6140, 139, 32, 2048) })
	return c
}
