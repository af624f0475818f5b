// Package benchmark times single ops at the sizes of the 22B model.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package benchmark

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// noise repeats a few random values on the device.
func noise(t ggml.Type, shape ...int) *ggml.Tensor {
	const period = 4099
	n := ggml.Input("", t, shape...).Len()
	return ggml.Weight("", t, Random(t, period, 1), period).Repeat(0, n/period+1).Slice(0, 0, n).Reshape(shape...)
}

// one is an input, which makes noise count as activations: a matmul of two constants never runs in 8 bits.
var one = ggml.Input("one", ggml.F32, 1)

func activations(t ggml.Type, shape ...int) *ggml.Tensor { return noise(t, shape...).Mul(one).Cast(t) }

type op = func() *ggml.Tensor

func matMul(rows, cols, depth int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		x, w, bias := activations(matrix, rows, depth), noise(matrix, cols, depth), noise(ggml.F32, cols)
		return func() *ggml.Tensor { return x.MatMul(w).Add(bias).Cast(matrix) }
	}
}

func residual(rows, cols, depth int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		x, w, bias, y := activations(matrix, rows, depth), noise(matrix, cols, depth), noise(ggml.F32, cols), noise(ggml.F32, rows, cols)
		return func() *ggml.Tensor { return x.MatMul(w).Add(bias).Mul(bias).Add(y) }
	}
}

func attention(queries, keys, size int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		q, k, v := noise(matrix, queries, 32, size), noise(matrix, keys, 32, size), noise(matrix, keys, 32, size)
		return func() *ggml.Tensor { return ggml.Attention(q, k, v, ggml.AttentionOptions{}).Cast(matrix) }
	}
}

func conv(frames, rows, cols, channels int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		x, w := noise(matrix, frames, rows, cols, channels), noise(matrix, channels, 3, 3, 3, channels)
		window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}, RepeatFrames: true}
		return func() *ggml.Tensor { return x.Conv(w, window).Autocast() }
	}
}

func on(t ggml.Type, rows, cols int, apply func(*ggml.Tensor) *ggml.Tensor) func(ggml.Type) op {
	return func(ggml.Type) op {
		x := noise(t, rows, cols)
		return func() *ggml.Tensor { return apply(x) }
	}
}

// Result has either FLOPs or Bytes, which count once when read and once when written.
type Result struct {
	Name         string
	Time         time.Duration
	FLOPs, Bytes float64
}

// Ops returns what it has measured also with an error. "copy" is the peer of the ops that are bound by memory.
func Ops(ctx context.Context, backend compiler.Backend, target compiler.Target) (results []Result, err error) {
	type tensor = *ggml.Tensor
	const flops, bytes = true, false
	for _, c := range []struct {
		name       string
		work       float64
		arithmetic bool
		repeats    int
		prepare    func(matrix ggml.Type) op
	}{
		{"matmul_6144x4096x4096", 2 * 6144 * 4096 * 4096, flops, 4, matMul(6144, 4096, 4096)},
		{"matmul_with_residual", 2 * 6144 * 4096 * 4096, flops, 4, residual(6144, 4096, 4096)},
		{"matmul_6144x4096x16384", 2 * 6144 * 4096 * 16384, flops, 2, matMul(6144, 4096, 16384)},
		{"matmul_126x2048x2048", 2 * 126 * 2048 * 2048, flops, 32, matMul(126, 2048, 2048)},
		{"attention_6144x6144x128", 4 * 6144 * 6144 * 32 * 128, flops, 2, attention(6144, 6144, 128)},
		{"attention_126x6144x64", 4 * 126 * 6144 * 32 * 64, flops, 8, attention(126, 6144, 64)},
		{"conv_128", 2 * 27 * 128 * 128 * 16 * 128 * 192, flops, 2, conv(16, 128, 192, 128)},
		{"conv_512", 2 * 27 * 512 * 512 * 8 * 64 * 96, flops, 2, conv(8, 64, 96, 512)},
		{"copy", 8 * 8192 * 8192, bytes, 16, on(ggml.F32, 8192, 8192, tensor.Copy)},
		{"mean_8192x8192", 4 * 8192 * 8192, bytes, 16, on(ggml.F32, 8192, 8192, tensor.Mean)},
		{"mean_4x16M", 4 * 4 << 24, bytes, 16, on(ggml.F32, 4, 1<<24, tensor.Mean)},
		{"mean_768x256", 4 * 768 * 256, bytes, 256, on(ggml.F32, 768, 256, tensor.Mean)},
		{"repeat_f16", 2 * 16384 * 8192, bytes, 16, on(ggml.F16, 16, 8192, func(x tensor) tensor { return x.Repeat(0, 1024) })},
		{"norm", 6 * 6144 * 4096, bytes, 16, on(ggml.F32, 6144, 4096, func(x tensor) tensor {
			return x.RMSNorm(1e-6).Mul(x.Slice(0, 0, 1)).Add(x.Slice(0, 1, 2)).Cast(ggml.BF16)
		})},
		{"decode_q4k", 2.5625 * 16384 * 4096, bytes, 16, func(ggml.Type) op {
			w := ggml.Weight("", ggml.Q4_K, Random(ggml.Q4_K, 16384*4096, 1), 16384, 4096)
			return func() tensor { return w.Cast(ggml.BF16) }
		}},
	} {
		result := Result{Name: c.name, Bytes: c.work}
		if c.arithmetic {
			result = Result{Name: c.name, FLOPs: c.work}
		}
		result.Time, err = timeOp(ctx, backend, target, c.repeats, c.prepare)
		if err != nil {
			return results, err
		}
		results = append(results, result)
	}
	return results, nil
}

// timeOp makes the operands first, and then times only the instructions between that output and the next. It takes
// the median of at least three runs, and of a quarter of a second's worth, in which a GPU's clock also rises.
func timeOp(ctx context.Context, backend compiler.Backend, target compiler.Target, repeats int, prepare func(ggml.Type) op) (time.Duration, error) {
	apply := prepare(target.MatrixType)
	corner := func() *ggml.Tensor { return apply().Reshape(-1).Slice(0, 0, 1).Copy() }
	corners := []*ggml.Tensor{corner()} // this one is not timed, and quantizes the operands for the others
	if slices.Contains(ggml.Ancestors(corners), one) {
		target.HoistBytes = 1 << 30
	}
	ready := ggml.Const([]float32{0}, 1)
	for range repeats {
		corners = append(corners, corner())
	}
	done := ggml.Const([]float32{0}, 1)
	target.SideStream = false
	program, err := compiler.Load(ctx, backend, compiler.Compile(target, ready, done, ggml.Concat(0, corners...)))
	if err != nil {
		return 0, err
	}
	err = program.Set(one, ggml.Reinterpret[byte]([]float32{1}))
	var times []time.Duration
	for start, began := time.Now(), time.Now(); err == nil && (len(times) < 3 || time.Since(start) < time.Second/4); {
		err = program.Run(ctx, func(output int, _ []byte) error {
			if output == 1 {
				times = append(times, time.Since(began))
			}
			began = time.Now()
			return nil
		}, nil)
	}
	err = errors.Join(err, program.Close())
	if err != nil {
		return 0, err
	}
	slices.Sort(times)
	return times[len(times)/2] / time.Duration(repeats), nil
}
