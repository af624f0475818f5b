package ggml

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// MaxRank is the largest number of dimensions of a tensor.
const MaxRank = 6

// Op is what produces a tensor, or what an instruction does.
type Op uint8

// Back ends see only the ops from OpCopy on. Lowering expresses the others through views and those.
const (
	OpInput Op = iota
	OpWeight
	OpReshape
	OpPermute
	OpSlice
	OpFlip
	OpBroadcast
	OpConcat
	OpCast
	OpAutocast
	OpOutput

	OpCopy
	OpRows
	OpMap
	OpReduce
	OpCondense
	OpNorm
	OpRoPE
	OpMatMul
	OpAttention
	OpNeighborhood
	OpConv
	OpFilter
	OpQuantize      // only in plans
	OpQuantizeHeads // only in plans
)

func (op Op) String() string {
	return [...]string{
		"input", "weight", "reshape", "permute", "slice", "flip", "broadcast", "concat", "cast", "autocast", "output",
		"copy", "rows", "map", "reduce", "condense", "norm", "rope", "matmul", "attention", "neighborhood", "conv", "filter",
		"quantize", "quantize heads",
	}[op]
}

// Attr holds the settings of an op. Each op uses a few of the fields.
type Attr struct {
	Func   Func    // OpMap
	Value  float32 // OpMap: the constant operand; OpReduce, either attention: the scale; OpNorm: epsilon
	Axis   int     // OpSlice, OpFlip, OpConcat
	Start  int     // OpSlice. For its uses in a plan, see compiler.Instr
	Order  []int   // OpPermute
	Center bool    // OpNorm: subtract the mean first
	Causal bool    // OpAttention
	Spans  []Span  // OpAttention
	Window *Window // OpConv
	Rate   Rate    // OpFilter

	Neighborhood Neighborhood // OpNeighborhood
	Interleaved  bool         // OpRoPE, and in a plan the OpNorm that ends with it

	Normalize bool // OpQuantize: begin as an OpNorm
	Rotation  int  // OpQuantize: 0, or the order of a Quant.Rotation
}

// Tensor is a node of a graph. It is never changed once made, so graphs may share tensors.
type Tensor struct {
	Op    Op
	Type  Type
	Shape []int
	Src   []*Tensor
	Attr  Attr
	// Name is a leaf's own name. Any other tensor takes that of the nearest weight, which tells its layer.
	Name string
	// Data holds the values of a weight, usually as part of a mapped file.
	Data []byte
	// Quant, unless nil, says that Data and Type are those of codes, which it turns into the weight's values.
	Quant *Quant
	// Files, unless nil, is where Data is mapped from.
	Files MappedFiles

	serial uint64 // a plan runs ops in the order in which they were made
}

var serials atomic.Uint64

// Input declares values that are given anew for each run.
func Input(name string, t Type, shape ...int) *Tensor {
	return (&Tensor{Op: OpInput, Type: t, Shape: shape, Name: name}).sealed()
}

// Weight declares values that stay the same. The data is not copied, and is first read when a plan is loaded.
func Weight(name string, t Type, data []byte, shape ...int) *Tensor {
	return (&Tensor{Op: OpWeight, Type: t, Shape: shape, Name: name, Data: data}).sealed()
}

// Const is a nameless F32 weight.
func Const(values []float32, shape ...int) *Tensor {
	t := Weight("", F32, Reinterpret[byte](values), shape...)
	t.Require(t.Len() == len(values), "%d values do not fill the shape %v", len(values), shape)
	return t
}

func node(op Op, t Type, shape []int, attr Attr, src ...*Tensor) *Tensor {
	return (&Tensor{Op: op, Type: t, Shape: shape, Src: src, Attr: attr, Name: layerOf(src...)}).sealed()
}

func (t *Tensor) sealed() *Tensor {
	t.Require(len(t.Shape) <= MaxRank, "%v has more than %d dimensions", t.Shape, MaxRank)
	for _, n := range t.Shape {
		t.Require(n > 0, "the %s would have the empty shape %v", t.Op, t.Shape)
	}
	t.serial = serials.Add(1)
	return t
}

// layerOf picks the name that best locates an op: a weight's, or else that of the newest source.
func layerOf(src ...*Tensor) string {
	name, newest := "", uint64(0)
	for _, s := range src {
		switch {
		case s.Name == "":
		case s.Op == OpWeight:
			return s.Name
		case s.serial > newest:
			name, newest = s.Name, s.serial
		}
	}
	return name
}

// Len is the number of values.
func (t *Tensor) Len() int { return count(t.Shape) }

// Dim is the size of an axis. Here and in all ops, a negative axis counts from the innermost.
func (t *Tensor) Dim(axis int) int { return t.Shape[t.axis(axis)] }

func (t *Tensor) axis(axis int) int {
	if axis < 0 {
		axis += len(t.Shape)
	}
	if axis < 0 || axis >= len(t.Shape) {
		fail([]*Tensor{t}, "the shape %v has too few dimensions", t.Shape)
	}
	return axis
}

// shapeWith is t's shape with one axis resized.
func (t *Tensor) shapeWith(axis, size int) []int {
	shape := slices.Clone(t.Shape)
	shape[t.axis(axis)] = size
	return shape
}

func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// ShapeError says that tensors do not fit the op they were given to.
type ShapeError struct {
	Layer   string // the name of the nearest weight
	Problem string
}

func (e *ShapeError) Error() string {
	if e.Layer == "" {
		return e.Problem
	}
	return fmt.Sprintf("at %s: %s", e.Layer, e.Problem)
}

// Build runs a function that makes tensors. The first op whose operands do not fit ends the function, and
// Build returns a *ShapeError. This keeps error handling out of model code.
func Build(describe func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *ShapeError:
			err = r
		default:
			panic(r)
		}
	}()
	describe()
	return nil
}

// Require ends the enclosing Build with an error about t unless ok holds.
func (t *Tensor) Require(ok bool, format string, args ...any) {
	if !ok {
		fail([]*Tensor{t}, format, args...)
	}
}

// RequireShape ends the enclosing Build unless t has the shape, and returns t.
func (t *Tensor) RequireShape(shape ...int) *Tensor {
	if !slices.Equal(t.Shape, shape) {
		fail([]*Tensor{t}, "the shape is %v where %v is needed", t.Shape, shape)
	}
	return t
}

func fail(about []*Tensor, format string, args ...any) {
	panic(&ShapeError{Layer: layerOf(about...), Problem: fmt.Sprintf(format, args...)})
}
