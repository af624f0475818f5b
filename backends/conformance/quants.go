package conformance

import (
	"fmt"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

// quantCases has weights whose scales lie beside their codes.
func quantCases() (c cases) {
	const rows, cols = 141, 512
	for _, format := range []struct {
		name          string
		codes, scales ggml.Type
		quant         ggml.Quant
	}{
		{"FP8 with one scale", ggml.F8E4M3, ggml.F32, ggml.Quant{BlockRows: rows, BlockCols: cols}},
		{"FP8 by rows", ggml.F8E5M2, ggml.BF16, ggml.Quant{BlockRows: 1, BlockCols: cols}},
		{"FP8 by blocks", ggml.F8E4M3, ggml.F32, ggml.Quant{BlockRows: 128, BlockCols: 128}},
		{"FP8 by ragged blocks", ggml.F8E4M3, ggml.F32, ggml.Quant{BlockRows: 64, BlockCols: 96}},
		{"int8", ggml.I8, ggml.F32, ggml.Quant{BlockRows: 1, BlockCols: cols}},
		{"int8 convrot", ggml.I8, ggml.F32, ggml.Quant{BlockRows: 1, BlockCols: cols, Rotation: 256}},
		{"NVFP4", ggml.F4E2M1, ggml.F8E4M3, ggml.Quant{BlockRows: 1, BlockCols: 16, Tiled: true}},
		{"MXFP8", ggml.F8E4M3, ggml.F8E8M0, ggml.Quant{BlockRows: 1, BlockCols: 32, Tiled: true}},
	} {
		weight := func(r *random) tensor {
			w, q := r.weight(format.codes, rows, cols), format.quant
			down, across := q.ScaleGrid(rows, cols)
			if q.Tiled {
				down, across = ggml.TiledSize(down, across)
			}
			q.Scales = r.weight(format.scales, down, across)
			if format.codes == ggml.F4E2M1 {
				q.Global = r.weight(ggml.F32)
			}
			if format.codes == ggml.F4E2M1 || q.Rotation > 0 {
				q.ColumnScales = r.weight(ggml.BF16, cols)
			}
			w.Quant = &q
			return w
		}
		c.add("matmul of "+format.name, func(r *random) tensor { return r.f32(35, cols).MatMul(weight(r)).Add(r.f32(rows)) })
		c.add("8-bit matmul of "+format.name, func(r *random) tensor { return r.f32(129, cols).MatMul(weight(r)) })
		c.add("rows of "+format.name, func(r *random) tensor { return weight(r).Rows(r.index(7, rows)) })
		c.add("transposed "+format.name, func(r *random) tensor { return weight(r).Permute(1, 0).Add(r.f32(rows)) })
	}
	return c
}

// outlierCases plant what trained networks have: a few channels, or a few tokens, that are thousands of times larger
// than the others. The other operand makes up for them, so the result shows whether the small values have survived.
// FP8 makes no such promise, and is left out of them.
func outlierCases() (c cases) {
	const tokens, width, out = 130, 1024, 128
	for _, factor := range []float32{64, 16384} {
		for _, t := range []ggml.Type{ggml.BF16, ggml.Q8_0} {
			c.add(fmt.Sprint("matmul with outlier channels ", factor, " ", t), func(r *random) tensor {
				x := r.f32(tokens, width).Mul(r.literal(planted(width, factor)...))
				return x.MatMul(r.stored(t, planted(width, 1/factor), out))
			})
			c.add(fmt.Sprint("matmul with outlier weights ", factor, " ", t), func(r *random) tensor {
				x := r.f32(tokens, width).Mul(r.literal(planted(width, 1/factor)...))
				return x.MatMul(r.stored(t, planted(width, factor), out))
			})
			c.add(fmt.Sprint("matmul with outlier outputs ", factor, " ", t), func(r *random) tensor {
				w := r.stored(t, planted(width, 1), out).Mul(ggml.Const(planted(out, factor), out, 1))
				return r.f32(tokens, width).MatMul(w).Mul(r.literal(planted(out, 1/factor)...))
			})
			c.add(fmt.Sprint("matmul with outlier tokens ", factor, " ", t), func(r *random) tensor {
				x := r.f32(tokens, width).Mul(r.literal(planted(tokens, factor)...).Reshape(tokens, 1))
				return x.MatMul(r.stored(t, planted(width, 1), out)).RMSNorm(0)
			})
		}
		c.add(fmt.Sprint("attention with outlier channels ", factor), func(r *random) tensor {
			large, small := r.literal(planted(64, factor)...), r.literal(planted(64, 1/factor)...)
			q, k, v := r.f32(300, 2, 64).Mul(large), r.f32(300, 2, 64).Mul(small), r.f32(300, 2, 64).Mul(large)
			return ggml.Attention(q, k, v, ggml.AttentionOptions{Causal: true}).Mul(small)
		})
		c.add(fmt.Sprint("conv with outlier channels ", factor), func(r *random) tensor {
			x := r.f32(1, 9, 8, 64).Mul(r.literal(planted(64, factor)...))
			return x.Conv(r.f32(32, 1, 3, 3, 64).Mul(r.literal(planted(64, 1/factor)...)), ggml.Window{})
		})
	}
	for i := range c {
		c[i].hasOutliers = true
	}
	return c
}

// planted is n ones, but for the factor in every 256th place from the seventh.
func planted(n int, factor float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = 1
		if i%256 == 7 {
			values[i] = factor
		}
	}
	return values
}

// stored is a weight of that many rows, with random values up to each column's magnitude, rounded to a type.
func (r *random) stored(t ggml.Type, magnitudes []float32, rows int) tensor {
	values := make([]float32, rows*len(magnitudes))
	for i := range values {
		values[i] = magnitudes[i%len(magnitudes)] * (2*r.numbers.Float32() - 1)
	}
	data := make([]byte, t.Bytes(len(values)))
	blocks.Quantize(t, data, values)
	return ggml.Weight("", t, data, rows, len(magnitudes))
}
