package shaders

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// AbsMaxParts is the number of groups of the AbsMax kernel that share an operand.
const AbsMaxParts = 128

var absMax = &Kernel{Name: "absmax", Threads: 256, file: "vulkan/absmax.comp"}

// The Vulkan kernels that take BF16 operands. Those with no Threads get them from a VulkanTiling.
var (
	// CooperativeBF16 and CooperativeF16 use the KHR extension's matrices.
	CooperativeBF16 = cooperative("bf16", "INT8=0 SCALED=0", nil)
	CooperativeF16  = cooperative("f16", "INT8=0 SCALED=1", absMax)
	// CooperativeNV adds NVIDIA's second version, for large matmuls and for attention.
	CooperativeNV = &MatrixKernels{
		MatMul: []*Kernel{
			CooperativeBF16.MatMul[0], workgroupThin(), CooperativeBF16.MatMul[1],
			workgroup("matmul", "matmul", 256, 128, 256, "INT8=0 SLAB=64 RUN=8"),
		},
		Conv: CooperativeBF16.Conv, // on an H100, loading boxes through tensor layouts is at best 0.6 times as fast
		Attention: narrowestFirst([]*Kernel{
			workgroup("attention", "attention", 128, 64, 64, "INT8=0 KEYS=64"),
			workgroup("attention", "attention", 256, 128, 128, "INT8=0 KEYS=64"),
		}, CooperativeBF16.Attention),
	}
	// PackedF16 needs no matrices, only F16 arithmetic, which most GPUs do on two values at once.
	PackedF16 = &MatrixKernels{
		MatMul: squareTiles("matmul_packed", "packed_matmul", "CONV=0"),
		Conv:   squareTiles("conv_packed", "packed_matmul", "CONV=1"),
	}
)

// The Vulkan kernels for int8 matmuls.
var (
	DotInt8         = squareTiles("matmul_dot", "dot_matmul", "")
	CooperativeInt8 = squareTiles("matmul_int8", "matmul", "INT8=1 SCALED=0 CONV=0")
	WorkgroupInt8   = append(slices.Clone(CooperativeInt8), workgroup("int8", "matmul", 256, 128, 256, "INT8=1 SLAB=128 RUN=8"))
)

// squareTiles is a matmul kernel in two sizes.
func squareTiles(name, file, defines string) (kernels []*Kernel) {
	for _, size := range []int{64, 128} {
		k := &Kernel{Name: fmt.Sprint(name, "_", size), file: "vulkan/" + file + ".comp", defines: defines}
		kernels = append(kernels, k.tiled(size, size))
	}
	return kernels
}

func cooperative(element, defines string, absMax *Kernel) *MatrixKernels {
	attention := func(size int) *Kernel {
		k := &Kernel{Name: fmt.Sprintf("attention_%s_%d", element, size), file: "vulkan/attention.comp", defines: defines}
		return k.tiled(64, size)
	}
	return &MatrixKernels{
		MatMul:    squareTiles("matmul_"+element, "matmul", defines+" CONV=0"),
		Conv:      squareTiles("conv_"+element, "matmul", defines+" CONV=1"),
		Attention: withBiased(attention(64), attention(128)),
		AbsMax:    absMax,
	}
}

func workgroup(name, file string, threads, rows, cols int, defines string) *Kernel {
	return &Kernel{
		Name: fmt.Sprintf("workgroup_%s_%dx%d", name, rows, cols), Threads: threads, TileRows: rows, TileCols: cols,
		Suits: suitsWorkgroup, file: "vulkan/workgroup_" + file + ".comp", defines: defines,
	}
}

func suitsWorkgroup(in *compiler.Instr) bool {
	return (in.Out.Type == ggml.F32 || in.Out.Type == ggml.BF16) && (in.Out.Offset|in.Out.Shape[1])%8 == 0
}

// workgroupThin takes long sums with a small, narrow result, of which larger tiles would leave most of the device idle.
func workgroupThin() *Kernel {
	k := workgroup("matmul", "matmul", 128, 32, 32, "INT8=0 SLAB=128 RUN=4")
	k.Suits = func(in *compiler.Instr) bool {
		return suitsWorkgroup(in) && slices.Min(in.Out.Shape) <= 128 && in.Out.Len() <= 1<<20 && in.Depth() >= 512
	}
	return k
}

// Vulkan is SPIR-V: for Vulkan 1.2 if the kernel is portable, and otherwise for 1.3.
var Vulkan = &Image{
	Name:    "vulkan",
	API:     "vulkan",
	Kernels: WithRunScaled(Portable, CooperativeF16.All(), CooperativeNV.All(), PackedF16.All(), DotInt8, WorkgroupInt8),
	Source:  func(k *Kernel) string { return "#version 460\n" + k.source("vulkan/prelude.glsl") },
}
