package simd

import "golang.org/x/sys/cpu"

func assemblySets() []*Set {
	if cpu.ARM64.HasASIMDDP {
		return []*Set{setDotProd(), setNEON()}
	}
	return []*Set{setNEON()}
}

// EmulatedSets is for tests, and only amd64 has any.
func EmulatedSets() []*Set { return nil }
