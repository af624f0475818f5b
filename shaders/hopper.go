package shaders

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// Hopper is TensorCores with the kernels that only compute capability 9.0 has.
var Hopper = &MatrixKernels{
	MatMul:        slices.Concat(hopperSmallMatMuls("matmul"), hopperMatMuls("matmul")),
	Conv:          slices.Concat(TensorCores.Conv, hopperMatMuls("conv")),
	Attention:     narrowestFirst([]*Kernel{hopperAttention("attention", 64), hopperAttention("attention", 128)}, TensorCores.Attention),
	Thin:          TensorCores.Thin,
	Neighborhood:  TensorCores.Neighborhood,
	Int8Attention: hopperInt8Attentions, QuantizeHeads: quantizeHeads,
	FusedNorm: fusedNorm, FusedQuantize: fusedQuantize,
	FP8: hopperMatMul("fp8", 128, 256),
}

// HopperInt8 is its int8 matmuls.
var HopperInt8 = append(hopperSmallMatMuls("int8"), hopperMatMul("int8", 128, 128), hopperMatMul("int8", 128, 224), hopperMatMul("int8", 128, 256))

// TensorMap describes an operand to the tensor memory accelerator (TMA). Axes go innermost first.
type TensorMap struct {
	Data       Address
	Type       ggml.Type
	Sizes, Box []int
	Strides    []int // in values, of all axes but the innermost
}

const (
	boxRowBytes       = 128
	hopperSharedBytes = 227 << 10 // for a group
	barrierBytes      = 256       // of those, for its mbarriers
)

// tensorMap describes a matrix to TMA. An outer axis of size 1 may have any stride, so it gets a dense one that TMA accepts.
func tensorMap(m Matrix, box, sizes []int) TensorMap {
	t := TensorMap{Data: m.Data, Type: ggml.Type(m.Type), Sizes: sizes}
	t.Box = append([]int{boxRowBytes / t.Type.Bytes(1)}, box...)
	stride := 1
	for _, size := range sizes[:len(sizes)-1] {
		stride *= size
		t.Strides = append(t.Strides, stride)
	}
	if outer := len(sizes) - 1; sizes[outer] > 1 {
		t.Strides[outer-1] = int(m.Stride)
	}
	return t
}

// mappable reports whether no operand repeats a row, and all coordinates fit 32 bits.
func mappable(in *compiler.Instr) bool {
	return in.Out.Shape[0] < 1<<30 && !slices.ContainsFunc(in.In, func(v compiler.View) bool { return v.Shape[0] > 1 && v.Strides[0] == 0 })
}

// hopperMatMuls has the usual powers of two, and tiles that divide widths such as 320, 1280, 1536, 3072 and 3840 into whole rounds.
func hopperMatMuls(op string) []*Kernel {
	kernels := []*Kernel{hopperMatMul(op, 128, 64), hopperMatMul(op, 128, 80), hopperMatMul(op, 128, 128), hopperMatMul(op, 128, 160)}
	if op != "conv" {
		kernels = append(kernels, hopperMatMul(op, 128, 192), hopperMatMul(op, 128, 224), hopperMatMul(op, 128, 240))
	}
	return append(kernels, hopperMatMul(op, 256, 128), hopperMatMul(op, 128, 256))
}

func hopperMatMul(op string, rows, cols int) *Kernel {
	stageBytes, otherBytes := (rows+cols)*boxRowBytes, rows*(2*cols+16)+barrierBytes
	stages := (hopperSharedBytes - otherBytes) / stageBytes
	k := &Kernel{
		Name: fmt.Sprintf("hopper_%s_%dx%d", op, rows, cols), Threads: 384, TileRows: rows, TileCols: cols, Cluster: 2,
		SharedBytes: stages*stageBytes + otherBytes,
		file:        "cuda/hopper_matmul.cu", defines: fmt.Sprintf("STAGES=%d CONV=%d FP8=%d INTEGER_OPERANDS=%d", stages, flag(op == "conv"), flag(op == "fp8"), flag(op == "int8")),
	}
	k.Suits = func(in *compiler.Instr) bool {
		if !mappable(in) || in.Out.Shape[0] <= 128 { // half of each cluster would be idle
			return false
		}
		if op != "conv" {
			return true
		}
		window := in.Attr.Window // the output must mostly fill the boxes of voxels that are the tiles
		return in.In[0].Shape[3]%64 == 0 && window.Stride == [3]int{1, 1, 1} && window.Size[1] > rows/16 && window.Size[2] > 4
	}
	k.Maps = func(a *Args) []TensorMap {
		weights := tensorMap(a.Src[1], []int{cols / 2}, []int{int(a.Depth), int(a.Cols)})
		if size := a.InputSize; op == "conv" {
			return []TensorMap{tensorMap(a.Src[0], []int{8, rows / 8, 1}, []int{int(size[3]), int(size[2]), int(size[1]), int(size[0])}), weights}
		}
		return []TensorMap{tensorMap(a.Src[0], []int{rows}, []int{int(a.Depth), int(a.Rows)}), weights}
	}
	return k
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
