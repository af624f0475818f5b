package gpu

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/shaders"
)

// kernelChoice is one way to run instructions of an op.
type kernelChoice struct {
	op ggml.Op
	// match, unless nil, says whether this device can run the instruction this way, and should.
	match func(*launcher, *compiler.Instr) bool
	// launch picks the kernel's variant, completes its arguments and sizes its grid.
	launch func(*launcher, *compiler.Instr) []Launch
}

// kernelChoices is in order of preference: an instruction takes the first entry of its op that matches. The last entry
// of each op has no match, and runs portable kernels.
var kernelChoices = []kernelChoice{
	{ggml.OpMatMul, (*launcher).matchRunScaled, (*launcher).runScaledMatMul},
	{ggml.OpMatMul, (*launcher).matchFP8MatMul, (*launcher).fp8MatMul},
	{ggml.OpMatMul, (*launcher).matchInt8MatMul, (*launcher).int8MatMul},
	{ggml.OpMatMul, (*launcher).matchThinMatMul, (*launcher).thinMatMul},
	{ggml.OpMatMul, (*launcher).onMatrixHardware, (*launcher).matrixMatMul},
	{ggml.OpMatMul, nil, (*launcher).portableMatMul},

	{ggml.OpConv, (*launcher).onMatrixHardware, (*launcher).matrixConv},
	{ggml.OpConv, nil, (*launcher).portableConv},

	{ggml.OpAttention, (*launcher).matchRunScaled, (*launcher).runScaledAttention},
	{ggml.OpAttention, (*launcher).matchInt8Attention, (*launcher).int8Attention},
	{ggml.OpAttention, (*launcher).matchMatrixAttention, (*launcher).matrixAttention},
	{ggml.OpAttention, nil, (*launcher).portableAttention},

	{ggml.OpNeighborhood, (*launcher).matchMatrixNeighborhood, (*launcher).matrixNeighborhood},
	{ggml.OpNeighborhood, nil, (*launcher).portableNeighborhood},

	{ggml.OpNorm, (*launcher).matchFusedNorm, (*launcher).fusedNorm},
	{ggml.OpNorm, nil, (*launcher).norm},

	{ggml.OpRows, (*launcher).matchRareType, (*launcher).dequantizeRare},
	{ggml.OpRows, nil, (*launcher).dequantize},

	{ggml.OpReduce, (*launcher).matchFewLongRows, (*launcher).reduceInParts},
	{ggml.OpReduce, nil, (*launcher).reduce},

	{ggml.OpQuantize, (*launcher).matchFusedQuantize, (*launcher).fusedQuantize},
	{ggml.OpQuantize, nil, (*launcher).quantize},

	{ggml.OpQuantizeHeads, nil, (*launcher).quantizeHeads},
	{ggml.OpCopy, nil, (*launcher).copy},
	{ggml.OpMap, nil, (*launcher).elementwise},
	{ggml.OpCondense, nil, (*launcher).condense},
	{ggml.OpRoPE, nil, (*launcher).rope},
	{ggml.OpFilter, nil, (*launcher).filter},
}

// launches gives what the device runs for an instruction.
func (l *launcher) launches(in *compiler.Instr) []Launch {
	if in.Op == ggml.OpOutput {
		return nil
	}
	for _, choice := range kernelChoices {
		if choice.op == in.Op && (choice.match == nil || choice.match(l, in)) {
			return choice.launch(l, in)
		}
	}
	panic("gpu: no kernel for " + in.Op.String())
}

// firstThatTakes is nil if none of the kernels takes the instruction.
func firstThatTakes(kernels []*shaders.Kernel, in *compiler.Instr) *shaders.Kernel {
	for _, k := range kernels {
		if k.Takes(in) {
			return k
		}
	}
	return nil
}
