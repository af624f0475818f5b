package gpu

import (
	"slices"

	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// scratchBytes is space for what one launch leaves for the next: the sums of the parts of long rows, or the largest
// magnitudes of operands.
const scratchBytes = 16 << 10

// ownBytes is the buffer that every executable has beside its plan's: the scratch space, then blocks.Codebooks.
var ownBytes = scratchBytes + compiler.Aligned(len(blocks.Codebooks))

// launcher turns instructions into launches.
type launcher struct {
	Traits
	address func(*compiler.Buffer) shaders.Address
	scratch shaders.Address
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}

func launch(kernel *shaders.Kernel, args shaders.Args, groups int) []Launch {
	args.Groups = int32(groups)
	return []Launch{{Kernel: kernel, Args: args}}
}

func (l *launcher) start(v compiler.View) shaders.Address {
	return l.address(v.Buffer) + shaders.Address(v.Type.Bytes(v.Offset))
}

// matrix describes v to a kernel that takes its outermost axis for the rows, and works through its innermost.
func (l *launcher) matrix(v compiler.View) shaders.Matrix {
	m := shaders.Matrix{Data: l.start(v), Type: int32(v.Type), ColStride: 1, Aligned: flag(inChunksOf(4, v))}
	if len(v.Shape) > 1 {
		m.Stride = shaders.Index(v.Strides[0])
	}
	if len(v.Shape) == 2 {
		m.ColStride = int32(v.Strides[1])
	}
	return m
}

// inChunksOf reports whether each run of the views' innermost axis is made of whole, aligned chunks of n values.
func inChunksOf(n int, views ...compiler.View) bool {
	return !slices.ContainsFunc(views, func(v compiler.View) bool {
		return v.Offset%n != 0 || v.Shape[len(v.Shape)-1]%n != 0 || (v.Shape[0] > 1 && len(v.Shape) > 1 && v.Strides[0]%n != 0)
	})
}

// args has what all kernels but Copy take: the results, the operands and the epilogue.
func (l *launcher) args(in *compiler.Instr) shaders.Args {
	args := shaders.Args{
		Dst:         l.matrix(in.Out),
		Rows:        shaders.Index(in.Out.Shape[0]),
		Cols:        shaders.Index(in.Out.Shape[1]),
		Value:       in.Attr.Value,
		Lead:        int32(in.Attr.Start),
		Rotation:    int32(in.Attr.Rotation),
		EpilogueOps: int32(len(in.Epilogue)),
	}
	for i, v := range in.Aux {
		args.Aux[i] = l.matrix(v)
	}
	for i, v := range in.In {
		args.Src[i] = l.matrix(v)
	}
	for i, op := range in.Epilogue {
		args.Epilogue[i] = l.epilogueOp(op)
	}
	return args
}

func (l *launcher) epilogueOp(op compiler.EpilogueOp) shaders.EpilogueOp {
	out := shaders.EpilogueOp{Func: int32(op.Func), Value: op.Value, Operand: shaders.Matrix{Type: shaders.NoOperand}}
	if op.Operand.Buffer != nil {
		out.Operand = l.matrix(op.Operand)
	}
	if op.Index.Buffer != nil {
		out.Index = l.start(op.Index)
		out.Operand.Lookup = int32(op.Operand.Shape[0])
	}
	return out
}
