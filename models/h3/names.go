package h3

import (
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

var qkvNames = []string{"to_q", "to_k", "to_v"}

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
		// add lists one of a weight's parts as one of the pieces that another name stands for.
		add := func(name string, part, parts, piece, pieces int) {
			other := layer
			other.Names, other.Piece, other.Pieces = both(name), piece, pieces
			other.Rows = layer.Weight.Dim(0) / parts
			other.First = part * other.Rows
			layers = append(layers, other)
		}
		block, name, _ := strings.Cut(strings.Replace(layer.Names[0], ".mlp.", ".attn.", 1), ".attn.")
		switch name {
		case "qkv_proj":
			for i, projection := range qkvNames {
				add(block+".attn."+projection, i, 3, 0, 0)
			}
		case "to_q", "to_k", "to_v":
			add(block+".attn.qkv_proj", 0, 1, slices.Index(qkvNames, name), 3)
		case "fc1", "net.0.proj": // each has the other's halves the other way round
			other := map[string]string{"fc1": "net.0.proj", "net.0.proj": "fc1"}[name]
			add(block+".mlp."+other, 0, 2, 1, 2)
			add(block+".mlp."+other, 1, 2, 0, 2)
		}
	}
	return layers
}
