//go:build !amd64 && !arm64

package simd

func assemblySets() []*Set { return nil }
