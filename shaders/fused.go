package shaders

import (
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// The CUDA kernels that hold their rows in registers. Every operand comes in aligned chunks of eight values.
var (
	fusedNorm     = fusedNorms("fused_norm", "QUANTIZE=0", suitsFusedNorm)
	fusedQuantize = ampere.fusedQuantize()
)

// fusedQuantize rotates on the tensor cores, unless those lack BF16.
func (g generation) fusedQuantize() []*Kernel {
	defines := fmt.Sprint("TURING=", flag(g == turing))
	norms := fusedNorms(fmt.Sprint(g, "_norm_quantize"), defines+" QUANTIZE=1", suitsFusedNormQuantize)
	return append(norms, fused(fmt.Sprint(g, "_quantize"), "fused_quantize", defines, suitsFusedQuantize))
}

// fusedNorms are named after their longest row, of which a thread holds 16 values.
func fusedNorms(name, defines string, suits func(*compiler.Instr) bool) (kernels []*Kernel) {
	shorter := 0
	for _, longest := range []int{4096, 6144} {
		least := shorter + 1
		k := fused(fmt.Sprint(name, "_", longest), "fused_norm", defines, func(in *compiler.Instr) bool {
			return in.Out.Shape[1] >= least && in.Out.Shape[1] <= longest && suits(in)
		})
		k.Threads = longest / 16
		kernels = append(kernels, k)
		shorter = longest
	}
	return kernels
}

func fused(name, file, defines string, suits func(*compiler.Instr) bool) *Kernel {
	unaligned := func(v *compiler.View) bool {
		return v.Type != ggml.I32 && (v.Offset%8 != 0 || (len(v.Shape) > 1 && v.Shape[0] > 1 && v.Strides[0]%8 != 0))
	}
	return &Kernel{
		Name: name, Threads: 256, file: "cuda/" + file + ".cu", defines: defines,
		Suits: func(in *compiler.Instr) bool {
			inChunks := *in
			inChunks.Aux = in.Aux[min(1, len(in.Aux)):] // scales are stored one by one
			return suits(in) && !slices.ContainsFunc(inChunks.Views(), unaligned)
		},
	}
}

// suitsFusedNorm takes a norm to BF16 of rows that hold a multiple of 16 values. The tables of a RoPE are BF16.
func suitsFusedNorm(in *compiler.Instr) bool {
	unsuited := func(table compiler.View) bool { return table.Type != ggml.BF16 || table.Shape[2]%8 != 0 }
	return in.Out.Type == ggml.BF16 && in.Out.Shape[1]%16 == 0 && fitsFusedNorm(in) && !slices.ContainsFunc(in.In[1:], unsuited)
}

// fitsFusedNorm takes an epilogue that has SiLU, and multiplies by or adds rows.
func fitsFusedNorm(in *compiler.Instr) bool {
	for _, op := range in.Epilogue {
		withRow := op.Operand.Buffer != nil && op.Operand.Strides[1] == 1
		affine := withRow && (op.Func == ggml.FuncMul || op.Func == ggml.FuncAdd)
		if !affine && op.Func != ggml.FuncSiLU {
			return false
		}
	}
	return true
}

// inRunsOf256 reports whether an OpQuantize has whole runs of that many values, and rotates no shorter ones.
func inRunsOf256(in *compiler.Instr) bool {
	return in.Out.Shape[1]%256 == 0 && in.Attr.Rotation%256 == 0
}

func suitsFusedNormQuantize(in *compiler.Instr) bool {
	return in.Attr.Normalize && inRunsOf256(in) && fitsFusedNorm(in) && (len(in.Aux) == 1 || in.Aux[1].Type == ggml.BF16)
}

func suitsFusedQuantize(in *compiler.Instr) bool {
	return !in.Attr.Normalize && inRunsOf256(in) && len(in.Epilogue) == 0 && in.In[0].Type.Float() && in.Out.Shape[1] <= 16384
}
