package ggml

import (
	"cmp"
	"slices"
)

// MaxSteps is the longest chain of element-wise steps that one instruction carries.
const MaxSteps = 8

// Target tells Compile what a back end wants.
type Target struct {
	// Matrix is the type in which products, attention and convolutions take their inputs: F32 or a 16-bit type.
	Matrix Type
	// DecodesWeights says that products and convolutions read weights of any stored type. Otherwise a weight
	// is widened to Matrix just before each use.
	DecodesWeights bool
	// Fuses says that any instruction but OpCopy and OpReduce can carry steps and store any Float type.
	// Otherwise only OpMap has a step, and only one.
	Fuses bool
	// Guard, for tests, is a number of bytes left free around each block. No space is then reused.
	Guard int
}

// Step applies a function to the value that an instruction is about to store.
type Step struct {
	Func Func
	// A binary function's second operand is With, or Value if With has no block. With is Float, [rows, cols]
	// like the output, with a column stride of 0 or 1.
	Value float32
	With  View
	// If Index has a block, it is dense I32 [rows] and picks the row of With for each row of the output.
	Index View
}

// Instr is one kernel's work. Except for OpCopy, Out is dense [rows, cols] with cols the innermost axis of
// the op's result, and inputs are Float with an innermost stride of 1 and no negative one:
//
//	OpCopy       In[0] and Out have one shape, one element size and any strides
//	OpRows       dense table [n, cols] of any type; dense I32 [rows], or no index to take all rows
//	OpMap        [rows, cols], whose column stride may also be 0
//	OpReduce     [rows, n]; Out is F32 [rows, 1]
//	OpNorm       [rows, cols]
//	OpRotate     dense [tokens, heads, cols]; dense cos and sin [tokens, heads or 1, cols/2]
//	OpMatMul     [rows, in] of Target.Matrix; dense weight [cols, in]
//	OpAttention  q, k and v [tokens, heads, cols] of Target.Matrix, each token's heads side by side
//	OpConv       dense [time, rows, columns, in] of Target.Matrix; dense weight [cols, time, rows, columns, in]
//	OpFilter     dense [length, cols]; dense F32 taps
type Instr struct {
	Op    Op
	Name  string // the layer
	Attr  Attr
	In    []View
	Out   View
	Steps []Step
}

// reads calls visit for each block that the instruction reads, once for each operand.
func (in *Instr) reads(visit func(*Block)) {
	for _, v := range in.In {
		visit(v.Block)
	}
	for _, step := range in.Steps {
		if step.With.Block != nil {
			visit(step.With.Block)
		}
		if step.Index.Block != nil {
			visit(step.Index.Block)
		}
	}
}

// Work estimates the instruction's cost in floating-point operations, for pacing and progress.
func (in *Instr) Work() float64 {
	const perValue = 64 // moving a value takes about as long as this much matrix arithmetic
	values := float64(in.Out.Len())
	switch in.Op {
	case OpMatMul, OpConv:
		return values * float64(perValue+2*count(in.In[1].Shape[1:]))
	case OpAttention:
		return values * float64(perValue+4*in.In[1].Shape[0])
	case OpReduce:
		return float64(perValue * in.In[0].Len())
	}
	return values * perValue
}

// Plan is a graph made ready for a back end. It touches no device and reads no weight.
type Plan struct {
	Instrs  []*Instr
	Weights []*Block // in order of first use
	Blocks  []*Block // those in the arena
	Arena   int      // bytes

	inputs map[*Tensor]*Block
}

// Compile plans the computation of the outputs. Ops run in the order in which they were made, and a run hands
// out each output as soon as it is complete.
func Compile(target Target, outputs ...*Tensor) *Plan {
	numbers := map[*Tensor][]int{}
	for i, t := range outputs {
		numbers[t] = append(numbers[t], i)
	}
	l := newLowering(target)
	for _, t := range ancestors(outputs) {
		l.views[t] = l.lower(t)
		for _, i := range numbers[t] {
			l.output(t, i)
		}
	}
	p := &Plan{Instrs: l.instrs, inputs: l.inputs}
	if target.Fuses {
		p.Instrs = fuse(foldLookups(p.Instrs))
	}
	p.place(target.Guard)
	return p
}

// ancestors lists the tensors and all they depend on, oldest first.
func ancestors(tensors []*Tensor) []*Tensor {
	var all []*Tensor
	seen := map[*Tensor]bool{}
	for pending := slices.Clone(tensors); len(pending) > 0; {
		t := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if !seen[t] {
			seen[t] = true
			all, pending = append(all, t), append(pending, t.Src...)
		}
	}
	slices.SortFunc(all, func(a, b *Tensor) int { return cmp.Compare(a.serial, b.serial) })
	return all
}

// WeightBytes is the size of the weights as they are stored.
func (p *Plan) WeightBytes() int {
	total := 0
	for _, block := range p.Weights {
		total += block.Size
	}
	return total
}
