package cuda

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

// testQuantize runs the kernel that makes an FP8 matmul's operands, whole and split to small buffers. The emulator has
// no FP8 matmul, so the test drops those from the plan and reads the codes and the scales itself.
func testQuantize(t *testing.T, device Device) {
	const rows, cols = 131, 272
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, rows*cols)
	for i := range (rows - 1) * cols { // the last row is zeros
		values[i] = float32(math.Ldexp(random.NormFloat64(), i/cols%40-20))
	}
	x := ggml.Input("x", ggml.F32, rows, cols)
	weight := ggml.Weight("", ggml.BF16, make([]byte, 2*8*cols), 8, cols)

	for _, maxBuffer := range []int{0, 24 << 10} {
		d := testenv.Must(device.Open())(t)
		backend := gpu.New(d, gpu.Limits{MaxBuffer: maxBuffer})
		target := backend.Target(compiler.Exact)
		target.Quantizations = []compiler.Quantization{{Type: ggml.F8E4M3}}
		target.Guard = 256 // no buffer is then reused
		plan := compiler.Compile(target, x.MatMul(weight))

		// The first instructions quantize x as the input, in order. A chunk across two pages is scattered by copies.
		end, covered := 0, 0
		for ; covered < rows; end++ {
			if in := plan.Instrs[end]; in.Op == ggml.OpQuantize {
				covered += in.Out.Shape[0]
			}
		}
		plan.Instrs = append(plan.Instrs[:end], &compiler.Instr{Op: ggml.OpOutput})
		program := testenv.Must(compiler.Load(t.Context(), backend, plan))(t)
		if err := program.Set(x, ggml.Reinterpret[byte](values)); err != nil {
			t.Fatal(err)
		}
		if err := program.Run(t.Context(), func(int, []byte) error { return nil }, nil); err != nil {
			t.Fatal(err)
		}
		var codes, scales []float32
		chunks := 0
		for _, in := range plan.Instrs {
			if in.Op == ggml.OpQuantize {
				codes = append(codes, download(t, program, in.Out)...)
				scales = append(scales, download(t, program, in.Aux[0])...)
				chunks++
			}
		}
		if (chunks > 1) != (maxBuffer > 0) {
			t.Errorf("buffers of %d bytes give %d chunks", maxBuffer, chunks)
		}
		for r := range rows {
			checkQuantized(t, values[r*cols:][:cols], codes[r*cols:][:cols], scales[r])
		}
		if err := errors.Join(program.Close(), backend.Close()); err != nil {
			t.Error(err)
		}
	}
}

func download(t *testing.T, program *compiler.Program, v compiler.View) []float32 {
	data := make([]byte, v.Type.Bytes(v.Len()))
	err := program.Read(v.Buffer, v.Type.Bytes(v.Offset), len(data), func(at int, part []byte) { copy(data[at:], part) })
	if err != nil {
		t.Fatal(err)
	}
	values := make([]float32, v.Len())
	v.Type.Decode(values, data)
	return values
}

// checkQuantized wants the row's largest magnitude on E4M3's largest value, and each value within half a step.
func checkQuantized(t *testing.T, row, codes []float32, scale float32) {
	largest := max(slices.Max(row), -slices.Min(row), 1e-30)
	if ratio := float64(scale * 448 / largest); !(math.Abs(ratio-1) < 1e-6) {
		t.Fatalf("a row up to %g has the scale %g", largest, scale)
	}
	for i, value := range row {
		exact := float64(value) / float64(scale)
		halfStep := max(math.Abs(exact)/16, 0x1p-10)
		if !(math.Abs(float64(codes[i])-exact) <= halfStep) {
			t.Fatalf("%g became the code %g", exact, codes[i])
		}
	}
}
