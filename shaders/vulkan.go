package shaders

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// AbsMaxParts is the number of groups of the AbsMax kernel that share an operand.
const AbsMaxParts = 128

// The Vulkan kernels for cooperative matrices. All take BF16 operands.
var (
	// CooperativeBF16 and CooperativeF16 use the KHR extension. Their groups are four subgroups, and they are
	// specialized to the device's subgroup size and matrix shape.
	CooperativeBF16 = cooperative("bf16", 0, nil)
	CooperativeF16  = cooperative("f16", 1, &Kernel{Name: "absmax", Threads: 256, file: "vulkan/absmax.comp"})
	// CooperativeNV adds NVIDIA's second version, for large matmuls and for attention.
	CooperativeNV = &MatrixKernels{
		MatMul: append(slices.Clone(CooperativeBF16.MatMul), workgroup("matmul", 256, 128, 256, "SLAB=64 RUN=8")),
		Conv:   CooperativeBF16.Conv,
		Attention: slices.Concat([]*Kernel{
			workgroup("attention", 128, 64, 64, "KEYS=64"), workgroup("attention", 256, 128, 128, "KEYS=64"),
		}, CooperativeBF16.Attention),
	}
)

func cooperative(element string, scaled int, absMax *Kernel) *MatrixKernels {
	kernel := func(op, file string, rows, cols int, defines string) *Kernel {
		return &Kernel{
			Name: fmt.Sprintf("%s_%s_%d", op, element, cols), TileRows: rows, TileCols: cols,
			file: "vulkan/" + file + ".comp", defines: fmt.Sprintf("SCALED=%d %s", scaled, defines),
		}
	}
	set := &MatrixKernels{AbsMax: absMax}
	for _, size := range []int{64, 128} {
		set.MatMul = append(set.MatMul, kernel("matmul", "matmul", size, size, fmt.Sprint("CONV=0 BATCH=", size/16)))
		set.Conv = append(set.Conv, kernel("conv", "matmul", size, size, fmt.Sprint("CONV=1 BATCH=", size/16)))
		set.Attention = append(set.Attention, kernel("attention", "attention", 64, size, ""))
	}
	set.Attention = withBiased(set.Attention...)
	return set
}

func workgroup(op string, threads, rows, cols int, defines string) *Kernel {
	return &Kernel{
		Name: fmt.Sprintf("workgroup_%s_%dx%d", op, rows, cols), Threads: threads, TileRows: rows, TileCols: cols,
		Suits: func(in *compiler.Instr) bool {
			return in.Out.Type != ggml.F16 && (in.Out.Offset|in.Out.Shape[1])%8 == 0
		},
		file: "vulkan/workgroup_" + op + ".comp", defines: defines,
	}
}

// Vulkan is SPIR-V: for Vulkan 1.2 if the kernel is portable, and otherwise for 1.3.
var Vulkan = &Image{
	Name:    "vulkan",
	Kernels: slices.Concat(Portable, CooperativeF16.All(), CooperativeNV.All()),
	Source:  func(k *Kernel) string { return "#version 460\n" + k.source("vulkan/prelude.glsl") },
}
