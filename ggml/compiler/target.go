package compiler

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
)

// Target tells Compile what a back end's kernels take, and what its device allows.
type Target struct {
	// MatrixType is the type in which matmuls, attention and convolutions take their inputs: F32 or a 16-bit type.
	MatrixType ggml.Type
	// RoundsInputs says that those kernels round F32 inputs to 16 bits themselves.
	RoundsInputs bool
	// WeightTypes lists stored types that matmuls and convolutions read directly, beside MatrixType and, if that is
	// F32, the 16-bit floats. Any other weight is dequantized to MatrixType just before each use.
	WeightTypes []ggml.Type
	// Quantizations lists the 8-bit matmuls that the target has. A matmul takes the first that accepts it, if any does.
	Quantizations []Quantization

	// Int8HeadSizes lists the head sizes for which attention can compute its scores in int8.
	Int8HeadSizes []int
	// Int8Tokens, unless 0, asks for that in each attention that has so many queries and keys, and no bias. A back end
	// leaves it at 0.
	Int8Tokens int

	// Fuses says that any instruction but OpCopy and the reductions can have an epilogue and store any Float
	// type. Otherwise only OpMap has an epilogue, of one op.
	Fuses bool
	// FusedNorm, unless nil, reports whether the kernel that can end a norm with RoPE takes an OpNorm instruction. It is
	// asked both without and with the tables of the RoPE among the operands.
	FusedNorm func(*Instr) bool
	// FusedQuantize, unless nil, reports whether a kernel takes an OpQuantize that has absorbed the instruction before it.
	FusedQuantize func(*Instr) bool
	// RunScaled, unless nil, reports whether kernels take some instructions, and are about as fast as for the one that
	// those replace. One of them stores or multiplies codes with a scale for each run.
	RunScaled func(replaced *Instr, by []*Instr) bool
	// SideStream says that small instructions can run on a second stream, beside the large ones.
	SideStream bool
	// Concurrent says that an Executable can run while it is read, and while its back end is used for other plans.
	// An output then keeps its memory until the next one is complete.
	Concurrent bool

	// MaxBuffer, unless 0, is the most bytes that one allocation can have. Larger tensors span several.
	MaxBuffer int
	// MaxWork, unless 0, is the most Work that one instruction may have, so that no kernel trips a watchdog.
	MaxWork float64
	// StreamsWeights says that weights take up the device's memory, and can be uploaded anew for each use.
	StreamsWeights bool
	// MaxWeight, unless 0, is a lower limit than MaxBuffer on weights, which keeps the ring for streaming small.
	MaxWeight int
	// HoistBytes is the memory to spend on results that depend on weights alone, so that they are computed once.
	HoistBytes int
	// DefersSetup lets the back end put off each instruction of the setup until a run needs its result; see
	// Plan.SetupNeeds. The setup then shares no memory with the other instructions.
	DefersSetup bool
	// MaxHoistBytes, unless 0, limits the HoistBytes that Fit chooses, on devices where memory takes long to allocate.
	MaxHoistBytes int
	// Guard, for tests, is a number of bytes left free around each buffer. No space is then reused.
	Guard int
}

// Quantization describes a matmul that multiplies both operands as 8-bit codes with scales, and the shapes it takes.
type Quantization struct {
	// Type is that of the codes: F8E4M3 or I8.
	Type ggml.Type
	// InKernel says that the kernel gets its usual operands and quantizes them itself. Otherwise an OpQuantize makes
	// each operand's codes, with a scale for each row, and the matmul's epilogue applies the scales.
	InKernel bool
	// QuantizedWeightsOnly leaves out weights that are stored as F32, F16 or BF16. One that a LoRA has changed counts
	// as it is stored.
	QuantizedWeightsOnly bool
	// The rows, the columns and the depth must be at least MinSize, and the depth a multiple of DepthMultiple.
	MinSize, DepthMultiple int
	// MaxDepth, unless 0, keeps integer sums from overflowing.
	MaxDepth int
}

// Quantizes reports whether the target has a matmul on codes of the type.
func (t Target) Quantizes(codes ggml.Type) bool {
	return slices.ContainsFunc(t.Quantizations, func(q Quantization) bool { return q.Type == codes })
}

// equalizes reports whether the compiler must guard the operands against outliers; see equalize.go.
func (q *Quantization) equalizes() bool { return q.Type == ggml.I8 && !q.InKernel }

// takesStored reports whether the matmul, if there is one, can use the codes of a weight that is scaled by rows.
// Integers that were not rotated cannot be, since the input has to be.
func (q *Quantization) takesStored(w *ggml.Tensor) bool {
	if q == nil || q.InKernel || q.Type != w.Type {
		return false
	}
	if q.equalizes() {
		return w.Quant.Rotation == longRotation || w.Quant.Rotation == shortRotation
	}
	return w.Quant.Rotation == 0
}

// quantization picks the first Quantization that takes the shapes of a matmul and the kind of its weight, or nil.
// If the input has codes in any case, the matmul need not be wide enough to pay for them.
func (t Target) quantization(x, w *ggml.Tensor, quantizedWeight, hasCodes bool) *Quantization {
	rows, depth := matrixShape(x.Shape)
	side := min(rows, depth)
	if !hasCodes {
		side = min(side, w.Dim(0))
	}
	for i, q := range t.Quantizations {
		if (q.QuantizedWeightsOnly && !quantizedWeight) || (q.MaxDepth > 0 && depth > q.MaxDepth) {
			continue
		}
		if side >= q.MinSize && depth%max(q.DepthMultiple, 1) == 0 {
			return &t.Quantizations[i]
		}
	}
	return nil
}

// readsWeights reports whether matmuls and convolutions take weights of a type as they are stored.
func (t Target) readsWeights(stored ggml.Type) bool {
	return stored == t.MatrixType || (t.MatrixType == ggml.F32 && stored.Float()) || slices.Contains(t.WeightTypes, stored)
}

// allocationLimit is MaxBuffer, aligned. bufferLimit is what that leaves for one Buffer between its guards.
func (t Target) allocationLimit() int { return cmp.Or(t.MaxBuffer, 1<<50) / Alignment * Alignment }

func (t Target) bufferLimit() int { return t.allocationLimit() - 2*Aligned(t.Guard) }
