package h3

import (
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

// renamed pairs diffusers' names with the original ones. Of two that overlap, the longer comes first.
var renamed = []string{
	"time_embedder.linear_1", "time_embedder.proj_in", "time_embedder.linear_2", "time_embedder.proj_out",
	"audio_proj_in", "audio_patch_proj", "audio_proj_out", "final_layer.audio_out",
	"proj_in", "video_patch_proj", "proj_out", "final_layer.video_out", "context_embedder", "condition_proj",
	"norm_out.norm", "final_layer.norm", "norm_out.linear", "final_layer.adaln_proj.linear",
	"token_refiner.refiner_blocks", "token_refiner.blocks", "transformer_blocks", "blocks",
	"norm_q", "q_norm", "norm_k", "k_norm", "to_out.0", "out_proj", "ff.net.2", "mlp.fc2", "ff.net.0", "mlp.net.0",
}

// toOriginalNames leaves the weights whose rows differ under names of their own: to_q, to_k, to_v and net.0.proj.
func toOriginalNames(tensors nn.Tensors, prefix string) {
	nn.Rename(tensors, prefix, strings.NewReplacer(renamed...))
}

// fused lists the weights that hold several layers, by the ends of their names. diffusers has the gate last.
var fused = map[string][]string{
	"attn.qkv_proj":  {"attn.to_q", "attn.to_k", "attn.to_v"},
	"mlp.fc1":        {"mlp.gate", "mlp.up"},
	"mlp.net.0.proj": {"mlp.up", "mlp.gate"},
}

// splitFused gives each layer a weight of its own, so that each matmul takes its activation as an epilogue.
func splitFused(tensors nn.Tensors, prefix string) {
	for _, name := range slices.Collect(maps.Keys(tensors)) {
		for end, layers := range fused {
			block, found := strings.CutSuffix(name, end+".weight")
			if !found || !strings.HasPrefix(name, prefix) {
				continue
			}
			for i, part := range nn.SplitRows(tensors[name], len(layers)) {
				tensors[block+layers[i]+".weight"] = part
			}
			delete(tensors, name)
		}
	}
}

// layersOf lists the layers that a LoRA can change, under the original names and under diffusers', whichever layout
// the model's file has.
func layersOf(tensors nn.Tensors, prefix string) (layers []models.Layer) {
	backwards := slices.Clone(renamed)
	for pair := range slices.Chunk(backwards, 2) {
		slices.Reverse(pair)
	}
	diffusers := strings.NewReplacer(backwards...)
	both := func(name string) []string { return slices.Compact([]string{name, diffusers.Replace(name)}) }
	for _, layer := range models.LayersOf(models.Diffusion, tensors, prefix, both) {
		layers = append(layers, layer)
		for _, end := range slices.Sorted(maps.Keys(fused)) {
			for i, own := range fused[end] {
				if block, found := strings.CutSuffix(layer.Names[0], own); found {
					piece := layer
					piece.Names, piece.Piece, piece.Pieces = both(block+end), i, len(fused[end])
					layers = append(layers, piece)
				}
			}
		}
	}
	return layers
}
