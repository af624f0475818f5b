package conformance

import (
	"fmt"
	"math"

	"github.com/reel/reel/ggml"
)

// int8Cases are large enough for the 8-bit matmuls, and have each way in which their operands are made.
func int8Cases() (c cases) {
	const tokens, out = 133, 136
	for _, width := range []int{192, 768} {
		for _, t := range []ggml.Type{ggml.Q8_0, ggml.F16} {
			c.add(fmt.Sprint("8-bit matmul ", t, " ", width), func(r *random) tensor {
				return r.between(ggml.BF16, -2e5, 2e5, tokens, width).MatMul(r.weight(t, out, width)).Add(r.f32(out))
			})
		}
		c.add(fmt.Sprint("8-bit matmuls of one modulated norm ", width), func(r *random) tensor {
			scale := r.f32(3, width).Rows(r.index(tokens, 3))
			x := r.f32(tokens, width).Shift(3).LayerNorm(1e-6).Mul(scale).Add(r.weight(ggml.BF16, width))
			gate := x.MatMul(r.weight(ggml.BF16, 8, width)) // it needs the norm's result in 16 bits
			narrow := x.MatMul(r.weight(ggml.Q8_0, 12, width))
			return ggml.Concat(1, gate, narrow, x.MatMul(r.weight(ggml.Q4_0, out, width)), x.MatMul(r.weight(ggml.Q4_0, 128, width)))
		})
	}
	for _, width := range []int{5120, 5376, 6144} {
		c.add(fmt.Sprint("8-bit matmul of a wide norm ", width), func(r *random) tensor { return matMulOfWideNorm(r, width) })
	}
	for _, t := range []ggml.Type{ggml.Q4_K, ggml.Q5_K, ggml.Q6_K, ggml.F8E4M3, ggml.IQ2_XS} {
		c.add(fmt.Sprint("8-bit matmul of a norm ", t), func(r *random) tensor {
			return r.f32(tokens, 256).RMSNorm(1e-6).MatMul(r.weight(t, out, 256))
		})
	}
	c.add("8-bit matmul of a gated unit with long rows", func(r *random) tensor {
		const width = 4352 // more than a group's threads hold at once
		return r.f32(128, width).SiLU().Mul(r.f32(width)).MatMul(r.weight(ggml.Q4_K, 128, width))
	})
	c.add("8-bit matmul of long rows", func(r *random) tensor {
		return r.between(ggml.BF16, -1, 1, 128, 8448).MatMul(r.weight(ggml.Q8_0, 128, 8448))
	})
	c.add("8-bit matmul of several tiles with a gated residual", func(r *random) tensor {
		y := r.between(ggml.BF16, -1, 1, 390, 272).Slice(1, 8, 264).MatMul(r.weight(ggml.Q8_0, 520, 256)).Add(r.f32(520))
		return y.Mul(r.f32(3, 520).Rows(r.index(390, 3))).Add(r.between(ggml.BF16, -1, 1, 390, 520)).Autocast().Copy()
	})
	c.add("8-bit matmul with a merged LoRA", func(r *random) tensor {
		update := r.weight(ggml.BF16, out, 128).MatMul(r.weight(ggml.BF16, 128, 128))
		return r.f32(tokens, 128).MatMul(update.Add(r.weight(ggml.Q8_0, out, 128).Autocast()).Autocast())
	})
	c.add("8-bit matmul keeps a NaN and zeros", func(r *random) tensor {
		factors := planted(tokens, float32(math.NaN()))
		factors[20] = 0
		columns := planted(256, 0)
		return r.f32(tokens, 256).Mul(r.literal(factors...).Reshape(tokens, 1)).MatMul(r.stored(ggml.Q8_0, columns, out))
	})
	return c
}

func matMulOfWideNorm(r *random, width int) tensor {
	x := r.f32(131, width).LayerNorm(1e-6).Mul(r.f32(width)).Autocast()
	return x.MatMul(r.weight(ggml.Q8_0, 128, width))
}
