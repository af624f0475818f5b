package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

type tensor = *ggml.Tensor

type cases []testCase

func (c *cases) add(name string, build func(r *random) tensor) {
	*c = append(*c, testCase{name: name, build: build})
}

func smallCases() cases {
	return slices.Concat(
		moveCases(), typeCases(), quantCases(), mapCases(), rowCases(), matMulCases(), int8Cases(), outlierCases(),
		attentionCases(), attentionBiasCases(), attentionSpanCases(), int8AttentionCases(), neighborhoodCases(), convCases(),
	)
}

var floatTypes = []ggml.Type{ggml.F32, ggml.F16, ggml.BF16}

func weightTypes() (types []ggml.Type) {
	for _, t := range ggml.Types() {
		if t != ggml.I32 {
			types = append(types, t)
		}
	}
	return types
}

func moveCases() (c cases) {
	for _, t := range []ggml.Type{ggml.F8E4M3, ggml.F16, ggml.BF16, ggml.F32, ggml.I32} {
		add := func(name string, build func(r *random) tensor) { c.add(fmt.Sprint(name, " ", t), build) }
		add("repeat", func(r *random) tensor { return r.bits(t, 3, 1, 13).Repeat(1, 24).Repeat(2, 3).Repeat(0, 2) })
		add("repeat aligned", func(r *random) tensor { return r.bits(t, 5, 48).Repeat(0, 7).RepeatInterleave(0, 2) })
		add("repeat interleave", func(r *random) tensor { return r.bits(t, 7, 5).RepeatInterleave(1, 3) })
		add("permute", func(r *random) tensor { return r.bits(t, 3, 2, 5, 4, 7, 3).Permute(4, 0, 5, 2, 1, 3) })
		add("transpose", func(r *random) tensor { return r.bits(t, 301, 259).Permute(1, 0) })
		add("slice and flip", func(r *random) tensor { return r.bits(t, 9, 11, 32).Slice(2, 3, 19).Flip(1).Flip(2) })
		add("slice at an odd offset", func(r *random) tensor { return r.bits(t, 9, 64).Slice(1, 1, 33) })
		add("concat", func(r *random) tensor { return ggml.Concat(1, r.bits(t, 4, 1, 6), r.bits(t, 4, 9, 6)) })
		add("pad", func(r *random) tensor { return r.bits(t, 5, 7).Pad(1, 2, 1).PadEdge(0, 3, 2) })
	}
	return c
}

func typeCases() (c cases) {
	for _, t := range weightTypes() {
		width := 259 * t.BlockValues() // odd, and longer than a tile
		c.add(fmt.Sprint("dequantize ", t), func(r *random) tensor { return r.weight(t, 3, width).Cast(ggml.F32) })
		c.add(fmt.Sprint("dequantize to BF16 ", t), func(r *random) tensor { return r.weight(t, 5, 512).Cast(ggml.BF16) })
		c.add(fmt.Sprint("rows ", t), func(r *random) tensor { return r.weight(t, 11, 768).Rows(r.index(7, 11)).Scale(3) })
		c.add(fmt.Sprint("add ", t), func(r *random) tensor { return r.f32(3, 256).Add(r.weight(t, 256)) })
	}
	for _, t := range []ggml.Type{ggml.F16, ggml.BF16, ggml.F8E4M3, ggml.F8E5M2} {
		c.add(fmt.Sprint("any bits of ", t), func(r *random) tensor { return r.bits(t, 9001).Cast(ggml.F32) })
	}
	for _, t := range floatTypes[1:] {
		c.add(fmt.Sprint("round to ", t), func(r *random) tensor { return r.bits(ggml.F32, 20001).Cast(t) })
		c.add(fmt.Sprint("round ties to ", t), func(r *random) tensor {
			return r.literal(1+0x1p-8, 1+0x3p-8, 1+0x1p-11, 1+0x3p-11, 65519, 65520, 0x1p-25, 0x3p-25).Cast(t)
		})
	}
	return c
}

func mapCases() (c cases) {
	for _, f := range []struct {
		name      string
		apply     func(tensor) tensor
		low, high float32
	}{
		{"gelu", tensor.GELU, -6, 6}, {"gelu near 1e5", tensor.GELU, -2e5, 2e5},
		{"exact gelu", tensor.ExactGELU, -7, 7}, {"exact gelu near 1e5", tensor.ExactGELU, -2e5, 2e5},
		{"silu", tensor.SiLU, -9, 9}, {"silu near 1e5", tensor.SiLU, -2e5, 2e5},
		{"sigmoid", tensor.Sigmoid, -9, 9}, {"sigmoid near 1e5", tensor.Sigmoid, -2e5, 2e5},
		{"exp", tensor.Exp, -3, 3}, {"exp wide", tensor.Exp, -120, 80},
		{"log", tensor.Log, 1e-5, 2e5}, {"sqrt", tensor.Sqrt, 0, 2e5}, {"square", tensor.Square, -2e5, 2e5},
		{"sin", tensor.Sin, -4, 4}, {"sin near 1e5", tensor.Sin, -1e5, 1e5},
		{"cos", tensor.Cos, -4, 4}, {"cos near 1e5", tensor.Cos, -1e5, 1e5},
		{"clamp", func(x tensor) tensor { return x.Clamp(-0.5, 0.25) }, -1, 1},
	} {
		c.add(f.name, func(r *random) tensor { return f.apply(r.between(ggml.F32, f.low, f.high, 37, 131)) })
		c.add(f.name+" keeps a NaN", func(r *random) tensor { return f.apply(r.literal(0.5, float32(math.NaN()), 2)) })
	}
	for i, apply := range []func(a, b tensor) tensor{tensor.Add, tensor.Sub, tensor.Mul, tensor.Div} {
		for _, shape := range [][]int{{}, {20}, {3, 7, 1}, {3, 1, 20}, {7, 1}, {3, 7, 20}} {
			c.add(fmt.Sprint(ggml.Func(i), " ", shape), func(r *random) tensor {
				return apply(r.huge(3, 7, 20), r.between(floatTypes[len(shape)%3], 1, 2, shape...))
			})
		}
		c.add(fmt.Sprint(ggml.Func(i), " strided"), func(r *random) tensor {
			return apply(r.strided(5, 4099), r.f32(4099, 5).Permute(1, 0).Shift(2))
		})
		c.add(fmt.Sprint(ggml.Func(i), " outer"), func(r *random) tensor { return apply(r.f32(9, 1), r.f32(1, 6).Exp()) })
	}
	c.add("chain longer than one kernel's", func(r *random) tensor {
		x, y := r.f32(19, 24), r.f32(19, 24)
		for range compiler.MaxEpilogueOps {
			y = x.Add(y.Mul(r.f32(24)).Sin().Square())
		}
		return y
	})
	c.add("flipped operands", func(r *random) tensor { return r.f32(6, 8).Flip(0).Sub(r.f32(6, 8).Flip(1)) })
	c.add("autocast", func(r *random) tensor { return r.huge(33, 16).SiLU().Autocast().PadEdge(0, 1, 1).RMSNorm(0) })
	return c
}

func rowCases() (c cases) {
	for _, shape := range [][]int{
		{1, 1}, {1, 33}, {256, 32}, {257, 33}, {3, 256, 256}, {4999, 3}, {5, 4097}, {1, 32768}, {1, 32769}, {3, 100003},
	} {
		c.add(fmt.Sprint("sum ", shape), func(r *random) tensor { return r.between(ggml.F32, 0, 2e5, shape...).SumRows() })
		c.add(fmt.Sprint("mean ", shape), func(r *random) tensor { return r.between(ggml.BF16, -1, 3, shape...).Mean() })
	}
	c.add("mean strided", func(r *random) tensor { return r.strided(7, 130).Mean() })
	c.add("sum of columns", func(r *random) tensor { return r.f32(70, 9).Permute(1, 0).SumRows() })

	for i, shape := range [][]int{{1, 1, 1}, {5, 7, 33}, {67, 16, 320}, {3, 256, 1100}} {
		c.add(fmt.Sprint("condense ", shape), func(r *random) tensor { return r.between(floatTypes[i%3], -3e4, 6e4, shape...).Condense() })
	}
	c.add("condense with a large mean", func(r *random) tensor {
		return r.between(ggml.F32, 999, 1001, 9, 250, 12).Condense().Shift(-990)
	})

	for _, cols := range []int{2, 8, 24, 131, 1024, 3840, 9001} {
		c.add(fmt.Sprint("rms norm ", cols), func(r *random) tensor { return r.huge(13, cols).RMSNorm(1e-6) })
		c.add(fmt.Sprint("layer norm ", cols), func(r *random) tensor {
			return r.between(ggml.F32, 0, 2e5, 13, cols+1).LayerNorm(1e-6)
		})
	}
	for _, s := range [][3]int{{5, 1, 16}, {67, 2, 64}, {3, 32, 128}, {4, 16, 64}, {7, 5, 48}, {3, 30, 128}, {5, 40, 128}, {2, 48, 128}} { // tokens, heads, size
		c.add(fmt.Sprint("autocast norm ", s), func(r *random) tensor {
			cols := s[1] * s[2]
			return r.huge(s[0], cols+8).Slice(1, 8, cols+8).RMSNorm(1e-6).Mul(r.weight(ggml.BF16, cols)).Add(r.f32(cols)).SiLU().Autocast().Copy()
		})
		c.add(fmt.Sprint("autocast layer norm, by token and with a residual ", s), func(r *random) tensor {
			cols := s[1] * s[2]
			y := r.between(ggml.BF16, 0, 2e5, s[0], cols).LayerNorm(1e-6).Add(r.weight(ggml.F16, cols)).Mul(r.f32(3, cols).Rows(r.index(s[0], 3)))
			return y.Add(r.between(ggml.BF16, -1, 1, s[0], cols)).Autocast().Copy()
		})
		for i, rope := range []ropeFunc{tensor.RoPE, tensor.InterleavedRoPE} {
			name := []string{"RoPE ", "interleaved RoPE "}[i]
			c.add(fmt.Sprint("autocast norm of each head, with ", name, s), func(r *random) tensor { return normWithRoPE(r, rope, s, 1, 1) })
			c.add(fmt.Sprint("autocast norm, with ", name, s), func(r *random) tensor { return normWithRoPE(r, rope, s, s[1], s[1]) })
			c.add(fmt.Sprint("autocast norm, with all heads' ", name, s), func(r *random) tensor { return normWithRoPE(r, rope, s, s[1], 1) })
		}
	}
	c.add("norms and a matmul stored in a concat", func(r *random) tensor {
		norm := func(rows int) tensor { return r.f32(rows, 128).RMSNorm(1e-6).Autocast() }
		return ggml.Concat(0, norm(3), r.f32(141, 64).MatMul(r.weight(ggml.BF16, 128, 64)).Autocast(), norm(70)).Copy()
	})
	c.add("rms norm epsilon", func(r *random) tensor { return r.between(ggml.F32, -1e-4, 1e-4, 9, 16).RMSNorm(1e-8) })
	c.add("rms norm strided", func(r *random) tensor { return r.strided(300, 20).RMSNorm(1e-6).SiLU() })
	c.add("rms norm of F16", func(r *random) tensor { return r.between(ggml.F16, -6e4, 6e4, 9, 64).RMSNorm(1e-6) })
	c.add("norm modulated by token", func(r *random) tensor {
		index, table := r.index(70, 3), r.f32(3, 2*96)
		return r.f32(70, 96).RMSNorm(1e-6).Mul(table.Slice(1, 0, 96).Rows(index)).Add(table.Slice(1, 96, 192).Rows(index))
	})

	for _, shape := range [][3]int{{3, 3, 64}, {4, 1, 256}, {5, 5, 6}} { // heads, heads of the tables, size
		c.add(fmt.Sprint("rope ", shape), func(r *random) tensor {
			return r.huge(23, shape[0], shape[2]).RoPE(r.f32(23, shape[1], shape[2]/2), r.f32(23, shape[1], shape[2]/2))
		})
		c.add(fmt.Sprint("interleaved rope ", shape), func(r *random) tensor {
			return r.huge(23, shape[0], shape[2]).InterleavedRoPE(r.f32(23, shape[1], shape[2]/2), r.weight(ggml.BF16, 23, shape[1], shape[2]/2))
		})
	}
	for _, f := range []struct {
		length, channels, taps int
		rate                   ggml.Rate
	}{
		{301, 24, 12, ggml.Rate{Up: 2, Down: 1, Before: 6}}, {603, 3, 12, ggml.Rate{Up: 1, Down: 2, Before: 5}},
		{1999, 2, 43, ggml.Rate{Up: 3, Down: 1, Before: 21}}, {1, 8, 12, ggml.Rate{Up: 2, Down: 1, Before: 6}},
		{77, 261, 7, ggml.Rate{Up: 3, Down: 2, Before: 2}},
	} {
		c.add(fmt.Sprint("filter ", f), func(r *random) tensor {
			return r.huge(f.length, f.channels).Filter(r.weight(ggml.BF16, f.taps).Flip(0), f.rate).Mul(r.f32(f.channels))
		})
	}
	return c
}

func matMulCases() (c cases) {
	c.add("residuals are rounded to nearest", residualStream)
	for _, t := range weightTypes() {
		c.add(fmt.Sprint("matmul ", t), func(r *random) tensor { return r.f32(35, 768).MatMul(r.weight(t, 37, 768)) })
	}
	for _, s := range [][3]int{ // rows, columns, depth
		{1, 1, 1}, {1, 300, 256}, {7, 5, 3}, {65, 33, 257}, {131, 130, 72}, {70, 2, 1096}, {1100, 16, 8}, {1300, 1290, 200},
		{700, 72, 136}, {3, 75, 520}, {47, 203, 512}, {130, 259, 144},
	} {
		c.add(fmt.Sprint("matmul ", s), func(r *random) tensor { return r.huge(s[0], s[2]).MatMul(r.f32(s[1], s[2])) })
	}
	c.add("matmul of several tiles with a gated residual", func(r *random) tensor {
		y := r.between(ggml.BF16, -1, 1, 390, 288).Slice(1, 8, 280).MatMul(r.weight(ggml.BF16, 264, 272)).Add(r.f32(264))
		return y.Mul(r.f32(3, 264).Rows(r.index(390, 3))).Add(r.f32(390, 264))
	})
	for _, cols := range []int{32, 88, 264, 320, 512} {
		c.add(fmt.Sprint("matmul with every usual epilogue op ", cols), func(r *random) tensor {
			y := r.f32(390, 144).MatMul(r.f32(cols, 144)).Add(r.weight(ggml.BF16, cols)).GELU().Mul(r.f32(cols))
			return y.Add(r.between(ggml.BF16, -1, 1, 390, cols)).Autocast().Copy()
		})
		c.add(fmt.Sprint("matmul gated by token ", cols), func(r *random) tensor {
			y := r.f32(390, 144).MatMul(r.f32(cols, 144)).Add(r.weight(ggml.F16, cols)).SiLU().Mul(r.f32(3, cols).Rows(r.index(390, 3)))
			return y.Add(r.between(ggml.BF16, -1, 1, 390, cols)).Autocast().Copy()
		})
		c.add(fmt.Sprint("matmul as a gated unit ", cols), func(r *random) tensor {
			return r.f32(259, 128).MatMul(r.f32(cols, 128)).ExactGELU().Mul(r.between(ggml.BF16, -1, 1, 259, cols)).Autocast().Copy()
		})
		c.add(fmt.Sprint("matmul as a sigmoid gate ", cols), func(r *random) tensor {
			return r.f32(259, 128).MatMul(r.f32(cols, 128)).Sigmoid().Mul(r.between(ggml.BF16, -1, 1, 259, cols)).Autocast().Copy()
		})
		c.add(fmt.Sprint("matmul with scales ", cols), func(r *random) tensor {
			return r.f32(259, 128).MatMul(r.f32(cols, 128)).Mul(r.f32(259, 1)).Mul(r.f32(cols)).Autocast().Copy()
		})
	}
	c.add("matmul strided", func(r *random) tensor { return r.strided(33, 64).MatMul(r.f32(64, 40).Permute(1, 0)) })
	c.add("matmul of BF16 at an odd offset", func(r *random) tensor {
		return r.between(ggml.BF16, -1, 1, 33, 72).Slice(1, 1, 65).MatMul(r.weight(ggml.BF16, 40, 64))
	})
	c.add("matmul over 188160", func(r *random) tensor { return r.f32(3, 188160).MatMul(r.weight(ggml.BF16, 5, 188160)) })
	c.add("feed-forward with a gated residual", func(r *random) tensor {
		x := r.f32(2, 45, 64)
		hidden := x.RMSNorm(1e-6).MatMul(r.weight(ggml.Q8_0, 256, 64)).Scale(0.1).Add(r.weight(ggml.BF16, 256)).GELU()
		return x.Add(hidden.MatMul(r.weight(ggml.F8E4M3, 64, 256)).Mul(r.between(ggml.F32, 1e-3, 2e-3)).Mul(r.f32(64)))
	})
	return c
}

func convCases() (c cases) {
	type axes = [3]int
	same := ggml.Window{Before: axes{1, 1, 1}, After: axes{1, 1, 1}, RepeatFrames: true}
	for _, s := range []struct {
		name   string
		input  [4]int
		out    int
		kernel axes
		window ggml.Window
	}{
		{"3-D", [4]int{3, 9, 7, 16}, 24, axes{3, 3, 3}, same},
		{"3-D of one voxel", [4]int{1, 1, 1, 128}, 9, axes{3, 3, 3}, same},
		{"3-D with odd channels", [4]int{2, 5, 6, 3}, 5, axes{3, 3, 3}, same},
		{"3-D deep", [4]int{2, 3, 2, 520}, 131, axes{3, 3, 3}, same},
		{"3-D of many voxels", [4]int{5, 61, 59, 8}, 72, axes{3, 3, 3}, same},
		{"3-D in tall boxes", [4]int{2, 19, 11, 64}, 72, axes{3, 1, 3}, ggml.Window{Before: axes{1, 0, 1}, After: axes{1, 0, 1}, RepeatFrames: true}},
		{"3-D in wide boxes", [4]int{3, 18, 9, 128}, 136, axes{2, 3, 1}, ggml.Window{Dilation: axes{1, 2, 1}, Before: axes{1, 2, 0}, After: axes{0, 1, 0}}},
		{"3-D in narrow boxes", [4]int{2, 17, 13, 64}, 48, axes{1, 3, 3}, ggml.Window{Before: axes{0, 1, 1}, After: axes{0, 1, 1}}},
		{"3-D causal", [4]int{4, 4, 5, 8}, 8, axes{3, 3, 3}, ggml.Window{Before: axes{2, 1, 1}, RepeatFrames: true}},
		{"3-D zero time", [4]int{3, 4, 5, 8}, 8, axes{3, 3, 3}, ggml.Window{Before: axes{1, 1, 1}, After: axes{1, 1, 1}}},
		{"2-D stride 2", [4]int{2, 13, 16, 40}, 2, axes{1, 3, 3}, ggml.Window{
			Stride: axes{1, 2, 2}, Before: axes{0, 2, 0}, After: axes{0, 0, 1},
		}},
		{"1x1", [4]int{1, 9, 16, 32}, 16, axes{1, 1, 1}, ggml.Window{}},
		{"1-D dilated", [4]int{1, 1, 901, 6}, 6, axes{1, 1, 11}, ggml.Window{
			Dilation: axes{2: 5}, Before: axes{2: 25}, After: axes{2: 25},
		}},
		{"1-D strided", [4]int{2, 1, 1600, 1}, 34, axes{1, 1, 600}, ggml.Window{Stride: axes{2: 80}, Before: axes{2: 520}}},
	} {
		c.add("conv "+s.name, func(r *random) tensor {
			w := r.weight(ggml.BF16, s.out, s.input[3], s.kernel[0], s.kernel[1], s.kernel[2]).Permute(0, 2, 3, 4, 1)
			return r.huge(s.input[:]...).Conv(w, s.window).Add(r.huge(s.out))
		})
	}
	c.add("conv in boxes with an autocast residual", func(r *random) tensor {
		x := r.f32(1, 18, 11, 128).Autocast()
		window := ggml.Window{Before: axes{0, 0, 1}, After: axes{0, 0, 1}}
		return x.Conv(r.weight(ggml.BF16, 128, 1, 1, 3, 128), window).Add(r.f32(128)).Add(x).Autocast().Copy()
	})
	for _, t := range []ggml.Type{ggml.F32, ggml.F16, ggml.Q8_0} {
		c.add(fmt.Sprint("conv with a residual ", t), func(r *random) tensor {
			x := r.f32(2, 6, 5, 32).Autocast()
			return x.RMSNorm(1e-8).SiLU().Conv(r.weight(t, 32, 3, 3, 3, 32), same).Add(x).Autocast()
		})
	}
	return c
}

// residualStream adds updates that are far below a step of BF16. Rounding toward zero would take a whole step each time,
// which no single layer shows.
func residualStream(r *random) tensor {
	const rows, cols, layers = 130, 136, 16
	x, w := r.between(ggml.BF16, 1, 1.1, rows, 128), r.between(ggml.BF16, 0, 1e-7, cols, 128)
	y := r.between(ggml.BF16, -1.1, -1, rows, cols)
	for range layers {
		y = x.MatMul(w).Add(y).Autocast()
	}
	return y.Copy()
}

type ropeFunc func(x, cos, sin tensor) tensor

// normWithRoPE normalizes one head of [tokens, heads, size] or all together. Its angles too are for one or for all.
func normWithRoPE(r *random, rope ropeFunc, s [3]int, normHeads, tableHeads int) tensor {
	table := func() tensor { return r.between(ggml.BF16, -1, 1, s[0], tableHeads, s[2]/2) }
	x := r.between(ggml.BF16, -2e5, 2e5, s[:]...).Reshape(-1, normHeads*s[2])
	x = x.RMSNorm(1e-6).Mul(r.f32(x.Dim(1))).Autocast()
	return rope(x.Reshape(s[:]...), table(), table()).Autocast().Copy()
}
