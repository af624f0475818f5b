package gpu

import (
	"math/bits"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// reduction launches a kernel that reduces rows of depth values, each in some parts. A part gets as many threads as
// keep the device busy, and each thread a few quads.
func (l *launcher) reduction(kernel *shaders.Kernel, args shaders.Args, depth, parts int) []Launch {
	rows, quads := int(args.Rows), ceilDiv(depth, 4*parts)
	lanes := min(max(8, quads/shaders.QuadsPerThread, l.SMs*1024/rows), quads, kernel.Threads)
	lanes = 1 << bits.Len(uint(lanes-1))
	args.Depth, args.Lanes, args.Parts = shaders.Index(depth), int32(lanes), int32(parts)
	return launch(kernel, args, ceilDiv(rows, kernel.Threads/lanes)*parts)
}

// reduce serves sums and means.
func (l *launcher) reduce(in *compiler.Instr) []Launch {
	return l.reduction(shaders.Reduce, l.args(in), in.In[0].Shape[1], 1)
}

// partsOfRows is the number of groups that should share each row of a sum for it to fill the device.
func (l *launcher) partsOfRows(in *compiler.Instr) int {
	const minPart = 8192 // values; below that the second launch costs more than it saves
	rows, depth := in.In[0].Shape[0], in.In[0].Shape[1]
	return min(min(16*l.SMs, scratchBytes/4)/rows, depth/minPart)
}

func (l *launcher) matchFewLongRows(in *compiler.Instr) bool { return l.partsOfRows(in) >= 2 }

// reduceInParts sums the parts of each row into the scratch space, and those sums in a second launch.
func (l *launcher) reduceInParts(in *compiler.Instr) []Launch {
	parts := l.partsOfRows(in)
	sums := shaders.Matrix{Data: l.scratch, Stride: shaders.Index(parts), ColStride: 1, Type: int32(ggml.F32)}
	first, second := l.args(in), l.args(in)
	first.Dst, first.Value = sums, 1
	second.Src[0] = sums
	return append(l.reduction(shaders.Reduce, first, in.In[0].Shape[1], parts), l.reduction(shaders.Reduce, second, parts, 1)...)
}

func (l *launcher) condense(in *compiler.Instr) []Launch {
	args := l.args(in)
	bands, rows, cols := in.In[0].Shape[0], in.In[0].Shape[1], in.In[0].Shape[2]
	args.Depth = shaders.Index(rows)
	args.Src[0].Stride = args.Cols
	return launch(shaders.Condense, args, ceilDiv(bands*ceilDiv(cols, 4), shaders.Condense.Threads))
}

func (l *launcher) norm(in *compiler.Instr) []Launch {
	args := l.args(in)
	args.Center = flag(in.Attr.Center)
	return l.reduction(shaders.Norm, args, in.Out.Shape[1], 1)
}

func (l *launcher) matchFusedNorm(in *compiler.Instr) bool {
	return l.Matrix != nil && firstThatTakes(l.Matrix.FusedNorm, in) != nil
}

// fusedNorm gives each thread 16 values of two rows.
func (l *launcher) fusedNorm(in *compiler.Instr) []Launch {
	rows, cols := in.Out.Shape[0], in.Out.Shape[1]
	lanes := lanesFor(cols, 16)
	args := l.args(in)
	args.Center = flag(in.Attr.Center)
	args.Lanes = int32(lanes)
	args.Heads = int32(cols / 2) // here the distance between a thread's two chunks of eight
	if len(in.In) == 3 {
		cos := in.In[1]
		args.Heads = int32(cos.Shape[2])
		args.Sharing = int32(rows / cos.Shape[0])
		args.Depth = shaders.Index(cos.Shape[1] * cos.Shape[2])
		args.Causal = flag(in.Attr.Interleaved)
	}
	kernel := firstThatTakes(l.Matrix.FusedNorm, in)
	return launch(kernel, args, ceilDiv(ceilDiv(rows, 2)*min(lanes, kernel.Threads), kernel.Threads))
}
