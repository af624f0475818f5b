package gpu

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// This file launches the kernels that compute each value of the result on its own.

// eachQuad launches a kernel whose threads each take four columns of QuadsPerThread rows.
func eachQuad(kernel *shaders.Kernel, args shaders.Args) []Launch {
	threads := ceilDiv(int(args.Rows), shaders.QuadsPerThread) * ceilDiv(int(args.Cols), 4)
	return launch(kernel, args, ceilDiv(threads, kernel.Threads))
}

func (l *launcher) elementwise(in *compiler.Instr) []Launch { return eachQuad(shaders.Map, l.args(in)) }

func (l *launcher) dequantizeArgs(in *compiler.Instr) shaders.Args {
	args := l.args(in)
	tableRows := in.In[0].Shape[0]
	args.Depth = shaders.Index(tableRows)
	if len(in.In) == 2 {
		args.Src[0].Lookup = int32(cmp.Or(in.TableRows, tableRows))
	}
	return args
}

func (l *launcher) dequantize(in *compiler.Instr) []Launch {
	return eachQuad(shaders.Dequantize, l.dequantizeArgs(in))
}

func isRare(t ggml.Type) bool { return t >= ggml.IQ1_S }

func (*launcher) matchRareType(in *compiler.Instr) bool { return isRare(in.In[0].Type) }

func (l *launcher) dequantizeRare(in *compiler.Instr) []Launch {
	args := l.dequantizeArgs(in)
	args.Src[2].Data = l.scratch + scratchBytes // the codebooks
	return eachQuad(shaders.DequantizeRare, args)
}

func (l *launcher) rope(in *compiler.Instr) []Launch {
	args := l.args(in)
	args.Sharing = int32(in.In[0].Shape[1] / in.In[1].Shape[1])
	args.Causal = flag(in.Attr.Interleaved)
	args.Src[0].Aligned &= args.Src[1].Aligned // the second half of a head starts a table's width in
	for i, v := range in.In {
		args.Src[i].Stride = shaders.Index(v.Shape[2]) // a row is a head
	}
	return eachQuad(shaders.RoPE, args)
}

func (l *launcher) filter(in *compiler.Instr) []Launch {
	args := l.args(in)
	rate := in.Attr.Rate
	args.Up, args.Down, args.Lead = int32(rate.Up), int32(rate.Down), int32(rate.Before)
	args.Taps = int32(in.In[1].Len())
	args.Depth = shaders.Index(in.In[0].Shape[0])
	return eachQuad(shaders.Filter, args)
}

func (l *launcher) copy(in *compiler.Instr) []Launch {
	dst, src := in.Out, in.In[0]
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
		// A reversed axis reads before its first value, so the source starts that much earlier.
		args.Depth -= shaders.Index(min(from, 0) * (size - 1))
	}
	args.Src[0].Data -= shaders.Address(args.Depth) * shaders.Address(args.Unit)
	return launch(shaders.Copy, args, ceilDiv(units, shaders.Copy.Threads*shaders.QuadsPerThread))
}
