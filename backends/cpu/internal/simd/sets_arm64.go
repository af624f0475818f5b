package simd

func assemblySets() []*Set { return []*Set{setNEON()} }
