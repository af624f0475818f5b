package ggml

import (
	"fmt"
	"unsafe"
)

// Type is the way a tensor's values are stored.
type Type uint8

// The stored types. The quantized ones keep the spelling that GGUF gives them.
const (
	F32 Type = iota
	F16
	BF16
	F8E4M3
	I32
	Q4_0
	Q4_1
	Q5_0
	Q5_1
	Q8_0
	Q2_K
	Q3_K
	Q4_K
	Q5_K
	Q6_K
	IQ4_NL
	IQ4_XS
	F8E5M2
	F8E8M0 // a power of two, for scales
	I8
	F4E2M1 // bare 4-bit floats, the high nibble of a byte first
	IQ1_S
	IQ1_M
	IQ2_XXS
	IQ2_XS
	IQ2_S
	IQ3_XXS
	IQ3_S
	MXFP4
	NVFP4 // as GGUF has it, with the scales inside the blocks
	TQ1_0
	TQ2_0
	Q1_0
	Q2_0
)

var typeTraits = [...]struct {
	name         string
	values, size int // values and bytes in a block
}{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, F8E4M3: {"F8_E4M3", 1, 1}, I32: {"I32", 1, 4},
	Q4_0: {"Q4_0", 32, 18}, Q4_1: {"Q4_1", 32, 20}, Q5_0: {"Q5_0", 32, 22}, Q5_1: {"Q5_1", 32, 24},
	Q8_0: {"Q8_0", 32, 34}, Q2_K: {"Q2_K", 256, 84}, Q3_K: {"Q3_K", 256, 110}, Q4_K: {"Q4_K", 256, 144},
	Q5_K: {"Q5_K", 256, 176}, Q6_K: {"Q6_K", 256, 210}, IQ4_NL: {"IQ4_NL", 32, 18}, IQ4_XS: {"IQ4_XS", 256, 136},
	F8E5M2: {"F8_E5M2", 1, 1}, F8E8M0: {"F8_E8M0", 1, 1}, I8: {"I8", 1, 1}, F4E2M1: {"F4_E2M1", 16, 8},
	IQ1_S: {"IQ1_S", 256, 50}, IQ1_M: {"IQ1_M", 256, 56}, IQ2_XXS: {"IQ2_XXS", 256, 66}, IQ2_XS: {"IQ2_XS", 256, 74},
	IQ2_S: {"IQ2_S", 256, 82}, IQ3_XXS: {"IQ3_XXS", 256, 98}, IQ3_S: {"IQ3_S", 256, 110},
	MXFP4: {"MXFP4", 32, 17}, NVFP4: {"NVFP4", 64, 36}, TQ1_0: {"TQ1_0", 256, 54}, TQ2_0: {"TQ2_0", 256, 66},
	Q1_0: {"Q1_0", 128, 18}, Q2_0: {"Q2_0", 64, 18},
}

// Types lists every stored type.
func Types() []Type {
	all := make([]Type, len(typeTraits))
	for i := range all {
		all[i] = Type(i)
	}
	return all
}

// TypeNamed finds a type by the name that String gives.
func TypeNamed(name string) (Type, bool) {
	for i, traits := range typeTraits {
		if traits.name == name {
			return Type(i), true
		}
	}
	return 0, false
}

func (t Type) String() string {
	if int(t) >= len(typeTraits) {
		return fmt.Sprintf("Type(%d)", t)
	}
	return typeTraits[t].name
}

// BlockValues is the number of values that are stored together: 1 unless the type is quantized.
func (t Type) BlockValues() int { return typeTraits[t].values }

// Bytes is the size of n values, n being a multiple of BlockValues.
func (t Type) Bytes(n int) int { return n / typeTraits[t].values * typeTraits[t].size }

// Quantized reports whether values are stored in blocks that share a scale.
func (t Type) Quantized() bool { return typeTraits[t].values > 1 }

// Float reports whether every kernel can read and write the type directly.
func (t Type) Float() bool { return t == F32 || t == F16 || t == BF16 }

// Reinterpret views the memory of a slice as elements of another type. All supported CPUs are
// little-endian, like the file formats, and accept unaligned loads.
func Reinterpret[To, From any](s []From) []To {
	var to To
	var from From
	n := uintptr(len(s)) * unsafe.Sizeof(from) / unsafe.Sizeof(to)
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), n)
}
