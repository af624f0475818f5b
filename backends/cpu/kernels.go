package cpu

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// kernelChoice is one way to run instructions of an op.
type kernelChoice struct {
	op ggml.Op
	// match, unless nil, says whether the instruction can run this way, and should.
	match  func(*executable, *compiler.Instr) bool
	launch func(*executable, *compiler.Instr)
}

// kernelChoices is in order of preference: an instruction takes the first entry of its op that matches. The last entry
// of each op has no match, and computes in F32.
var kernelChoices = []kernelChoice{
	{ggml.OpMatMul, (*executable).matchRotation, (*executable).rotation},
	{ggml.OpMatMul, (*executable).matchIntegerMatMul, (*executable).integerMatMul},
	{ggml.OpMatMul, (*executable).matchBF16MatMul, (*executable).bf16MatMul},
	{ggml.OpMatMul, nil, (*executable).f32MatMul},

	{ggml.OpConv, (*executable).matchBF16MatMul, (*executable).bf16Conv},
	{ggml.OpConv, nil, (*executable).f32Conv},

	{ggml.OpAttention, (*executable).matchBF16Attention, (*executable).bf16Attention},
	{ggml.OpAttention, nil, (*executable).f32Attention},

	{ggml.OpRows, (*executable).matchAllRows, (*executable).elementwise},
	{ggml.OpRows, nil, (*executable).lookup},

	{ggml.OpCopy, nil, (*executable).copy},
	{ggml.OpMap, nil, (*executable).elementwise},
	{ggml.OpCondense, nil, (*executable).condense},
	{ggml.OpReduce, nil, (*executable).reduce},
	{ggml.OpNorm, nil, (*executable).norm},
	{ggml.OpRoPE, nil, (*executable).rope},
	{ggml.OpNeighborhood, nil, (*executable).neighborhood},
	{ggml.OpFilter, nil, (*executable).filter},
}

// execute runs one instruction on all workers.
func (e *executable) execute(in *compiler.Instr) {
	for _, choice := range kernelChoices {
		if choice.op == in.Op && (choice.match == nil || choice.match(e, in)) {
			choice.launch(e, in)
			return
		}
	}
	panic("cpu: no kernel for " + in.Op.String())
}
