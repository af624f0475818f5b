package shaders

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// runScaled is the matmuls among a generation's MatrixKernels.RunScaled. Turing has no others: its attention has no
// registers to spare, and takes a tenth longer if it quantizes.
func (g generation) runScaled() []*Kernel {
	large := g.matMuls("int8")[2]
	wide := quantizing(g.matMul("int8", 128, compiler.RunValues, 4))
	wide.Replaces = large.Name
	return []*Kernel{wide, rescaling(large)}
}

func hopperRunScaled() []*Kernel {
	int8, fp8 := hopperMatMul("int8", 128, 256), hopperMatMul("fp8", 128, 256)
	// Its three epilogue warps rotate a tile in about the time that the others take to multiply a depth of 4096.
	rotating := quantizing(int8)
	rotating.Suits = func(in *compiler.Instr) bool { return suitsQuantizing(in) && in.Depth() >= 4096 }
	return []*Kernel{
		rotating, rescaling(int8), rescaling(hopperMatMul("int8", 128, 224)), quantizing(fp8), rescaling(fp8),
		quantizing(hopperAttention("attention", 128)),
	}
}

func quantizing(k *Kernel) *Kernel { return k.variant("quantizing", "QUANTIZING=1", suitsQuantizing) }

func rescaling(k *Kernel) *Kernel {
	return k.variant("rescaling", "RESCALING=1", (*compiler.Instr).TakesRuns)
}

func (k *Kernel) variant(name, define string, suits func(*compiler.Instr) bool) *Kernel {
	other := *k
	other.Name, other.Replaces = k.Name+"_"+name, k.Name
	other.defines += " " + define
	other.Suits = suits
	return &other
}

// suitsQuantizing takes the epilogues that those kernels have: for attention, a gate for each head; for a matmul, its
// scales, a bias, an activation, and the other half of a gated unit. Each is optional.
func suitsQuantizing(in *compiler.Instr) bool {
	if !in.StoresRuns() {
		return false
	}
	ops := in.Epilogue
	skip := func(operand func(compiler.View) bool, funcs ...ggml.Func) {
		if len(ops) > 0 && slices.Contains(funcs, ops[0].Func) && ops[0].Index.Buffer == nil && operand(ops[0].Operand) {
			ops = ops[1:]
		}
	}
	inChunks := func(v compiler.View) bool {
		return v.Buffer != nil && v.Strides[1] == 1 && v.Offset%8 == 0 && v.Strides[0]%8 == 0
	}
	isColumn := func(v compiler.View) bool { return v.Buffer != nil && v.Strides[1] == 0 && v.Type == ggml.F32 }
	isVector := func(v compiler.View) bool { return inChunks(v) && v.Strides[0] == 0 }

	skip(isColumn, ggml.FuncMul)
	if in.Op == ggml.OpAttention {
		return len(ops) == 0 && in.Out.Shape[1] == compiler.RunValues/2
	}
	skip(isVector, ggml.FuncMul)
	skip(isVector, ggml.FuncAdd)
	skip(func(compiler.View) bool { return true }, ggml.FuncGELU, ggml.FuncSiLU, ggml.FuncSigmoid)
	skip(func(v compiler.View) bool { return inChunks(v) && v.Type == ggml.BF16 }, ggml.FuncMul)
	return len(ops) == 0
}
