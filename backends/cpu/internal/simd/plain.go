package simd

import (
	"math"
	"slices"
	"unsafe"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

const plainWidth = 4

func plainSet() *Set {
	s := &Set{
		Name:       "go",
		Tiles:      []Tile{{plainWidth, plainTile}},
		Sum:        eachRow(func(row []float32) float32 { return sumOf(row, func(v float64) float64 { return v }) }),
		SumSquares: eachRow(func(row []float32) float32 { return sumOf(row, func(v float64) float64 { return v * v }) }),
		Max:        eachRow(slices.Max[[]float32]),
		RoPE:       plainRoPE,
		Filter:     plainFilter,
		upcastF16:  ggml.F16.Decode,
		upcastBF16: ggml.BF16.Decode,
		expand:     func(dst []float32, group *blocks.Unpacked) { group.Expand(dst) },
		transpose8: plainTranspose8,
	}
	for f, combine := range [...]func(a, b float32) float32{
		ggml.FuncAdd: func(a, b float32) float32 { return a + b },
		ggml.FuncSub: func(a, b float32) float32 { return a - b },
		ggml.FuncMul: func(a, b float32) float32 { return a * b },
		ggml.FuncDiv: func(a, b float32) float32 { return a / b },
		ggml.FuncMin: func(a, b float32) float32 { return min(a, b) },
		ggml.FuncMax: func(a, b float32) float32 { return max(a, b) },
	} {
		s.ByValue[f], s.ByRow[f] = plainBinary(combine, 1), plainBinary(combine, 0)
	}
	for f, apply := range map[ggml.Func]func(float64) float64{
		ggml.FuncGELU:      func(x float64) float64 { return x * sigmoid(math.Sqrt(8/math.Pi)*(x+0.044715*x*x*x)) },
		ggml.FuncExactGELU: func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
		ggml.FuncSiLU:      func(x float64) float64 { return x * sigmoid(x) },
		ggml.FuncSigmoid:   sigmoid,
		ggml.FuncExp:       math.Exp,
		ggml.FuncLog:       math.Log,
		ggml.FuncSin:       math.Sin,
		ggml.FuncCos:       math.Cos,
		ggml.FuncSqrt:      math.Sqrt,
		ggml.FuncSquare:    func(x float64) float64 { return x * x },
	} {
		s.Unary[f] = func(values []float32) {
			for i, v := range values {
				values[i] = float32(apply(float64(v)))
			}
		}
	}
	return s
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func sumOf(row []float32, term func(float64) float64) float32 {
	total := 0.0
	for _, v := range row {
		total += term(float64(v))
	}
	return float32(total)
}

func eachRow(reduce func([]float32) float32) Reduction {
	return func(dst, src []float32, cols, stride int) {
		for r := range dst {
			dst[r] = reduce(src[r*stride:][:cols])
		}
	}
}

func plainBinary(combine func(a, b float32) float32, colStride int) Binary {
	return func(dst, with []float32, rows, cols, stride int) {
		for r := range rows {
			row := dst[r*cols:][:cols]
			for c, v := range row {
				row[c] = combine(v, with[r*stride+c*colStride])
			}
		}
	}
}

func plainTile(rows []*float32, depth int, panel, c []float32, stride int, add bool) {
	for r := 0; r < TileRows; r += 2 {
		var a0, a1, a2, a3, b0, b1, b2, b3 float32
		weights := ggml.Reinterpret[[plainWidth]float32](panel)
		for tap := 0; tap < len(rows); tap += TileRows {
			upper, lower := unsafe.Slice(rows[tap+r], depth), unsafe.Slice(rows[tap+r+1], depth)
			for k := range weights[:depth] {
				x, y, w := upper[k], lower[k], &weights[k]
				a0, a1, a2, a3 = a0+x*w[0], a1+x*w[1], a2+x*w[2], a3+x*w[3]
				b0, b1, b2, b3 = b0+y*w[0], b1+y*w[1], b2+y*w[2], b3+y*w[3]
			}
			weights = weights[depth:]
		}
		for i, sum := range [...]float32{a0, a1, a2, a3, b0, b1, b2, b3} {
			at := (r+i/plainWidth)*stride + i%plainWidth
			if add {
				sum += c[at]
			}
			c[at] = sum
		}
	}
}

func plainRoPE(dst, x, cos, sin []float32) {
	for j, c := range cos {
		a, b := x[j], x[j+len(cos)]
		dst[j], dst[j+len(cos)] = a*c-b*sin[j], b*c+a*sin[j]
	}
}

func plainFilter(dst, src, taps []float32, rows, cols, dstStride, srcStride int) {
	for r := range rows {
		for c := range cols {
			var sum float32
			for k, tap := range taps {
				sum += tap * src[r*srcStride+k*cols+c]
			}
			dst[r*dstStride+c] = sum
		}
	}
}

func plainTranspose8(dst, src []float32, cols, width, stride int) {
	for r := range 8 {
		for k, v := range src[r*stride:][:cols] {
			dst[k*width+r] = v
		}
	}
}
