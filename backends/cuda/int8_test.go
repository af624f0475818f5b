package cuda

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/shaders"
)

// testInt8Sums launches each int8 matmul of the device's set on raw codes. The sums must be exact, which the tolerance
// for quantized operands could not show.
func testInt8Sums(t *testing.T, device Device) {
	d := testenv.Must(device.Open())(t)
	defer func() { _ = d.Close() }()
	random := rand.New(rand.NewPCG(1, 2))
	for _, kernel := range d.Traits().Int8 {
		if kernel.Cluster > 0 { // Hopper's round their sums to BF16
			continue
		}
		for _, shape := range [][3]int{{1, 1, 64}, {300, 139, 192}, {65, 72, 704}} {
			rows, cols, depth := shape[0], shape[1], shape[2]
			codes := make([]int8, (rows+cols)*depth)
			for i := range codes {
				codes[i] = int8(random.Uint32())
			}
			sums := multiplyCodes(t, d, kernel, codes, rows, cols)
			for i, got := range sums {
				input, weight, want := codes[i/cols*depth:], codes[(rows+i%cols)*depth:], 0
				for k := range depth {
					want += int(input[k]) * int(weight[k])
				}
				if got != float32(want) {
					t.Fatalf("%s of %v: sum %d is %g, not %d", kernel.Name, shape, i, got, want)
				}
			}
		}
	}
}

// multiplyCodes takes the rows of the input, followed by those of the weight.
func multiplyCodes(t *testing.T, d gpu.Driver, kernel *shaders.Kernel, codes []int8, rows, cols int) []float32 {
	depth, sums := len(codes)/(rows+cols), make([]float32, rows*cols)
	operands := testenv.Must(d.Alloc(len(codes) + 4*len(sums)))(t)
	defer func() { _ = d.Free(operands) }()
	args := shaders.Args{Rows: shaders.Index(rows), Cols: shaders.Index(cols), Depth: shaders.Index(depth)}
	args.Src[0] = shaders.Matrix{Data: operands, Stride: args.Depth}
	args.Src[1] = shaders.Matrix{Data: operands + shaders.Address(rows*depth), Stride: args.Depth}
	args.Dst = shaders.Matrix{Data: operands + shaders.Address(len(codes)), Stride: args.Cols, ColStride: 1, Type: int32(ggml.F32)}
	args.Groups = int32((rows + kernel.TileRows - 1) / kernel.TileRows * ((cols + kernel.TileCols - 1) / kernel.TileCols))

	launch := gpu.Launch{Kernel: kernel, Handle: testenv.Must(d.Compile(kernel))(t), Args: args}
	recording := testenv.Must(d.Record([][]gpu.Launch{{launch}}))(t)
	defer func() { _ = recording.Close() }()
	err := errors.Join(
		d.Upload(operands, len(codes), func(to []byte) { copy(to, ggml.Reinterpret[byte](codes)) }),
		recording.Run(0),
		d.Download(args.Dst.Data, 4*len(sums), func(from []byte) { copy(ggml.Reinterpret[byte](sums), from) }))
	if err != nil {
		t.Fatal(err)
	}
	return sums
}
