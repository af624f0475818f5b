package simd

import "golang.org/x/sys/cpu"

// Every processor with AVX2 and FMA also has F16C.
func assemblySets() (sets []*Set) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if cpu.X86.HasAVX512F {
		sets = append(sets, setAVX512())
	}
	return append(sets, setAVX2())
}
