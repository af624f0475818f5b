//go:build !amd64 && !arm64

package simd

func assemblySets() []*Set { return nil }

// EmulatedSets is for tests, and only amd64 has any.
func EmulatedSets() []*Set { return nil }
