package mmdit

import (
	"regexp"
	"slices"
	"strings"
)

// A naming maps what files and LoRAs call a layer to the Transformer's layers whose rows it has, in order. All namings
// are in one table, because no name has two meanings. A model without SwiGLU has no rows for "gate".
type naming struct {
	scope, ownScope string            // what comes before the names; # is a block's number
	layers          map[string]string // own names are separated by spaces
}

var namings = []naming{
	// Black Forest Labs' names, which ComfyUI, kohya's trainers and GGUFs have too.
	{"", "", map[string]string{
		"img_in": "img_in", "txt_in": "txt_in",
		"time_in.in_layer": "time_in.in", "time_in.out_layer": "time_in.out",
		"guidance_in.in_layer": "guidance_in.in", "guidance_in.out_layer": "guidance_in.out",
		"vector_in.in_layer": "vector_in.in", "vector_in.out_layer": "vector_in.out",
		"double_stream_modulation_img.lin": "modulation.img", "double_stream_modulation_txt.lin": "modulation.txt",
		"single_stream_modulation.lin": "modulation.single",
	}},
	{"final_layer.", "final_layer.", map[string]string{"adaLN_modulation.1": "shift scale", "linear": "linear"}},
	{"double_blocks.#.img_", "double_blocks.#.img.", originalStream},
	{"double_blocks.#.txt_", "double_blocks.#.txt.", originalStream},
	{"single_blocks.#.", "single_blocks.#.", map[string]string{
		"modulation.lin": "mod", "linear1": "q k v gate up", "linear2": "out", "norm.query_norm": "q.norm", "norm.key_norm": "k.norm",
	}},

	// diffusers' names, and for Qwen-Image its makers'.
	{"", "", map[string]string{
		"x_embedder": "img_in", "context_embedder": "txt_in", "txt_norm": "txt_norm",
		"double_stream_modulation_img.linear": "modulation.img", "double_stream_modulation_txt.linear": "modulation.txt",
		"single_stream_modulation.linear": "modulation.single",
	}},
	{"", "final_layer.", map[string]string{"norm_out.linear": "scale shift", "proj_out": "linear"}},
	{"time_text_embed.", "", diffusersEmbedders},
	{"time_guidance_embed.", "", diffusersEmbedders},
	{"transformer_blocks.#.", "double_blocks.#.img.", map[string]string{
		"attn.to_q": "q", "attn.to_k": "k", "attn.to_v": "v", "attn.to_qkv": "q k v", "attn.to_out.0": "out",
		"attn.norm_q": "q.norm", "attn.norm_k": "k.norm",
		"norm1.linear": "mod", "ff.net.0.proj": "up", "ff.net.2": "down", "ff.linear_in": "gate up", "ff.linear_out": "down",
		"img_mod.1": "mod", "img_mlp.net.0.proj": "up", "img_mlp.net.2": "down",
	}},
	{"transformer_blocks.#.", "double_blocks.#.txt.", map[string]string{
		"attn.add_q_proj": "q", "attn.add_k_proj": "k", "attn.add_v_proj": "v", "attn.to_added_qkv": "q k v", "attn.to_add_out": "out",
		"attn.norm_added_q": "q.norm", "attn.norm_added_k": "k.norm",
		"norm1_context.linear": "mod", "ff_context.net.0.proj": "up", "ff_context.net.2": "down",
		"ff_context.linear_in": "gate up", "ff_context.linear_out": "down",
		"txt_mod.1": "mod", "txt_mlp.net.0.proj": "up", "txt_mlp.net.2": "down",
	}},
	{"single_transformer_blocks.#.", "single_blocks.#.", map[string]string{
		"attn.to_q": "q", "attn.to_k": "k", "attn.to_v": "v", "attn.to_qkv": "q k v", "attn.norm_q": "q.norm", "attn.norm_k": "k.norm",
		"norm.linear": "mod", "proj_mlp": "up", "proj_out": "out", "attn.to_qkv_mlp_proj": "q k v gate up", "attn.to_out": "out",
	}},

	// XLabs' LoRAs, as weights.LoRA spells their layers.
	{"double_blocks.#.", "double_blocks.#.img.", map[string]string{"processor.qkv1": "q k v", "processor.proj1": "out"}},
	{"double_blocks.#.", "double_blocks.#.txt.", map[string]string{"processor.qkv2": "q k v", "processor.proj2": "out"}},
	{"single_blocks.#.", "single_blocks.#.", map[string]string{"processor.qkv": "q k v", "processor.proj": "out"}},
}

var originalStream = map[string]string{
	"mod.lin": "mod", "attn.qkv": "q k v", "attn.proj": "out", "attn.norm.query_norm": "q.norm", "attn.norm.key_norm": "k.norm",
	"mlp.0": "gate up", "mlp.2": "down",
}

var diffusersEmbedders = map[string]string{
	"timestep_embedder.linear_1": "time_in.in", "timestep_embedder.linear_2": "time_in.out",
	"guidance_embedder.linear_1": "guidance_in.in", "guidance_embedder.linear_2": "guidance_in.out",
	"text_embedder.linear_1": "vector_in.in", "text_embedder.linear_2": "vector_in.out",
}

// ownNames is the namings as one table, with # for a block's number.
func ownNames(gated bool) map[string][]string {
	table := map[string][]string{}
	for _, n := range namings {
		for name, own := range n.layers {
			for part := range strings.FieldsSeq(own) {
				if gated || part != "gate" {
					table[n.scope+name] = append(table[n.scope+name], n.ownScope+part)
				}
			}
		}
	}
	return table
}

var blockNumber = regexp.MustCompile(`^([a-z_]+_blocks\.)(\d+)(\..*)$`)

// cutNumber replaces a block's number in a name by #. The number is "" outside the blocks.
func cutNumber(name string) (pattern, number string) {
	match := blockNumber.FindStringSubmatch(name)
	if match == nil {
		return name, ""
	}
	return match[1] + "#" + match[3], match[2]
}

func withNumber(pattern, number string) string { return strings.Replace(pattern, "#", number, 1) }

// isAttention reports whether an own name is that of the queries', the keys' or the values' layer.
func isAttention(own string) bool {
	return slices.Contains([]string{".q", ".k", ".v"}, own[len(own)-2:])
}
