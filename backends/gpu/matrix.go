package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// fp8MatMul is what MatrixKernels.FP8 takes. Smaller matmuls would not win back the time that quantizing takes.
var fp8MatMul = compiler.Quantization{Type: ggml.F8E4M3, MinSize: 128, DepthMultiple: 16}

// onMatrixHardware reports whether the operands suit the device's MatrixKernels.
func (l *launcher) onMatrixHardware(in *compiler.Instr) bool {
	return l.Matrix != nil && inChunksOf(8, in.In...) && !slices.ContainsFunc(in.In, func(v compiler.View) bool { return v.Type != ggml.BF16 })
}

func suits(k *shaders.Kernel, in *compiler.Instr) bool { return k.Suits == nil || k.Suits(in) }

// tiled launches a product or an attention, after the search for its operands' peaks if the kernel scales them.
func (l *launcher) tiled(in *compiler.Instr, kernel *shaders.Kernel, args shaders.Args, groups int) []Launch {
	if n := kernel.Cluster; n > 0 {
		// As few as need no more rounds than all would, which leaves some multiprocessors to the side lane.
		sets := ceilDiv(groups, n)
		groups = ceilDiv(sets, ceilDiv(sets, max(1, l.Processors/n))) * n
	}
	if slices.Contains(shaders.Portable, kernel) || l.Matrix.Peaks == nil {
		return launch(kernel, args, groups)
	}
	args.Peaks = l.scratch
	search := args
	for i, v := range in.In {
		chunks := v.Len() / 8
		search.Axes[i] = shaders.Axis{Size: shaders.Index(chunks / v.Shape[0]), To: shaders.Index(chunks)}
	}
	return append(launch(l.Matrix.Peaks, search, len(in.In)*shaders.PeakParts), launch(kernel, args, groups)...)
}

func (l *launcher) product(in *compiler.Instr, args shaders.Args) []Launch {
	x, w := in.In[0], in.In[1]
	args.Depth = shaders.Index(w.Len() / w.Shape[0])
	args.Src[1].Stride = args.Depth
	matMul, conv := shaders.MatMul, shaders.Conv
	if l.onMatrixHardware(in) {
		matMul, conv = l.Matrix.MatMul, l.Matrix.Conv
		if thin := l.Matrix.Thin; thin != nil && slices.Min(in.Out.Shape) <= thin.TileRows && args.Depth >= 512 {
			matMul = []*shaders.Kernel{thin}
		}
	}
	kernels := matMul
	if x.Type == ggml.F8E4M3 {
		kernels = []*shaders.Kernel{l.Matrix.FP8}
	}
	if in.Op == ggml.OpConv {
		window := in.Attr.Window
		kernels = conv
		args.InputSize, args.KernelSize, args.OutputSize = quad(x.Shape), quad(w.Shape[1:]), quad(window.Size[:])
		args.Stride, args.Dilation, args.Before = quad(window.Stride[:]), quad(window.Dilation[:]), quad(window.Before[:])
		args.Before[3] = flag(window.RepeatFrames)
	}
	kernel := l.fastest(kernels, in)
	return l.tiled(in, kernel, args, tiles(kernel, in))
}

func tiles(k *shaders.Kernel, in *compiler.Instr) int {
	return ceilDiv(in.Out.Shape[0], k.TileRows) * ceilDiv(in.Out.Shape[1], k.TileCols)
}

// fastest takes large tiles if they are mostly full and fill the device. The smallest sums in blocks.
func (l *launcher) fastest(kernels []*shaders.Kernel, in *compiler.Instr) *shaders.Kernel {
	// Groups that stay on their multiprocessors go through the tiles in rounds, each with its arithmetic and its loads.
	cost := func(k *shaders.Kernel) int {
		sets := ceilDiv(in.Out.Shape[0], k.Cluster*k.TileRows) * ceilDiv(in.Out.Shape[1], k.TileCols)
		return ceilDiv(sets, max(1, l.Processors/k.Cluster)) * (k.TileRows*k.TileCols + 40*(k.TileRows+k.TileCols/k.Cluster))
	}
	best := kernels[0]
	for _, k := range kernels[1:] {
		full := 2*min(in.Out.Shape[0], max(in.Out.Shape[1], 64)) > k.TileCols
		if full && (k.Cluster+1)*tiles(k, in) >= l.Processors && in.Depth() <= 1<<15 && suits(k, in) && (best.Cluster == 0 || cost(k) < cost(best)) {
			best = k
		}
	}
	return best
}

func quad(values []int) (four [4]int32) {
	for i, v := range values {
		four[i] = int32(v)
	}
	return four
}

func (l *launcher) attention(in *compiler.Instr, args shaders.Args) []Launch {
	q, k := in.In[0], in.In[1]
	queries, heads, size := q.Shape[0], q.Shape[1], q.Shape[2]
	args.Heads, args.Sharing = int32(heads), int32(heads/k.Shape[1])
	args.Depth, args.Causal = shaders.Index(k.Shape[0]), flag(in.Attr.Causal)
	var kernels []*shaders.Kernel
	if l.onMatrixHardware(in) {
		kernels = l.Matrix.Attention
	}
	kernels = slices.Concat(kernels, shaders.Attention)
	kernel := kernels[len(kernels)-1] // which takes wider heads in several groups
	if i := slices.IndexFunc(kernels, func(k *shaders.Kernel) bool { return k.TileCols >= size && suits(k, in) }); i >= 0 {
		kernel = kernels[i]
	}
	return l.tiled(in, kernel, args, ceilDiv(queries, kernel.TileRows)*heads*ceilDiv(size, kernel.TileCols))
}
