package gpu

import (
	"slices"

	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

func (l *launcher) attentionArgs(in *compiler.Instr) shaders.Args {
	heads, groups := in.In[0].Shape[1], in.In[1].Shape[1]
	args := l.args(in)
	args.Heads = int32(heads)
	args.Sharing = int32(heads / groups)
	args.Depth = shaders.Index(in.Depth())
	args.Causal = flag(in.Attr.Causal)
	args.BiasCount = int32(len(in.Biases()))
	for i, bias := range in.Biases() {
		args.Axes[3+i].From = shaders.Index(bias.Strides[1])
	}
	return args
}

func attentionTiles(k *shaders.Kernel, in *compiler.Instr) int {
	queries, heads, size := in.In[0].Shape[0], in.In[0].Shape[1], in.In[0].Shape[2]
	return ceilDiv(queries, k.TileRows) * heads * ceilDiv(size, k.TileCols)
}

// firstWideEnough is the first of the kernels that takes the instruction with heads of a size, or nil.
func firstWideEnough(kernels []*shaders.Kernel, in *compiler.Instr, size int) *shaders.Kernel {
	for _, k := range kernels {
		if k.WidestHead() >= size && k.Takes(in) {
			return k
		}
	}
	return nil
}

func (l *launcher) matchMatrixAttention(in *compiler.Instr) bool {
	return l.onMatrixHardware(in) && firstWideEnough(l.Matrix.Attention, in, in.Out.Shape[1]) != nil
}

func (l *launcher) matrixAttention(in *compiler.Instr) []Launch {
	kernel := firstWideEnough(l.Matrix.Attention, in, in.Out.Shape[1])
	return l.matrixLaunch(in, kernel, l.attentionArgs(in), attentionTiles(kernel, in))
}

// portableAttention takes heads that are wider than the widest tile in several groups.
func (l *launcher) portableAttention(in *compiler.Instr) []Launch {
	kernels := slices.DeleteFunc(slices.Clone(l.Working(shaders.Attention)), func(k *shaders.Kernel) bool { return !k.Takes(in) })
	widest := kernels[len(kernels)-1].TileCols
	kernel := firstWideEnough(kernels, in, min(in.Out.Shape[1], widest))
	return launch(kernel, l.attentionArgs(in), attentionTiles(kernel, in))
}

// int8HeadSizes lists the head sizes that have a kernel with int8 scores.
func int8HeadSizes(m *shaders.MatrixKernels) (sizes []int) {
	if m.QuantizeHeads == nil {
		return nil
	}
	for _, k := range m.Int8Attention {
		sizes = append(sizes, k.TileCols)
	}
	return sizes
}

func (*launcher) matchInt8Attention(in *compiler.Instr) bool { return in.Int8Scores() }

func (l *launcher) int8Attention(in *compiler.Instr) []Launch {
	kernel := l.Matrix.Int8Attention[slices.Index(int8HeadSizes(l.Matrix), in.Out.Shape[1])]
	launches := l.matrixLaunch(in, kernel, l.attentionArgs(in), attentionTiles(kernel, in))
	if search := &launches[0]; search.Kernel == l.Matrix.AbsMax { // only the values are BF16
		search.Args.Axes[0].To = 0
		search.Args.Axes[1].To = 0
	}
	return launches
}

func (l *launcher) quantizeHeads(in *compiler.Instr) []Launch {
	tokens, heads := in.In[0].Shape[0], in.In[0].Shape[1]
	queryHeads, groups := in.In[1].Shape[1], in.In[2].Shape[1]
	args := l.args(in)
	args.Heads = int32(queryHeads)
	args.Sharing = int32(queryHeads / groups)
	args.Center = flag(in.Attr.Center)
	return launch(l.Matrix.QuantizeHeads, args, ceilDiv(tokens, compiler.ScaleTokens)*heads)
}
