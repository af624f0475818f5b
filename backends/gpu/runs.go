package gpu

import (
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

// takesRunScaled refuses what would leave the device idle because each group takes two tiles: a matmul that then has
// too few groups, and an attention that needs one more round of them.
func (l *launcher) takesRunScaled(in *compiler.Instr) bool {
	kernel := l.runScaledKernel(in)
	if kernel == nil {
		return false
	}
	if in.Op == ggml.OpMatMul {
		return !in.KeepsResult() || tiles(kernel, in) >= 2*l.SMs
	}
	resident := l.SMs
	if kernel.Cluster == 0 {
		resident *= 2
	}
	return ceilDiv(attentionTiles(kernel, in), resident)%2 == 0
}

func (l *launcher) runScaledMatMul(in *compiler.Instr) []Launch {
	kernel := l.runScaledKernel(in)
	return launch(kernel, l.matMulArgs(in), l.groups(kernel, tiles(kernel, in)))
}

func (l *launcher) runScaledAttention(in *compiler.Instr) []Launch {
	kernel := l.runScaledKernel(in)
	return l.matrixLaunch(in, kernel, l.attentionArgs(in), attentionTiles(kernel, in)/2)
}
