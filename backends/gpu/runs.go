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
	for _, k := range l.Matrix.RunScaled {
		if plain != nil && k.Replaces == plain.Name && k.Takes(in) {
			return k
		}
	}
	return nil
}

// takesRunScaled refuses an attention that would need one more round of groups, since each then takes two heads.
func (l *launcher) takesRunScaled(in *compiler.Instr) bool {
	kernel := l.runScaledKernel(in)
	if kernel == nil || in.Op != ggml.OpAttention {
		return kernel != nil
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
