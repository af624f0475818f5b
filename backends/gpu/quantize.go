package gpu

import (
	"math/bits"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// This file launches the 8-bit matmuls, and the kernels that make their operands.

// What MatrixKernels.FP8 and KernelSet.Int8 take. Smaller matmuls would not win back the time that quantizing takes.
var (
	fp8Rows  = compiler.Quantization{Type: ggml.F8E4M3, MinSize: 128, DepthMultiple: 16}
	int8Rows = compiler.Quantization{Type: ggml.I8, MinSize: 128, DepthMultiple: 64, MaxDepth: 1 << 16}
)

// quantizations lists the 8-bit matmuls that the set has and the precision allows.
func (s KernelSet) quantizations(precision compiler.Precision) []compiler.Quantization {
	takesAnyShape := func(k *shaders.Kernel) bool { return k.Suits == nil }
	hasInt8 := slices.ContainsFunc(s.Int8, takesAnyShape)
	switch {
	case precision == compiler.FP8 && s.Matrix != nil && s.Matrix.FP8 != nil:
		return []compiler.Quantization{fp8Rows}
	case precision == compiler.Int8 && hasInt8:
		return []compiler.Quantization{int8Rows}
	case precision == compiler.Mixed && hasInt8 && s.PrefersInt8:
		q := int8Rows
		q.QuantizedWeightsOnly = true
		return []compiler.Quantization{q}
	}
	return nil
}

// takesFusedQuantize leaves out the types that only DequantizeRare decodes.
func takesFusedQuantize(in *compiler.Instr) bool { return !isRare(in.In[0].Type) }

func (*launcher) matchFP8MatMul(in *compiler.Instr) bool { return in.In[0].Type == ggml.F8E4M3 }

func (l *launcher) fp8MatMul(in *compiler.Instr) []Launch {
	return launch(l.Matrix.FP8, l.matMulArgs(in), l.groups(l.Matrix.FP8, tiles(l.Matrix.FP8, in)))
}

func (*launcher) matchInt8MatMul(in *compiler.Instr) bool { return in.In[0].Type == ggml.I8 }

func (l *launcher) int8MatMul(in *compiler.Instr) []Launch {
	kernel := l.int8Kernel(in)
	return launch(kernel, l.matMulArgs(in), l.groups(kernel, tiles(kernel, in)))
}

func (l *launcher) int8Kernel(in *compiler.Instr) *shaders.Kernel {
	first := slices.IndexFunc(l.Int8, func(k *shaders.Kernel) bool { return k.Takes(in) })
	return l.fastestTile(l.Int8[first:], in)
}

// lanesFor is the power of two of threads that hold a row if each has that many of its values.
func lanesFor(cols, each int) int { return 1 << bits.Len(uint(ceilDiv(cols, each)-1)) }

func (l *launcher) quantizeArgs(in *compiler.Instr, lanes int) shaders.Args {
	args := l.args(in)
	args.Depth, args.Lanes, args.Parts = args.Cols, int32(lanes), 1
	args.Center = flag(in.Attr.Center)
	return args
}

func (l *launcher) matchFusedQuantize(in *compiler.Instr) bool {
	return l.Matrix != nil && firstThatTakes(l.Matrix.FusedQuantize, in) != nil
}

// fusedQuantize gives each thread 16 values of two rows after a norm, and otherwise 64 of one. A warp shares two runs.
func (l *launcher) fusedQuantize(in *compiler.Instr) []Launch {
	rows, cols := in.Out.Shape[0], in.Out.Shape[1]
	lanes := lanesFor(cols, 64)
	if in.Attr.Normalize {
		rows, lanes = ceilDiv(rows, 2), lanesFor(cols, 16)
	}
	lanes = max(lanes, 32)
	kernel := firstThatTakes(l.Matrix.FusedQuantize, in)
	return launch(kernel, l.quantizeArgs(in, lanes), ceilDiv(rows*min(lanes, kernel.Threads), kernel.Threads))
}

func (l *launcher) quantize(in *compiler.Instr) []Launch {
	kernel := shaders.Quantize
	if in.Attr.Normalize {
		kernel = shaders.NormQuantize
	}
	lanes := min(lanesFor(in.Out.Shape[1], 16), kernel.Threads)
	return launch(kernel, l.quantizeArgs(in, lanes), ceilDiv(in.Out.Shape[0]*lanes, kernel.Threads))
}
