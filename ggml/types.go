package ggml

import (
	"fmt"
	"unsafe"
)

// Type is the way a tensor's values are stored.
type Type uint8

// The stored types. The quantised ones keep the spelling that GGUF gives them.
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
)

var typeTraits = [...]struct {
	name         string
	values, size int // values and bytes in a block
}{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, F8E4M3: {"F8_E4M3", 1, 1}, I32: {"I32", 1, 4},
	Q4_0: {"Q4_0", 32, 18}, Q4_1: {"Q4_1", 32, 20}, Q5_0: {"Q5_0", 32, 22}, Q5_1: {"Q5_1", 32, 24},
	Q8_0: {"Q8_0", 32, 34}, Q2_K: {"Q2_K", 256, 84}, Q3_K: {"Q3_K", 256, 110}, Q4_K: {"Q4_K", 256, 144},
	Q5_K: {"Q5_K", 256, 176}, Q6_K: {"Q6_K", 256, 210}, IQ4_NL: {"IQ4_NL", 32, 18}, IQ4_XS: {"IQ4_XS", 256, 136},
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

// BlockValues is the number of values that are stored together: 1 unless the type is quantised.
func (t Type) BlockValues() int { return typeTraits[t].values }

// Bytes is the size of n values, n being a multiple of BlockValues.
func (t Type) Bytes(n int) int { return n / typeTraits[t].values * typeTraits[t].size }

// Quantised reports whether values are stored in blocks that share a scale.
func (t Type) Quantised() bool { return typeTraits[t].values > 1 }

// Float reports whether every kernel can read and write the type directly.
func (t Type) Float() bool { return t == F32 || t == F16 || t == BF16 }

// Reinterpret views the memory of a slice as elements of another type. All supported processors are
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
