package shaders

import (
	"fmt"

	"github.com/reel/reel/ggml/compiler"
)

// Neighborhood is the portable kernel of neighborhood attention.
var Neighborhood = neighborhood("neighborhood", "portable/neighborhood.h", 2, "")

// neighborhood has some threads for each query of a tile.
func neighborhood(name, file string, threads int, defines string) *Kernel {
	tile := compiler.NeighborhoodTile
	return &Kernel{
		Name: name, Threads: threads * tile[0] * tile[1] * tile[2], file: file,
		defines: fmt.Sprintf("QUERY_FRAMES=%d QUERY_ROWS=%d QUERY_COLS=%d %s", tile[0], tile[1], tile[2], defines),
	}
}

// neighborhood has two stages of 64 keys and 64 values.
func (g generation) neighborhood() *Kernel {
	k := neighborhood(fmt.Sprint(g, "_neighborhood"), "cuda/neighborhood.cu", 1, fmt.Sprint("TURING=", flag(g == turing)))
	k.SharedBytes = 2 * (64 + 64) * 64 * 2
	return k
}
