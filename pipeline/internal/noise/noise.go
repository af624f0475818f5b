// Package noise draws normal noise on the host, so that a seed gives the same on every back end.
package noise

import "fmt"

// Source gives the draws of a seed in turn. Two draws are not the halves of one that is twice as long.
type Source interface {
	Normal(n int) []float32
}

// Kinds lists the sources, each named after the device whose PyTorch generator it follows.
func Kinds() []string { return []string{"cuda", "cpu"} }

// New starts a source of one of the Kinds.
func New(kind string, seed int64) (Source, error) {
	switch kind {
	case "cuda":
		return &counted{seed: uint64(seed)}, nil
	case "cpu":
		return newTwister(uint32(seed)), nil
	}
	return nil, fmt.Errorf("there is no random generator %q; use cuda or cpu", kind)
}

// FirstOnCPU is a seed's first draw from the source "cpu".
func FirstOnCPU(seed int64, n int) []float32 { return newTwister(uint32(seed)).Normal(n) }
