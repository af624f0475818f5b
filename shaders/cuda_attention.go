package shaders

import (
	"fmt"

	"github.com/reel/reel/ggml/compiler"
)

// The attention kernels of TensorCores and of Turing. With heads of up to 128, two groups fit a GeForce's SM of 100 KiB,
// so that one can multiply while the other computes its softmax. Turing's blocks of keys must also fit in registers.
var (
	tensorAttentions     = append(withBiased(ampere.attention(128, 64, 64), ampere.attention(128, 32, 128), ampere.attention(64, 64, 256)), wideAttention)
	tensorInt8Attentions = []*Kernel{ampere.int8Attention(64, 64), ampere.int8Attention(64, 128)}
	turingAttentions     = withBiased(turing.attention(128, 64, 64), turing.attention(128, 32, 128))
	turingInt8Attentions = []*Kernel{turing.int8Attention(64, 64), turing.int8Attention(32, 128)}

	// wideAttention is for the single head of a VAE.
	wideAttention = ampere.attention(64, 16, 512)

	// hopperInt8Attentions leaves out heads of 64, whose exp2 takes Hopper as long as their BF16 matmuls.
	hopperInt8Attentions = []*Kernel{hopperAttention("int8_attention", 128), tensorInt8Attentions[1]}

	quantizeHeads = &Kernel{Name: "quantize_heads", Threads: 128, TileRows: compiler.ScaleTokens, file: "cuda/quantize_heads.cu"}
)

// attention takes some queries in a group, and some keys at a time.
func (g generation) attention(queries, keys, size int) *Kernel {
	return g.attentionKernel("attention", queries, keys, size, 2)
}

func (g generation) int8Attention(keys, size int) *Kernel {
	return g.attentionKernel("int8_attention", 128, keys, size, 1)
}

// attentionKernel has keyBytes for each value of the queries and of the keys.
func (g generation) attentionKernel(op string, queries, keys, size, keyBytes int) *Kernel {
	cols := min(size, 256) // as many sums as the registers hold
	return &Kernel{
		Name: fmt.Sprintf("%s_%s_%d", g, op, size), Threads: 128, TileRows: queries, TileCols: cols, HeadSize: size,
		SharedBytes: (queries+keys)*size*keyBytes + keys*cols*2,
		Suits:       func(in *compiler.Instr) bool { return size == cols || in.Out.Shape[1] > cols },
		file:        "cuda/attention.cu",
		defines:     fmt.Sprintf("TURING=%d INT8=%d TILE_KEYS=%d HEAD_SIZE=%d", flag(g == turing), flag(keyBytes == 1), keys, size),
	}
}

// hopperAttention gives "attention" or "int8_attention". It has room for the queries and the result, and for as many
// stages of keys and values as then fit, up to three.
func hopperAttention(op string, size int) *Kernel {
	const queries, keys = 192, 128
	int8Scores := flag(op == "int8_attention")
	tokenBytes := size * (4 - int8Scores) // of a key and a value, or of a query and a result
	otherBytes := queries*tokenBytes + barrierBytes
	stages := min(3, (hopperSharedBytes-otherBytes)/(keys*tokenBytes))
	return &Kernel{
		Name: fmt.Sprintf("hopper_%s_%d", op, size), Threads: 512, TileRows: queries, TileCols: size, Cluster: 1,
		SharedBytes: stages*keys*tokenBytes + otherBytes,
		file:        "cuda/hopper_attention.cu", defines: fmt.Sprintf("FP8=0 INT8=%d STAGES=%d", int8Scores, stages), Suits: mappable,
		Maps: func(a *Args) []TensorMap {
			shared := []int{int(a.Cols), int(a.Heads / a.Sharing), int(a.Depth)}
			return []TensorMap{
				tensorMap(a.Src[0], []int{1, 64}, []int{int(a.Cols), int(a.Heads), int(a.Rows) / int(a.Heads)}),
				tensorMap(a.Src[1], []int{1, keys}, shared), tensorMap(a.Src[2], []int{1, keys}, shared),
			}
		},
	}
}
