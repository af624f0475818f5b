package conformance

import (
	"math"
	"slices"

	"github.com/reel/reel/ggml"
)

// These cases have a matmul or an attention whose epilogue can quantize for the next matmul. With a residual of like
// size, two 8-bit matmuls stay within the limit of one.

func perRootOf(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }

// feedForward has an activation, and perhaps a gate. That fades after 2048 values in every other token, so far that the
// next matmul must guard its sums against overflow. The tokens repeat after 139.
func (r *random) feedForward(tokens, width, hidden, out int, activation func(tensor) tensor, gated bool) tensor {
	rows := func(cols int, size float32) tensor {
		return r.between(ggml.BF16, -size, size, 139, cols).Repeat(0, tokens/139+1).Slice(0, 0, tokens)
	}
	var gate tensor
	if gated {
		fading := slices.Repeat([]float32{1}, 2*hidden)
		for i := hidden + 2048; i < len(fading); i++ {
			fading[i] = 0x1p-24
		}
		gate = rows(hidden, 2).Mul(ggml.Const(fading, 2, hidden).Repeat(0, tokens/2+1).Slice(0, 0, tokens)).Cast(ggml.BF16)
	}
	x := activation(rows(width, 4*perRootOf(width)).MatMul(r.stored(ggml.Q8_0, planted(width, 1), hidden)).Add(r.f32(hidden)))
	if gated {
		x = x.Mul(gate)
	}
	y := x.Autocast().MatMul(r.stored(ggml.Q8_0, planted(hidden, 1), out))
	return y.Scale(perRootOf(hidden)).Add(rows(out, 1)).Autocast().Copy()
}

// attendAndProject has a gate for each head.
func (r *random) attendAndProject(queries, keys, heads, size, out int) tensor {
	x := r.attend(queries, keys, heads, heads/2, size, ggml.AttentionOptions{}).Mul(r.between(ggml.F32, 0.5, 1, queries, heads, 1))
	y := x.Reshape(queries, -1).Autocast().MatMul(r.stored(ggml.Q8_0, planted(heads*size, 1), out))
	return y.Scale(perRootOf(heads * size)).Add(r.between(ggml.F32, -1.5e4, 1.5e4, queries, out))
}

// runProbes are large enough for the kernels that take runs, on a device that poses as one of two SMs.
func runProbes() (c cases) {
	c.add("feed-forward", func(r *random) tensor { return r.feedForward(139, 128, 2304, 264, tensor.GELU, true) })
	c.add("narrow feed-forward", func(r *random) tensor { return r.feedForward(139, 128, 768, 128, tensor.GELU, false) })
	c.add("attention and its projection", func(r *random) tensor { return r.attendAndProject(197, 139, 4, 128, 456) })
	c.add("heads of 64 and their projection", func(r *random) tensor { return r.attendAndProject(197, 75, 8, 64, 456) })
	return c
}

// largeRunCases reach them on an H100.
func largeRunCases() (c cases) {
	c.add("feed-forward of 4102 tokens", func(r *random) tensor { return r.feedForward(4102, 4096, 2048, 2048, tensor.GELU, false) })
	c.add("gated feed-forward of 4102 tokens", func(r *random) tensor { return r.feedForward(4102, 256, 2560, 2048, tensor.SiLU, true) })
	c.add("narrow feed-forward of 1014 tokens", func(r *random) tensor { return r.feedForward(1014, 256, 8192, 264, tensor.GELU, true) })
	c.add("attention of 6140 tokens and its projection", func(r *random) tensor { return r.attendAndProject(6140, 139, 32, 128, 2048) })
	c.add("heads of 64 for 6140 tokens and their projection", func(r *random) tensor { return r.attendAndProject(6140, 139, 32, 64, 2048) })
	return c
}
