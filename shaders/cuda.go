package shaders

import (
	"fmt"
	"slices"
)

// TensorCores is the CUDA kernels for compute capability 8.0 and up. Each stays under the 99 KiB of shared memory
// that all such cards have.
var TensorCores = &MatrixKernels{
	MatMul:    []*Kernel{tensorMatMul("matmul", 64, 0), tensorMatMul("matmul", 128, 0)},
	Conv:      []*Kernel{tensorMatMul("conv", 64, 1), tensorMatMul("conv", 128, 1)},
	Attention: withBiased(tensorAttention(128, 64), tensorAttention(128, 128), tensorAttention(64, 256)),
	Thin:      &Kernel{Name: "thin_matmul", Threads: 256, TileRows: 32, TileCols: 32, SharedBytes: 8 * 32 * 32 * 4, file: "cuda/thin_matmul.cu"},
	FusedNorm: fusedNorm, FusedQuantize: fusedQuantize,
}

func tensorMatMul(op string, tile, conv int) *Kernel {
	const depthBytes, originBytes = 128, 16
	stages := 3
	if tile == 64 && conv == 0 { // small matmuls have too few groups on an SM to hide the latency of memory
		stages = 6
	}
	return &Kernel{
		Name: fmt.Sprintf("tensor_%s_%d", op, tile), Threads: 128, TileRows: tile, TileCols: tile,
		SharedBytes: stages*2*tile*depthBytes + conv*tile*originBytes,
		file:        "cuda/matmul.cu", defines: fmt.Sprintf("CONV=%d STAGES=%d", conv, stages),
	}
}

func tensorAttention(queries, size int) *Kernel {
	const keys = 64
	return &Kernel{
		Name: fmt.Sprintf("tensor_attention_%d", size), Threads: 128, TileRows: queries, TileCols: size,
		SharedBytes: (queries + 2*keys) * size * 2,
		file:        "cuda/attention.cu", defines: fmt.Sprintf("TILE_KEYS=%d", keys),
	}
}

func cudaImage(architecture string, kernels []*Kernel) *Image {
	return &Image{"cuda-" + architecture, kernels, func(k *Kernel) string { return k.source("cuda/prelude.cuh") }}
}

var cudaKernels = slices.Concat(Portable, TensorCores.All())

// The CUDA images. Those named sm are machine code; those named compute are PTX, which the driver compiles.
var (
	CUDA80     = cudaImage("sm_80", cudaKernels)
	CUDA89     = cudaImage("sm_89", cudaKernels)
	CUDA90     = cudaImage("sm_90a", slices.Concat(Portable, Hopper.All()))
	CUDANewer  = cudaImage("compute_80", cudaKernels)
	CUDAOlder  = cudaImage("compute_52", Portable)
	CUDAImages = []*Image{CUDA80, CUDA89, CUDA90, CUDANewer, CUDAOlder}
)
