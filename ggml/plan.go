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
	// Rounds says that products, attention and convolutions round F32 inputs to 16 bits themselves.
	Rounds bool
	// Integers says that a matmul with a quantized weight may round both operands to as few as 8 bits with a scale,
	// where its values allow that.
	Integers bool
	// FP8 says that products with no dimension under 128 take both inputs as E4M3, with a scale for each row.
	FP8 bool
	// DecodesWeights says that products and convolutions read weights of any stored type. Otherwise a weight
	// is widened to Matrix just before each use.
	DecodesWeights bool
	// Fuses says that any instruction but OpCopy and the reductions can carry steps and store any Float type.
	// Otherwise only OpMap has a step, and only one.
	Fuses bool
	// RotatesInNorms says that a PlainNorm can end with a rotation.
	RotatesInNorms bool
	// MaxBuffer, unless 0, is the most bytes that one allocation can have. Larger tensors span several.
	MaxBuffer int
	// MaxWork, unless 0, is the most Work that one instruction may have, so that no kernel trips a watchdog.
	MaxWork float64
	// SideLane says that small instructions can run beside the large ones.
	SideLane bool
	// Streams says that weights take up the device's memory, and can be uploaded anew for each use.
	Streams bool
	// MaxWeight, unless 0, is a lower limit than MaxBuffer on weights, which keeps the ring for streaming small.
	MaxWeight int
	// Keep is the number of bytes to spend on results that depend on weights alone, so that they are computed once.
	Keep int
	// MaxKeep, unless 0, limits what Fit makes Keep, on devices where memory takes long to allocate.
	MaxKeep int
	// Guard, for tests, is a number of bytes left free around each block. No space is then reused.
	Guard int
}

func (t Target) bufferLimit() int { return cmp.Or(t.MaxBuffer, 1<<50) / Alignment * Alignment }

func (t Target) blockLimit() int { return t.bufferLimit() - 2*Aligned(t.Guard) }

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
//	OpCondense   dense [rows/2, n, cols]; Out is F32
//	OpNorm       [rows, cols]; with Target.RotatesInNorms perhaps the BF16 tables of an OpRotate after the steps
//	OpRotate     dense [tokens, heads, cols]; dense cos and sin [tokens, heads or 1, cols/2]
//	OpMatMul     [rows, in] of Target.Matrix; dense weight [cols, in]
//	OpAttention  q, k and v [tokens, heads, cols] of Target.Matrix, each token's heads side by side
//	OpConv       dense [time, rows, columns, in] of Target.Matrix; dense weight [cols, time, rows, columns, in]
//	OpFilter     dense [length, cols]; dense F32 taps
//	OpOutput     dense runs of values, which together are the output
type Instr struct {
	Op    Op
	Name  string // the layer
	Attr  Attr
	In    []View
	Out   View
	Steps []Step

	Side bool // see Target.SideLane

	once bool // it belongs to the plan's setup
}

// Reads calls visit for each block that the instruction reads, once for each operand.
func (in *Instr) Reads(visit func(*Block)) {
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

func (in *Instr) reduces() bool { return in.Op == OpReduce || in.Op == OpCondense }

// Depth is the length of each sum of a product or a convolution, or the keys of an attention; otherwise 0.
func (in *Instr) Depth() int {
	switch in.Op {
	case OpMatMul, OpConv:
		return count(in.In[1].Shape[1:])
	case OpAttention:
		return in.In[1].Shape[0]
	}
	return 0
}

// FLOPs counts the multiplications and additions of matrices.
func (in *Instr) FLOPs() float64 {
	flops := 2 * float64(in.Out.Len()) * float64(in.Depth())
	if in.Op == OpAttention {
		return 2 * flops
	}
	return flops
}

// Work estimates the instruction's cost in floating-point operations, for pacing and progress.
func (in *Instr) Work() float64 {
	const perValue = 64 // moving a value takes about as long as this much matrix arithmetic
	if in.reduces() {
		return float64(perValue * in.In[0].Len())
	}
	return float64(perValue*in.Out.Len()) + in.FLOPs()
}

// Plan is a graph made ready for a back end. It touches no device.
type Plan struct {
	Target
	Instrs   []*Instr
	Setup    int       // the number of instructions, at the front, that run only once
	Weights  []*Block  // in order of first use
	Blocks   []*Block  // those in the arena
	Arena    int       // bytes
	Segments []Segment // of the arena, in order
	// Ring is the bytes that streamed weights pass through: at least four times those of any one instruction.
	Ring int
	// Stepwise, set before loading, makes each instruction a batch of its own, so that it can be timed.
	Stepwise bool
	// Frugal, likewise, has each weight forgotten when it has been read; see Tensor.Forget.
	Frugal bool

	inputs map[*Tensor][]View // each as consecutive runs of values
}

// Segment is a range of the arena that no block reaches out of, so that it can be an allocation of its own.
type Segment struct{ Offset, Size int }

// Compile plans the computation of the outputs. Ops run in the order in which they were made, and a run hands
// out each output as soon as it is complete.
func Compile(target Target, outputs ...*Tensor) *Plan {
	outputs = expandQuants(target, outputs)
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
	p := &Plan{Target: target, Instrs: l.instrs, inputs: l.inputs}
	if target.Fuses {
		p.Instrs = fuse(foldLookups(p.Instrs, target.blockLimit()))
	}
	if target.RotatesInNorms {
		p.Instrs = fuseRotations(p.Instrs)
	}
	if target.Keep > 0 {
		p.hoist(target.Keep)
	}
	if p.split(); target.SideLane {
		p.markSide()
	}
	p.place()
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
	slices.SortFunc(all, byAge)
	return all
}

func byAge(a, b *Tensor) int { return cmp.Compare(a.serial, b.serial) }

// LargestBuffer is the size of the largest allocation that the plan needs. It passes Target.MaxBuffer only if an
// operand that cannot be cut, such as the keys of one head, does.
func (p *Plan) LargestBuffer() (size int) {
	for _, segment := range p.Segments {
		size = max(size, segment.Size)
	}
	for _, block := range p.Weights {
		size = max(size, Aligned(block.Size))
	}
	return size
}

// FLOPs is those of one run.
func (p *Plan) FLOPs() (total float64) {
	for _, in := range p.Instrs[p.Setup:] {
		total += in.FLOPs()
	}
	return total
}
