package simd

import "golang.org/x/sys/cpu"

// Every CPU with AVX2 and FMA also has F16C.
func hasAVX2() bool { return cpu.X86.HasAVX2 && cpu.X86.HasFMA }

func assemblySets() (sets []*Set) {
	if !hasAVX2() {
		return nil
	}
	if cpu.X86.HasAVX512F {
		wide := setAVX512()
		if !cpu.X86.HasAVX512BF16 || cpu.X86.HasAMXBF16 { // Intel's cores with AMX are no faster at BF16 vectors than at F32
			wide.BF16 = BF16{}
		}
		if !cpu.X86.HasAVX512VNNI || !cpu.X86.HasAVX512BW {
			wide.Integers = Integers{}
		}
		sets = append(sets, wide)
	}
	if cpu.X86.HasAVXVNNI {
		sets = append(sets, setAVXVNNI())
	}
	return append(sets, setAVX2())
}

// EmulatedSets is for tests. It lets a CPU with only AVX2 run the set for AVX-VNNI, but for that one instruction.
func EmulatedSets() []*Set {
	if !hasAVX2() {
		return nil
	}
	return []*Set{setEmulatedVNNI()}
}
