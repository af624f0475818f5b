package zimage

import (
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

var diffusersNames = strings.NewReplacer(
	"x_embedder", "all_x_embedder.2-1", "final_layer", "all_final_layer.2-1", "attention.out", "attention.to_out.0",
	"q_norm", "norm_q", "k_norm", "norm_k",
)

var qkvNames = []string{"to_q", "to_k", "to_v"}

// splitQKV cuts each fused weight of the original layout into diffusers' three, which stay as they are stored.
func splitQKV(tensors nn.Tensors, prefix string) {
	for name, fused := range maps.Clone(tensors) {
		layer, ok := strings.CutSuffix(name, "attention.qkv.weight")
		if !ok || !strings.HasPrefix(name, prefix) || len(fused.Shape) != 2 || fused.Dim(0)%len(qkvNames) != 0 {
			continue
		}
		rows := fused.Dim(0) / len(qkvNames)
		for i, projection := range qkvNames {
			tensors[layer+"attention."+projection+".weight"] = weights.RowRange(fused, i*rows, (i+1)*rows)
		}
		delete(tensors, name)
	}
}

// layersOf lists the layers that a LoRA can change, each under diffusers' name and the original one, and both fused and
// split. If a LoRA holds one update under both names, diffusers' is used.
func layersOf(tensors nn.Tensors, prefix string) (layers []models.Layer) {
	bothNames := func(name string) []string { return slices.Compact([]string{diffusersNames.Replace(name), name}) }
	for _, layer := range models.LayersOf(models.Diffusion, tensors, prefix, bothNames) {
		block, name, _ := strings.Cut(layer.Names[0], "attention.")
		layers = append(layers, layer)
		if i := slices.Index(qkvNames, name); i >= 0 {
			layer.Names = []string{block + "attention.qkv"}
			layer.Piece, layer.Pieces = i, len(qkvNames)
			layers = append(layers, layer)
		}
	}
	return layers
}
