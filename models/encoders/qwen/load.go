package qwen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// layout describes where and under which names a set holds the model.
type layout struct {
	root   string // the prefix of all its tensors
	body   string // the prefix of its embedding, layers and final norm
	folder string // of its config.json
}

// The model is alone, in a diffusers folder, in ComfyUI's single file, or in one by stable-diffusion.cpp.
var roots = []string{"", "text_encoder.", "text_encoders.qwen3_4b.transformer.", "text_encoders.qwen3_8b.transformer.", "text_encoders.llm."}

// find tells Qwen3 from Qwen2 by its QKNorm, from Gemma by the norms that it lacks, and from Qwen3-VL by the vision tower.
func find(set *weights.Set) (layout, bool) {
	has := func(name string) bool { return set.Tensors[name] != nil }
	if has("blk.0.attn_q_norm.weight") && !has("blk.0.post_ffw_norm.weight") {
		return layout{}, slices.Contains([]string{"", "qwen3"}, set.Text("general.architecture"))
	}
	for _, root := range roots {
		body, ok := nn.Prefix(set.Tensors, "layers.0.self_attn.q_norm.weight", root+"model.", root)
		_, hasTower := nn.Prefix(set.Tensors, "visual.pos_embed.weight", root+"model.", root)
		if ok && !hasTower && !has(body+"layers.0.pre_feedforward_layernorm.weight") {
			return layout{root: root, body: body, folder: strings.Replace(root, ".", "/", 1)}, true
		}
	}
	return layout{}, false
}

// OtherName is in the names of files that have Qwen3's tensors and other weights: Qwen3-VL without its vision tower,
// Qwen3-Embedding, and ACE-Step's language model.
const OtherName = `qwen[-_ ]?3[-_ ]?(vl|embedding)|ace15`

// Detect reports whether a Qwen3 is among the weights.
func Detect(set *weights.Set) bool {
	_, ok := find(set)
	return ok
}

// Tokenizer reads the vocabulary that comes with the model, or returns the built-in one.
func Tokenizer(set *weights.Set) (*tokenizer.BPE, error) {
	if set.Text("processor/tokenizer.json") != "" || set.Text("processor/vocab.json") != "" {
		return tokenizer.Qwen(set, "processor/")
	}
	if set.Text("model_index.json") != "" {
		return tokenizer.Qwen(set, "tokenizer/")
	}
	return tokenizer.Qwen(set, "")
}

var names = append([]string{"post_attention_layernorm", "ffn_norm"}, llm.GGUFNames...)

// Load binds the Qwen3 that Detect found, removes its tensors from the set, and lists the layers that a LoRA can
// change. Settings that the metadata lacks are Qwen3 4B's.
func Load(set *weights.Set) (*Model, []models.Layer, error) {
	at, _ := find(set)
	config := struct {
		Layers int     `json:"num_hidden_layers"`
		Eps    float32 `json:"rms_norm_eps"`
		Theta  float64 `json:"rope_theta"`
		Rope   struct {
			Theta float64 `json:"rope_theta"`
		} `json:"rope_parameters"` // since transformers 5
	}{
		Layers: int(set.Number("qwen3.block_count", 0)),
		Theta:  set.Number("qwen3.rope.freq_base", 1e6),
		Eps:    float32(set.Number("qwen3.attention.layer_norm_rms_epsilon", 1e-6)),
	}
	if err := nn.ReadConfig(set.Text(at.folder+"config.json"), &config); err != nil {
		return nil, nil, fmt.Errorf("its config.json cannot be read (%w)", err)
	}
	nn.Discard(set.Tensors, at.root+"lm_head.", at.root+"output.", "text_encoders.qwen3_4b.logit_scale", "text_encoders.qwen3_8b.logit_scale")
	m := &Model{normConfig: llm.NormConfig{Eps: config.Eps}, ropeTheta: cmp.Or(config.Rope.Theta, config.Theta)}
	layers, err := Bind(set, at.body, m)
	if err != nil {
		return nil, nil, err
	}
	if config.Layers != 0 && config.Layers != len(m.Layers) {
		return nil, nil, fmt.Errorf("it has %d of its %d layers", len(m.Layers), config.Layers)
	}
	return m, layers, cmp.Or(nn.CheckEpsilon(config.Eps), nn.CheckRoPETheta(m.ropeTheta))
}

// Bind gives the language model under a prefix to a network with a GGUF's names, whichever names the set has. It lists
// the layers that a LoRA can change.
func Bind(set *weights.Set, prefix string, network any) ([]models.Layer, error) {
	if set.Tensors[prefix+"layers.0.self_attn.q_proj.weight"] != nil {
		nn.Rename(set.Tensors, prefix, strings.NewReplacer(names...))
		if final := set.Tensors[prefix+"norm.weight"]; final != nil {
			set.Tensors[prefix+"output_norm.weight"] = final
			delete(set.Tensors, prefix+"norm.weight")
		}
	}
	backwards := slices.Clone(names)
	slices.Reverse(backwards)
	huggingFace := strings.NewReplacer(backwards...)
	layers := models.LayersOf(models.TextEncoder, set.Tensors, prefix+"blk.", func(name string) []string {
		name = "layers." + huggingFace.Replace(name)
		return []string{name, "model." + name}
	})
	return layers, nn.Bind(set.Tensors, prefix, network)
}
