package compiler

import (
	"slices"

	"github.com/reel/reel/ggml"
)

// MaxEpilogueOps is the longest epilogue of one instruction.
const MaxEpilogueOps = 8

// EpilogueOp applies an element-wise function to the value that an instruction is about to store.
type EpilogueOp struct {
	Func ggml.Func
	// A binary function's second operand is Operand, or Value if Operand has no buffer. Operand is Float, [rows, cols]
	// like the output, with a column stride of 0 or 1.
	Value   float32
	Operand View
	// If Index has a buffer, it is dense I32 [rows] and picks the row of Operand for each row of the output.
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
//	OpNorm       [rows, cols]; with Target.FusedNorm perhaps the tables of an OpRoPE that follows the epilogue
//	OpRoPE       dense [tokens, heads, cols]; dense cos and sin [tokens, heads or 1, cols/2]
//	OpMatMul     [rows, in] of Target.MatrixType; dense weight [cols, in], which is the Hadamard matrix if
//	             Attr.Rotation is its order. See also Quantization
//	OpAttention  q, k and v [tokens, heads, cols] of Target.MatrixType, each token's heads side by side; then any
//	             biases [queries, heads, keys]. If Attr.Causal, query i sees the keys up to Attr.Start + i.
//	             Or q and k are the codes of an OpQuantizeHeads, and their scales [tokens, heads, 1] follow v
//	OpNeighborhood
//	             dense q, k and v [frames, rows, columns, heads, cols] of Target.MatrixType
//	OpConv       dense [time, rows, columns, in] of Target.MatrixType; dense weight [cols, time, rows, columns, in]
//	OpFilter     dense [length, cols]; dense F32 taps
//	OpQuantize   [rows, cols], cols a multiple of 16; perhaps F32 factors [cols]. Each row is normalized if
//	             Attr.Normalize, passed through the epilogue, stored in Aux[1] if there is one, multiplied by the factors
//	             and rotated if Attr.Rotation. Out has that as codes, of which the largest is the type's largest, and
//	             Aux[0], F32 [rows, 1], their scale. With Target.FusedQuantize, In[0] may be dense and of any type
//	OpQuantizeHeads
//	             dense queries, or with Attr.Center keys, [tokens, heads, cols]; both of them condensed over the tokens,
//	             dense F32 [2, heads, cols]. Out has I8 codes and Aux[0], F32 [rows, 1], their scales. The codes of a
//	             query and a key, times their scales, give the score less a constant of the query. In each run of
//	             ScaleTokens keys, those whose numbers modulo 8 differ at most in the last bit have the same scale
//	OpOutput     dense runs of values, which together are the output number Attr.Start
//
// With Target.RunScaled, an OpMatMul or an OpAttention may end as an OpQuantize does, with any factors as its last
// input. Aux[0], F32 [runs, tokens] with any stride, then has a power of two as the scale of each run of RunValues
// among a token's values. If there is an Aux[1], that has the codes, and Out the plain result. The OpMatMul that takes
// the codes has their scales in In[2].
type Instr struct {
	Op       ggml.Op
	Name     string // the layer
	Attr     ggml.Attr
	In       []View
	Out      View
	Epilogue []EpilogueOp
	// Aux holds any further results. Each is dense [rows, n], but for the scales of runs.
	Aux []View

	// Quantization, unless nil, is the one of Target.Quantizations that an OpMatMul runs in.
	Quantization *Quantization
	// TableRows, unless 0, says that an OpRows has only a part, from row Attr.Start on, of a table that long. The rows
	// of the other parts read as zeros.
	TableRows int
	// Side puts the instruction on the side stream; see Target.SideStream.
	Side bool

	hoisted bool // it belongs to the plan's setup
}

func (in *Instr) clone() *Instr {
	copied := *in
	copied.In = slices.Clone(in.In)
	copied.Epilogue = slices.Clone(in.Epilogue)
	copied.Aux = slices.Clone(in.Aux)
	return &copied
}

// Reads calls visit for each buffer that the instruction reads, once for each operand.
func (in *Instr) Reads(visit func(*Buffer)) {
	for _, v := range in.In {
		visit(v.Buffer)
	}
	for _, op := range in.Epilogue {
		if op.Operand.Buffer != nil {
			visit(op.Operand.Buffer)
		}
		if op.Index.Buffer != nil {
			visit(op.Index.Buffer)
		}
	}
}

// Writes calls visit for the buffer of each result. An OpOutput has none.
func (in *Instr) Writes(visit func(*Buffer)) {
	if in.Out.Buffer != nil {
		visit(in.Out.Buffer)
	}
	for _, v := range in.Aux {
		visit(v.Buffer)
	}
}

// operands lists the views that the instruction reads. Those that many rows of the result share, such as a weight or
// the keys, come before In[0].
func (in *Instr) operands() (views []*View) {
	for i := range slices.Backward(in.In) {
		views = append(views, &in.In[i])
	}
	for i := range in.Epilogue {
		for _, v := range []*View{&in.Epilogue[i].Operand, &in.Epilogue[i].Index} {
			if v.Buffer != nil {
				views = append(views, v)
			}
		}
	}
	return views
}

// results lists Out and Aux.
func (in *Instr) results() []*View {
	views := []*View{&in.Out}
	for i := range in.Aux {
		views = append(views, &in.Aux[i])
	}
	return views
}

// Views lists all operands, those of the epilogue included, and then the results.
func (in *Instr) Views() []*View { return append(in.operands(), in.results()...) }

// Biases are the operands of an OpAttention that are added to its scores.
func (in *Instr) Biases() []View {
	if in.Int8Scores() || in.StoresRuns() {
		return nil
	}
	return in.In[3:]
}

func (in *Instr) reduces() bool { return in.Op == ggml.OpReduce || in.Op == ggml.OpCondense }

// Depth is the length of each sum of a matmul or a convolution, or the keys of an attention; otherwise 0.
func (in *Instr) Depth() int {
	switch in.Op {
	case ggml.OpMatMul, ggml.OpConv:
		return count(in.In[1].Shape[1:])
	case ggml.OpAttention:
		return in.In[1].Shape[0]
	case ggml.OpNeighborhood:
		return count(in.Attr.Neighborhood.Window[:])
	}
	return 0
}

// FLOPs counts the multiplications and additions of matrices.
func (in *Instr) FLOPs() float64 {
	flops := 2 * float64(in.Out.Len()) * float64(in.Depth())
	if in.Op == ggml.OpAttention || in.Op == ggml.OpNeighborhood {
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
