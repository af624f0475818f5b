package shaders

import "fmt"

// The attention kernels of TensorCores and of Turing.
var (
	tensorAttentions = withBiased(tensorAttention(128, 64), tensorAttention(128, 128), tensorAttention(64, 256))
	turingAttentions []*Kernel
)

func tensorAttention(queries, size int) *Kernel {
	const keys = 64
	return &Kernel{
		Name: fmt.Sprintf("tensor_attention_%d", size), Threads: 128, TileRows: queries, TileCols: size,
		SharedBytes: (queries + 2*keys) * size * 2,
		file:        "cuda/attention.cu", defines: fmt.Sprintf("TILE_KEYS=%d", keys),
	}
}
