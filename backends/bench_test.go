package backends

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reel/reel/ggml"
)

// noise repeats a few random values on the device. Zeros would run faster than real data does.
func noise(t ggml.Type, shape ...int) *ggml.Tensor {
	const period = 4099
	values, n := make([]float32, period), 1
	for i := range values {
		values[i] = float32(rand.NormFloat64())
	}
	for _, size := range shape {
		n *= size
	}
	return ggml.Const(values, period).Cast(t).Repeat(0, n/period+1).Slice(0, 0, n).Reshape(shape...)
}

func q4k(rows, cols int) *ggml.Tensor {
	data := make([]byte, ggml.Q4_K.Bytes(rows*cols))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for at := 0; at < len(data); at += ggml.Q4_K.Bytes(256) {
		ggml.F16.Encode(data[at:], []float32{1e-4, 7.5e-4})
	}
	return ggml.Weight("", ggml.Q4_K, data, rows, cols)
}

type op = func() *ggml.Tensor

func product(rows, cols, depth int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		x, w, bias := noise(matrix, rows, depth), q4k(cols, depth), noise(ggml.F32, cols)
		return func() *ggml.Tensor { return x.MatMul(w).Add(bias).Cast(matrix) }
	}
}

func attention(queries, keys, size int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		q, k, v := noise(matrix, queries, 32, size), noise(matrix, keys, 32, size), noise(matrix, keys, 32, size)
		return func() *ggml.Tensor { return ggml.Attention(q, k, v, false).Cast(matrix) }
	}
}

func conv(frames, rows, cols, channels int) func(ggml.Type) op {
	return func(matrix ggml.Type) op {
		x, w := noise(matrix, frames, rows, cols, channels), noise(matrix, channels, 3, 3, 3, channels)
		window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}, RepeatFrames: true}
		return func() *ggml.Tensor { return x.Conv(w, window).Narrow() }
	}
}

func on(t ggml.Type, rows, cols int, apply func(*ggml.Tensor) *ggml.Tensor) func(ggml.Type) op {
	return func(ggml.Type) op {
		x := noise(t, rows, cols)
		return func() *ggml.Tensor { return apply(x) }
	}
}

// BenchmarkOps times ops at the sizes of the 22B model, on every device. "copy" is the peer of the ops that are
// bound by memory; bytes count once when read and once when written.
func BenchmarkOps(b *testing.B) {
	type tensor = *ggml.Tensor
	const flops, bytes = "TFLOP/s", "TB/s"
	for device := range Devices("") {
		if device.Err != nil {
			continue
		}
		b.Run(device.Name, func(b *testing.B) {
			backend, err := device.open()
			if err != nil {
				b.Fatal(err)
			}
			defer func() { _ = backend.Close() }()
			for _, c := range []struct {
				name    string
				work    float64
				unit    string
				repeats int
				prepare func(matrix ggml.Type) op
			}{
				{"matmul_6144x4096x4096", 2 * 6144 * 4096 * 4096, flops, 4, product(6144, 4096, 4096)},
				{"matmul_6144x4096x16384", 2 * 6144 * 4096 * 16384, flops, 2, product(6144, 4096, 16384)},
				{"matmul_126x2048x2048", 2 * 126 * 2048 * 2048, flops, 32, product(126, 2048, 2048)},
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
					w := q4k(16384, 4096)
					return func() tensor { return w.Cast(ggml.BF16) }
				}},
			} {
				b.Run(c.name, func(b *testing.B) {
					seconds := timeOp(b, backend, c.repeats, c.prepare)
					b.ReportMetric(seconds*1e9, "ns/op")
					b.ReportMetric(c.work/seconds/1e12, c.unit)
				})
			}
		})
	}
}

// timeOp makes the operands first, and then times only the instructions between that output and the next.
func timeOp(b *testing.B, backend ggml.Backend, repeats int, prepare func(ggml.Type) op) (seconds float64) {
	target := backend.Target(ggml.Fast)
	apply := prepare(target.Matrix)
	ready := ggml.Const([]float32{0}, 1)
	var corners []*ggml.Tensor
	for range repeats {
		corners = append(corners, apply().Reshape(-1).Slice(0, 0, 1).Copy())
	}
	done := ggml.Const([]float32{0}, 1)
	program, err := ggml.Load(b.Context(), backend, ggml.Compile(target, ready, done, ggml.Concat(0, corners...)))
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = program.Close() }()
	var began time.Time
	var times []time.Duration
	for b.Loop() {
		err := program.Run(b.Context(), func(output int, _ []byte) error {
			if output == 1 {
				times = append(times, time.Since(began))
			}
			began = time.Now()
			return nil
		}, nil)
		if err != nil {
			b.Fatal(err)
		}
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() / float64(repeats)
}
