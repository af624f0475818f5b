package cpu

import "github.com/reel/reel/backends/cpu/internal/simd"

// TestedVariants adds to Variants those whose instructions this CPU can only emulate.
func TestedVariants() []*Backend {
	all := Variants()
	for _, set := range simd.EmulatedSets() {
		all = append(all, &Backend{set: set})
	}
	return all
}
