package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// matrixOperands are those of a matmul, a convolution or an attention that the matrix hardware multiplies.
func matrixOperands(in *compiler.Instr) []compiler.View {
	if in.Op == ggml.OpAttention {
		return in.In[:3]
	}
	return in.In
}

// onMatrixHardware reports whether the operands suit the device's MatrixKernels.
func (l *launcher) onMatrixHardware(in *compiler.Instr) bool {
	operands := matrixOperands(in)
	notBF16 := func(v compiler.View) bool { return v.Type != ggml.BF16 }
	return l.Matrix != nil && inChunksOf(8, operands...) && !slices.ContainsFunc(operands, notBF16)
}

// groups is one for each tile. But a persistent kernel gets the fewest clusters that need no more rounds than a full
// device would, which leaves some SMs to the side stream.
func (l *launcher) groups(kernel *shaders.Kernel, tiles int) int {
	if kernel.Cluster == 0 {
		return tiles
	}
	tasks := ceilDiv(tiles, kernel.Cluster)
	rounds := ceilDiv(tasks, max(1, l.SMs/kernel.Cluster))
	return ceilDiv(tasks, rounds) * kernel.Cluster
}

// matrixLaunch launches one of the device's MatrixKernels over some tiles. If those kernels scale their operands, a
// search for each operand's largest magnitude goes first.
func (l *launcher) matrixLaunch(in *compiler.Instr, kernel *shaders.Kernel, args shaders.Args, tiles int) []Launch {
	groups := l.groups(kernel, tiles)
	if l.Matrix.AbsMax == nil {
		return launch(kernel, args, groups)
	}
	args.AbsMax = l.scratch
	search := args
	operands := matrixOperands(in)
	for i, v := range operands {
		chunks := v.Len() / 8
		search.Axes[i] = shaders.Axis{Size: shaders.Index(chunks / v.Shape[0]), To: shaders.Index(chunks)}
	}
	return append(launch(l.Matrix.AbsMax, search, len(operands)*shaders.AbsMaxParts), launch(kernel, args, groups)...)
}

func (l *launcher) matMulArgs(in *compiler.Instr) shaders.Args {
	args := l.args(in)
	args.Depth = shaders.Index(in.Depth())
	args.Src[1].Stride = args.Depth
	return args
}

func (l *launcher) matchThinMatMul(in *compiler.Instr) bool {
	return l.onMatrixHardware(in) && l.Matrix.Thin != nil && slices.Min(in.Out.Shape) <= l.Matrix.Thin.TileRows && in.Depth() >= 512
}

func (l *launcher) thinMatMul(in *compiler.Instr) []Launch {
	return l.matrixLaunch(in, l.Matrix.Thin, l.matMulArgs(in), tiles(l.Matrix.Thin, in))
}

func (l *launcher) matrixMatMul(in *compiler.Instr) []Launch {
	kernel := l.fastestTile(l.Matrix.MatMul, in)
	return l.matrixLaunch(in, kernel, l.matMulArgs(in), tiles(kernel, in))
}

func (l *launcher) portableMatMul(in *compiler.Instr) []Launch {
	kernel := l.fastestTile(l.Working(shaders.MatMul), in)
	return launch(kernel, l.matMulArgs(in), tiles(kernel, in))
}

// convArgs describes a convolution, which the matmul kernels compute by implicit im2col.
func (l *launcher) convArgs(in *compiler.Instr) shaders.Args {
	args := l.matMulArgs(in)
	window := in.Attr.Window
	args.InputSize = int4(in.In[0].Shape)
	args.KernelSize = int4(in.In[1].Shape[1:])
	args.OutputSize = int4(window.Size[:])
	args.Stride = int4(window.Stride[:])
	args.Dilation = int4(window.Dilation[:])
	args.Before = int4(window.Before[:])
	args.Before[3] = flag(window.RepeatFrames)
	return args
}

func (l *launcher) matrixConv(in *compiler.Instr) []Launch {
	kernel := l.fastestTile(l.Matrix.Conv, in)
	return l.matrixLaunch(in, kernel, l.convArgs(in), tiles(kernel, in))
}

func (l *launcher) portableConv(in *compiler.Instr) []Launch {
	kernel := l.fastestTile(l.Working(shaders.Conv), in)
	return launch(kernel, l.convArgs(in), tiles(kernel, in))
}

func tiles(k *shaders.Kernel, in *compiler.Instr) int {
	return ceilDiv(in.Out.Shape[0], k.TileRows) * ceilDiv(in.Out.Shape[1], k.TileCols)
}

// fastestTile picks among kernels that are listed smallest first. It takes the largest tile that is mostly full and
// fills the device, and among persistent kernels the cheapest.
func (l *launcher) fastestTile(kernels []*shaders.Kernel, in *compiler.Instr) *shaders.Kernel {
	best := kernels[0]
	if in.Depth() > 1<<15 { // the smallest portable kernel sums in blocks, which keeps such long sums accurate
		return best
	}
	for _, k := range kernels[1:] {
		mostlyFull := 2*min(in.Out.Shape[0], max(in.Out.Shape[1], 64)) > k.TileCols
		fillsDevice := (k.Cluster+1)*tiles(k, in) >= l.SMs
		if !mostlyFull || !fillsDevice || !k.Takes(in) {
			continue
		}
		if best.Cluster == 0 || l.persistentCost(k, in) < l.persistentCost(best, in) {
			best = k
		}
	}
	return best
}

// persistentCost estimates a persistent kernel's time: its rounds of tiles, each with its arithmetic and its loads.
func (l *launcher) persistentCost(k *shaders.Kernel, in *compiler.Instr) int {
	tasks := ceilDiv(tiles(k, in), k.Cluster)
	rounds := ceilDiv(tasks, max(1, l.SMs/k.Cluster))
	return rounds * (k.TileRows*k.TileCols + 40*(k.TileRows+k.TileCols/k.Cluster))
}

func int4(values []int) (four [4]int32) {
	for i, v := range values {
		four[i] = int32(v)
	}
	return four
}
