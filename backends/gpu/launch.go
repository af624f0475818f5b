package gpu

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// scratchBytes is space for what one launch leaves for the next: the sums of the parts of long rows, or peaks.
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

func (l *launcher) launches(in *compiler.Instr) []Launch {
	switch in.Op {
	case ggml.OpOutput:
		return nil
	case ggml.OpCopy:
		return l.copy(in.Out, in.In[0])
	}
	rows, cols := in.Out.Shape[0], in.Out.Shape[1]
	args := shaders.Args{
		Dst: l.matrix(in.Out), Rows: shaders.Index(rows), Cols: shaders.Index(cols),
		Value: in.Attr.Value, Lead: int32(in.Attr.Start), StepCount: int32(len(in.Epilogue)),
	}
	for i, v := range in.In {
		args.Src[i] = l.matrix(v)
	}
	for i, step := range in.Epilogue {
		args.Steps[i] = l.step(step)
	}
	eachQuad := func(kernel *shaders.Kernel) []Launch {
		return launch(kernel, args, ceilDiv(ceilDiv(rows, shaders.QuadsPerThread)*ceilDiv(cols, 4), kernel.Threads))
	}
	x := in.In[0]
	switch in.Op {
	case ggml.OpMap:
		return eachQuad(shaders.Map)
	case ggml.OpRows:
		if args.Depth = shaders.Index(x.Shape[0]); len(in.In) == 2 {
			args.Src[0].Lookup = int32(cmp.Or(in.TableRows, x.Shape[0]))
		}
		if x.Type >= ggml.IQ1_S {
			args.Src[2].Data = l.scratch + scratchBytes
			return eachQuad(shaders.RareRows)
		}
		return eachQuad(shaders.Rows)
	case ggml.OpCondense:
		args.Depth, args.Src[0].Stride = shaders.Index(x.Shape[1]), args.Cols
		return launch(shaders.Condense, args, ceilDiv(x.Shape[0]*ceilDiv(cols, 4), shaders.Condense.Threads))
	case ggml.OpRoPE:
		args.Sharing = int32(x.Shape[1] / in.In[1].Shape[1])
		args.Src[0].Aligned &= args.Src[1].Aligned // the second half of a head starts a table's width in
		for i, v := range in.In {
			args.Src[i].Stride = shaders.Index(v.Shape[2]) // a row is a head
		}
		return eachQuad(shaders.Rotate)
	case ggml.OpFilter:
		rate := in.Attr.Rate
		args.Up, args.Down, args.Lead = int32(rate.Up), int32(rate.Down), int32(rate.Before)
		args.Taps, args.Depth = int32(in.In[1].Len()), shaders.Index(x.Shape[0])
		return eachQuad(shaders.Filter)
	case ggml.OpNorm:
		args.Center = flag(in.Attr.Center)
		if l.Matrix != nil && l.Matrix.PlainNorm != nil && l.Matrix.PlainNorm.Suits(in) {
			lanes := 1 << bits.Len(uint(cols/16-1))
			args.Lanes, args.Heads = int32(lanes), int32(cols/2)
			if len(in.In) == 3 {
				args.Heads, args.Sharing = int32(in.In[1].Shape[2]), int32(rows/in.In[1].Shape[0])
			}
			return launch(l.Matrix.PlainNorm, args, ceilDiv(ceilDiv(rows, 2)*lanes, l.Matrix.PlainNorm.Threads))
		}
		return l.reduction(shaders.Norm, args, cols, 1)
	case ggml.OpReduce:
		return l.reduce(args, x.Shape[1])
	case ggml.OpQuantize:
		scales := args
		scales.Dst, scales.Cols = l.matrix(in.Aux[0]), 1
		args.StepCount, args.Steps[0] = 1, shaders.Step{Func: int32(ggml.FuncDiv), With: scales.Dst}
		args.Steps[0].With.ColStride = 0
		return append(l.reduction(shaders.PeakRows, scales, cols, 1), eachQuad(shaders.Map)...)
	case ggml.OpAttention:
		return l.attention(in, args)
	}
	return l.product(in, args)
}

func (l *launcher) step(step compiler.EpilogueOp) shaders.Step {
	out := shaders.Step{Func: int32(step.Func), Value: step.Value, With: shaders.Matrix{Type: shaders.NoOperand}}
	if step.Operand.Buffer != nil {
		out.With = l.matrix(step.Operand)
	}
	if step.Index.Buffer != nil {
		out.Index, out.With.Lookup = l.start(step.Index), int32(step.Operand.Shape[0])
	}
	return out
}

func (l *launcher) copy(dst, src compiler.View) []Launch {
	views := compiler.MergeAxes(dst, src)
	shape, inner := views[0].Shape, len(views[0].Shape)-1
	together := 16 / dst.Type.Bytes(1) // elements that move as one unit
	for _, v := range views {
		uneven := func(n int) bool { return n%together != 0 }
		if v.Strides[inner] != 1 || uneven(v.Offset) || uneven(shape[inner]) || slices.ContainsFunc(v.Strides[:inner], uneven) {
			together = 1
		}
	}
	units := dst.Len() / together
	args := shaders.Args{Unit: int32(dst.Type.Bytes(together)), Cols: shaders.Index(units)}
	args.Dst.Data, args.Src[0].Data = l.start(dst), l.start(src)
	for axis, size := range shape {
		to, from := views[0].Strides[axis], views[1].Strides[axis]
		if axis == inner {
			size /= together
		} else {
			to, from = to/together, from/together
		}
		args.Axes[inner-axis] = shaders.Axis{Size: shaders.Index(size), To: shaders.Index(to), From: shaders.Index(from)}
		args.Depth -= shaders.Index(min(from, 0) * (size - 1))
	}
	args.Src[0].Data -= shaders.Address(args.Depth) * shaders.Address(args.Unit)
	return launch(shaders.Copy, args, ceilDiv(units, shaders.Copy.Threads*shaders.QuadsPerThread))
}

// reduction gives each part of a row as many threads as keep the device busy, and each thread a few quads.
func (l *launcher) reduction(kernel *shaders.Kernel, args shaders.Args, depth, parts int) []Launch {
	rows, quads := int(args.Rows), ceilDiv(depth, 4*parts)
	lanes := min(max(8, quads/shaders.QuadsPerThread, l.Processors*1024/rows), quads, kernel.Threads)
	lanes = 1 << bits.Len(uint(lanes-1))
	args.Depth, args.Lanes, args.Parts = shaders.Index(depth), int32(lanes), int32(parts)
	return launch(kernel, args, ceilDiv(rows, kernel.Threads/lanes)*parts)
}

// reduce serves sums and means. Rows too few to fill the device are cut into parts, whose sums are the rows of a
// second launch of the same kernel.
func (l *launcher) reduce(args shaders.Args, depth int) []Launch {
	const leastPart = 8192 // values; below that the second launch costs more than it saves
	parts := min(min(16*l.Processors, scratchBytes/4)/int(args.Rows), depth/leastPart)
	if parts < 2 {
		return l.reduction(shaders.Reduce, args, depth, 1)
	}
	sums := shaders.Matrix{Data: l.scratch, Stride: shaders.Index(parts), ColStride: 1, Type: int32(ggml.F32)}
	first, second := args, args
	first.Dst, first.Value, second.Src[0] = sums, 1, sums
	return append(l.reduction(shaders.Reduce, first, depth, parts), l.reduction(shaders.Reduce, second, parts, 1)...)
}
