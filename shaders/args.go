package shaders

import (
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
)

// Address locates device memory. Adding n moves it n bytes on within one allocation.
type Address uint64

// Index is an integer that needs 64 bits on devices whose buffers can pass 2 GiB.
type Index int64

// The most that Args holds of an instruction's In and Aux, and the number of addresses that it then has.
const (
	MaxSources   = 6
	MaxAux       = 2
	MaxAddresses = 1 + MaxAux + MaxSources + 2*compiler.MaxEpilogueOps
)

// NoOperand is the Matrix.Type of an epilogue op that has a constant or nothing for its second operand.
const NoOperand = -1

// QuadsPerThread is what a thread of the simple kernels takes: that many quads (four consecutive columns), one below
// the other, or that many units of a copy.
const QuadsPerThread = 4

// Matrix is a kernel's view of [rows, cols].
type Matrix struct {
	Data      Address
	Stride    Index // values from row to row
	ColStride int32 // 0 or 1
	Type      int32 // a ggml.Type
	Aligned   int32 // every run of four columns is whole and can be accessed at once
	Lookup    int32 // if not 0, the number of rows, which are picked through an index
}

// EpilogueOp is a compiler.EpilogueOp.
type EpilogueOp struct {
	Operand Matrix
	Index   Address
	Func    int32
	Value   float32
}

// Axis is one dimension of a copy. The strides count units of Args.Unit bytes.
type Axis struct {
	Size, To, From Index
	_              Index
}

// Args is the one argument of every kernel. Its declaration in the kernel languages is derived from this one.
// Arrays and structures start at multiples of 16 bytes, so that C and GLSL lay it out as Go does.
type Args struct {
	Dst Matrix
	Aux [MaxAux]Matrix // further results
	Src [MaxSources]Matrix

	Rows, Cols Index // of Dst
	// Depth is the length of each sum, of a filter's input or of a table, or the number of keys. A copy starts to
	// read this many units in, so that a reversed axis gives no negative offset.
	Depth       Index
	Groups      int32
	EpilogueOps int32

	Value  float32 // a scale, or a norm's epsilon
	Lanes  int32   // reductions: threads that share a row
	Parts  int32   // reductions: groups that share a row
	Center int32   // a norm subtracts the mean

	Heads, Sharing int32 // attention, RoPE: heads, and how many share a key or a table
	Causal         int32 // attention; RoPE: it is interleaved
	Unit           int32 // copy: bytes moved at once

	Up, Down, Taps int32 // filter
	Lead           int32 // filter: ggml.Rate.Before; rows, attention: ggml.Attr.Start

	AbsMax    Address // see MatrixKernels
	BiasCount int32   // attention: the sources after the first three
	Rotation  int32   // quantizing: ggml.Attr.Rotation

	// Convolution: time, rows and columns. InputSize ends with the channels; Before with 1 if frames repeat.
	InputSize, OutputSize, KernelSize, Stride, Dilation, Before [4]int32

	Epilogue [compiler.MaxEpilogueOps]EpilogueOp
	// Copy: the axes, innermost first; Cols counts its units. Attention: Axes[i].From is the stride of the heads of Src[i].
	Axes [ggml.MaxRank]Axis
}

// declarations gives the kernels Args and the numbers of the types and functions, in the portable dialect.
func declarations() string {
	var text strings.Builder
	for _, t := range ggml.Types() {
		fmt.Fprintf(&text, "#define TYPE_%s %d\n", t, t)
		if start, ok := blocks.CodebookStart(t); ok {
			fmt.Fprintf(&text, "#define CODEBOOK_%s %d\n", t, start)
		}
	}
	for _, f := range ggml.Funcs() {
		fmt.Fprintf(&text, "#define FUNC_%s %d\n", strings.ToUpper(f.String()), f)
	}
	fmt.Fprintf(&text, "#define NO_OPERAND %d\n#define MAX_RANK %d\n", NoOperand, ggml.MaxRank)
	fmt.Fprintf(&text, "#define QUADS_PER_THREAD %d\n#define ABSMAX_PARTS %d\n", QuadsPerThread, AbsMaxParts)
	fmt.Fprintf(&text, "#define MASKING_BIAS (%ef)\n", ggml.MaskingBias)
	for _, value := range []any{Matrix{}, EpilogueOp{}, Axis{}, Args{}} {
		t := reflect.TypeOf(value)
		fmt.Fprintf(&text, "STRUCT(%s) {\n", t.Name())
		for field := range t.Fields() {
			fmt.Fprintf(&text, "  %s;\n", declaration(field))
		}
		text.WriteString("};\n")
	}
	return text.String()
}

func declaration(field reflect.StructField) string {
	name := strings.ToLower(field.Name[:1]) + field.Name[1:]
	if name == "_" {
		name = "unused"
	}
	switch t := field.Type; {
	case t == reflect.TypeFor[Index]():
		return "INDEX_FIELD(" + name + ")"
	case t == reflect.TypeFor[[4]int32]():
		return "INT4_FIELD(" + name + ")"
	case t.Kind() == reflect.Array:
		return fmt.Sprintf("%s %s[%d]", t.Elem().Name(), name, t.Len())
	default:
		return strings.TrimSuffix(t.Name(), "32") + " " + name
	}
}

// Addresses lists the MaxAddresses addresses of results and operands. Those that are not in use are 0.
func (a *Args) Addresses() []*Address {
	all := []*Address{&a.Dst.Data}
	for i := range a.Aux {
		all = append(all, &a.Aux[i].Data)
	}
	for i := range a.Src {
		all = append(all, &a.Src[i].Data)
	}
	for i := range a.Epilogue {
		all = append(all, &a.Epilogue[i].Operand.Data, &a.Epilogue[i].Index)
	}
	return all
}

// Bytes is the memory that a kernel reads.
func (a *Args) Bytes() []byte { return ggml.Reinterpret[byte](unsafe.Slice(a, 1)) }
