package zimage

import (
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

var diffusersNames = strings.NewReplacer(
	"x_embedder", "all_x_embedder.2-1", "final_layer", "all_final_layer.2-1", "attention.out", "attention.to_out.0",
	"q_norm", "norm_q", "k_norm", "norm_k",
)

var thirds = []string{"to_q", "to_k", "to_v"}

// layersOf gives each weight diffusers' name and the original one, whichever the file had. Some LoRAs hold one update
// under both, and then diffusers' counts.
func layersOf(tensors nn.Tensors, prefix string) (layers []models.Layer) {
	for _, layer := range models.LayersOf(models.Diffusion, tensors, prefix, func(name string) []string {
		return slices.Compact([]string{diffusersNames.Replace(name), name})
	}) {
		block, name, _ := strings.Cut(layer.Names[0], "attention.")
		if name == "qkv" {
			for i, third := range thirds {
				rows := layer
				rows.Names, rows.Rows = []string{block + "attention." + third}, layer.Weight.Dim(0)/len(thirds)
				rows.First = i * rows.Rows
				layers = append(layers, rows)
			}
		}
		layers = append(layers, layer)
		if i := slices.Index(thirds, name); i >= 0 {
			layer.Names, layer.Piece, layer.Pieces = []string{block + "attention.qkv"}, i, len(thirds)
			layers = append(layers, layer)
		}
	}
	return layers
}
