package vulkan

import (
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// multiply launches an int8 kernel with no epilogue, on [rows, depth] and [cols, depth].
func multiply(t *testing.T, d gpu.Driver, kernel *shaders.Kernel, x, w []int8, depth int) []float32 {
	rows, cols := len(x)/depth, len(w)/depth
	matrix := func(data []byte, kind ggml.Type, stride int) shaders.Matrix {
		address := testenv.Must(d.Alloc(len(data)))(t)
		t.Cleanup(func() { _ = d.Free(address) })
		if err := d.Upload(address, len(data), func(staging []byte) { copy(staging, data) }); err != nil {
			t.Fatal(err)
		}
		return shaders.Matrix{Data: address, Type: int32(kind), Stride: shaders.Index(stride), ColStride: 1}
	}
	result := make([]float32, rows*cols)
	args := shaders.Args{Rows: shaders.Index(rows), Cols: shaders.Index(cols), Depth: shaders.Index(depth)}
	args.Dst = matrix(ggml.Reinterpret[byte](result), ggml.F32, cols)
	args.Src[0] = matrix(ggml.Reinterpret[byte](x), ggml.I8, depth)
	args.Src[1] = matrix(ggml.Reinterpret[byte](w), ggml.I8, depth)
	args.Groups = int32(((rows-1)/kernel.TileRows + 1) * ((cols-1)/kernel.TileCols + 1))
	launch := gpu.Launch{Kernel: kernel, Handle: testenv.Must(d.Compile(kernel))(t), Args: args}
	recording := testenv.Must(d.Record([][]gpu.Launch{{launch}}))(t)
	defer func() { _ = recording.Close() }()
	if err := recording.Run(0); err != nil {
		t.Fatal(err)
	}
	if err := d.Download(args.Dst.Data, 4*len(result), func(staging []byte) { copy(result, ggml.Reinterpret[float32](staging)) }); err != nil {
		t.Fatal(err)
	}
	return result
}

// checkInt8 compares each of the driver's int8 kernels with exact sums. The first rows hold only the lowest code.
func checkInt8(t *testing.T, d gpu.Driver) {
	const rows, cols, depth = 131, 141, 192
	random := rand.New(rand.NewPCG(1, 2))
	codes := func(n int) []int8 {
		all := make([]int8, n)
		for i := range all {
			all[i] = int8(random.Uint32())
			if i < depth {
				all[i] = -128
			}
		}
		return all
	}
	x, w := codes(rows*depth), codes(cols*depth)
	for _, kernel := range d.Traits().Int8 {
		for i, got := range multiply(t, d, kernel, x, w, depth) {
			want := 0
			for k := range depth {
				want += int(x[i/cols*depth+k]) * int(w[i%cols*depth+k])
			}
			if got != float32(want) {
				t.Fatalf("%s: row %d, column %d is %g, not %d", kernel.Name, i/cols, i%cols, got, want)
			}
		}
	}
}

func TestInt8SumsAreExact(t *testing.T) {
	for _, device := range devices(t) {
		checked := map[*shaders.Kernel]bool{}
		for i, set := range device.KernelSets() {
			if set.Int8 == nil || checked[set.Int8[0]] {
				continue
			}
			checked[set.Int8[0]] = true
			t.Run(set.Name, func(t *testing.T) {
				testenv.LongOnSoftware(t, device.Description())
				d := testenv.Must(device.Using(i).Open())(t)
				t.Cleanup(func() { _ = d.Close() })
				checkInt8(t, d)
			})
		}
	}
}
