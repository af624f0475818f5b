package gpu

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// This file launches the kernels that store or multiply codes with a scale for each run.

func (*launcher) matchRunScaled(in *compiler.Instr) bool { return in.StoresRuns() || in.TakesRuns() }

// runScaledKernel stands in for the kernel that the instruction would have without runs. It is nil if none does.
func (l *launcher) runScaledKernel(in *compiler.Instr) *shaders.Kernel {
	var plain *shaders.Kernel
	switch {
	case in.Op == ggml.OpAttention && l.onMatrixHardware(in):
		plain = firstWideEnough(l.Matrix.Attention, in, in.Out.Shape[1])
	case l.matchFP8MatMul(in):
		plain = l.Matrix.FP8
	case l.matchInt8MatMul(in):
		plain = l.int8Kernel(in)
	}
	if plain == nil {
		return nil
	}
	return firstThatTakes(l.Working(plain.RunScaled()), in)
}

// takesRunScaled refuses what would leave the device idle because each group takes several tiles: a matmul that then has
// too few groups, and an attention that needs more rounds of them.
func (l *launcher) takesRunScaled(replaced *compiler.Instr, by []*compiler.Instr) bool {
	in := by[slices.IndexFunc(by, l.matchRunScaled)]
	kernel := l.runScaledKernel(in)
	if kernel == nil {
		return false
	}
	if in.Op == ggml.OpMatMul {
		return len(by) == 1 && (!in.KeepsResult() || tiles(kernel, in) >= 2*l.SMs)
	}
	spare := l.attentionRounds(kernel, replaced)
	for _, part := range by {
		spare -= l.attentionRounds(kernel, part)
	}
	return spare >= 0
}

// attentionRounds is the most tiles that are computed one after the other, when the device is full of a kernel's groups.
func (l *launcher) attentionRounds(kernel *shaders.Kernel, in *compiler.Instr) int {
	resident := l.SMs
	if kernel.Cluster == 0 {
		resident *= 2
	}
	heads := headsInGroup(in)
	return ceilDiv(attentionTiles(kernel, in)/heads, resident) * heads
}

// headsInGroup is the number of an attention's heads that a group computes: those of a run, or else one.
func headsInGroup(in *compiler.Instr) int {
	if in.StoresRuns() {
		return compiler.RunValues / in.Out.Shape[1]
	}
	return 1
}

func (l *launcher) runScaledMatMul(in *compiler.Instr) []Launch {
	kernel := l.runScaledKernel(in)
	return launch(kernel, l.matMulArgs(in), l.groups(kernel, tiles(kernel, in)))
}

func (l *launcher) runScaledAttention(in *compiler.Instr) []Launch {
	kernel := l.runScaledKernel(in)
	return l.matrixLaunch(in, kernel, l.attentionArgs(in), attentionTiles(kernel, in)/headsInGroup(in))
}
