package shaders

import (
	"fmt"
	"slices"
)

// The CUDA kernels for tensor cores, which take BF16. Each stays under the 99 KiB of shared memory that every
// card from compute capability 8.0 on has.
var (
	TensorMatMul = []*Kernel{tensorProduct("matmul", 64, 0), tensorProduct("matmul", 128, 0)}
	TensorConv   = []*Kernel{tensorProduct("conv", 64, 1), tensorProduct("conv", 128, 1)}
	// TensorAttention takes heads of up to TileCols values.
	TensorAttention = []*Kernel{tensorAttention(128, 64), tensorAttention(128, 128), tensorAttention(64, 256)}
)

func tensorProduct(op string, tile, conv int) *Kernel {
	const stages, depthBytes, originBytes = 3, 128, 16
	return &Kernel{
		Name: fmt.Sprintf("tensor_%s_%d", op, tile), Threads: 128, TileRows: tile, TileCols: tile,
		SharedBytes: stages*2*tile*depthBytes + conv*tile*originBytes,
		file:        "cuda/product.cu", defines: fmt.Sprintf("CONV=%d STAGES=%d", conv, stages),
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

var cudaKernels = slices.Concat(Portable, TensorMatMul, TensorConv, TensorAttention)

// The CUDA images. Those named sm are machine code; those named compute are PTX, which the driver compiles.
var (
	CUDA80     = cudaImage("sm_80", cudaKernels)
	CUDA89     = cudaImage("sm_89", cudaKernels)
	CUDA90     = cudaImage("sm_90a", cudaKernels)
	CUDANewer  = cudaImage("compute_80", cudaKernels)
	CUDAOlder  = cudaImage("compute_52", Portable)
	CUDAImages = []*Image{CUDA80, CUDA89, CUDA90, CUDANewer, CUDAOlder}
)
