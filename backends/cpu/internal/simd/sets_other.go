//go:build !amd64

package simd

func assemblySets() []*Set { return nil }
