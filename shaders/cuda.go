package shaders

import (
	"fmt"

	"github.com/reel/reel/ggml/compiler"
)

// TensorCores is the CUDA kernels for compute capability 8.0 and up, and TensorCoresInt8 their int8 matmuls. They are
// sized for a GeForce, whose SM has 100 KiB of shared memory, of which the driver keeps 1 KiB for each group.
var (
	TensorCores = &MatrixKernels{
		MatMul: ampere.matMuls("matmul"), Conv: ampere.matMuls("conv"), Thin: ampere.thinMatMul(), Neighborhood: ampere.neighborhood(),
		Attention: tensorAttentions, Int8Attention: tensorInt8Attentions, QuantizeHeads: quantizeHeads,
		FusedNorm: fusedNorm, FusedQuantize: fusedQuantize,
	}
	TensorCoresInt8 = ampere.matMuls("int8")
)

// Turing and TuringInt8 are those for compute capability 7.5, which multiplies F16 and has 64 KiB on an SM.
var (
	Turing = &MatrixKernels{
		MatMul: turing.matMuls("matmul"), Conv: turing.matMuls("conv"), Thin: turing.thinMatMul(), Neighborhood: turing.neighborhood(),
		Attention: turingAttentions, Int8Attention: turingInt8Attentions, QuantizeHeads: quantizeHeads,
		FusedNorm: fusedNorm, FusedQuantize: turing.fusedQuantize(),
		AbsMax: &Kernel{Name: "absmax", Threads: 512, file: "cuda/absmax.cu"},
	}
	TuringInt8 = turing.matMuls("int8")
)

// generation is a form of the mma.sync kernels, and the start of their names.
type generation string

const (
	ampere generation = "tensor"
	turing generation = "turing"
)

// matMuls gives "matmul", "conv" or "int8" in three tiles, each of which leaves room for eight warps on an SM.
func (g generation) matMuls(op string) []*Kernel {
	small, medium, large := g.matMul(op, 64, 64, 3), g.matMul(op, 128, 128, 3), g.matMul(op, 256, 128, 4)
	// The large tile reads a quarter less from the cache, which is not worth more padding than an eighth of the rows.
	large.Suits = func(in *compiler.Instr) bool {
		rows := in.Out.Shape[0]
		return rows >= 1024 || (rows-1)%256 >= 128
	}
	return []*Kernel{small, medium, large}
}

// matMul has some stages, each with a slab of the depth. Turing has two, and one more in registers.
func (g generation) matMul(op string, rows, cols, stages int) *Kernel {
	slabBytes := 64
	if cols == 64 { // so few matmuls between two barriers would leave the tensor cores idle
		slabBytes = 128
	}
	if g == turing {
		stages = 2
	}
	side := min(cols/2, 64) // of a warp's square
	warps := rows / side * cols / side
	return &Kernel{
		Name: fmt.Sprintf("%s_%s_%dx%d", g, op, rows, cols), Threads: 32 * warps, TileRows: rows, TileCols: cols,
		SharedBytes: stages * (rows + cols) * slabBytes,
		file:        "cuda/matmul.cu",
		defines: fmt.Sprintf("TURING=%d CONV=%d INT8=%d STAGES=%d SLAB=%d",
			flag(g == turing), flag(op == "conv"), flag(op == "int8"), stages, slabBytes),
	}
}

func (g generation) thinMatMul() *Kernel {
	return &Kernel{
		Name: fmt.Sprint(g, "_thin_matmul"), Threads: 256, TileRows: 32, TileCols: 32, SharedBytes: 8 * 32 * 32 * 4,
		file: "cuda/thin_matmul.cu", defines: fmt.Sprint("TURING=", flag(g == turing)),
	}
}

// hopperSmallMatMuls are the mma.sync matmuls that Hopper runs where wgmma does not suit. Its SM has room to give the
// smallest more stages, which hide the latency of memory when there are few groups.
func hopperSmallMatMuls(op string) []*Kernel {
	deep := ampere.matMul(op, 64, 64, 6)
	deep.Name += "_deep"
	return []*Kernel{deep, ampere.matMuls(op)[1]}
}
