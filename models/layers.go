package models

import (
	"strings"

	"github.com/reel/reel/ggml"
)

// Layer is a weight that a LoRA can change. The change is made in the finished graph, wherever it reads Weight, so
// networks know nothing of it.
type Layer struct {
	Part Part // Diffusion, TextEncoder or TextEncoder2
	// Names are those that LoRAs use, without a prefix for the part and without ".weight". Dots match underscores.
	Names []string
	// Weight is [out, in], [out, in, kernel...] or a norm's [out]: a leaf, or a node that outlives the graphs.
	Weight *ggml.Tensor
	Bias   *ggml.Tensor // [out], or nil
	// Table is set for a matrix that is no operand of a matmul, and so stays in F32 when it is changed.
	Table bool
	// Transposed is set for a matrix that the model's file has as [in, out].
	Transposed bool
	// First and Rows, unless that is 0, are the rows that the names stand for, such as the keys' in a fused weight.
	First, Rows int
	// Piece and Pieces, unless that is 0, say the opposite: the names stand for that many weights, fused, of which
	// this is one. Of several names that a LoRA has for the same rows, the first counts.
	Piece, Pieces int
	// PieceRows has the rows of each of those weights. It is nil if all have as many as this one.
	PieceRows []int
}

// LayersOf lists the weights and tables under a prefix, so call it before binding them. spell gives a layer's
// names from the one that it has there.
func LayersOf(part Part, tensors map[string]*ggml.Tensor, prefix string, spell func(name string) []string) (layers []Layer) {
	for full, t := range tensors {
		name, inside := strings.CutPrefix(full, prefix)
		name, isWeight := strings.CutSuffix(name, ".weight")
		switch {
		case !inside || len(t.Shape) == 0:
		case isWeight:
			layers = append(layers, Layer{Part: part, Names: spell(name), Weight: t, Bias: tensors[prefix+name+".bias"]})
		case len(t.Shape) == 2:
			layers = append(layers, Layer{Part: part, Names: spell(name), Weight: t, Table: true})
		}
	}
	return layers
}
