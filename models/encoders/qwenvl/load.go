package qwenvl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// VisionPart is the vision tower of either model, where that has a file of its own.
const VisionPart models.Part = "vision tower"

// VisionSpec declares VisionPart for a family.
func VisionSpec() models.PartSpec {
	return models.PartSpec{Part: VisionPart, Flag: "llm_vision", Help: "vision tower `file` (mmproj), for a text encoder whose file has none"}
}

// The model is alone, in a diffusers folder, or in a file by stable-diffusion.cpp.
var roots = []string{"", "text_encoder.", "text_encoders.llm."}

// folderOf gives the folder of the settings that go with a root.
func folderOf(root string) string { return strings.Replace(root, ".", "/", 1) }

// find returns the prefix of all the model's tensors, and that of its language model. Those are Qwen3's tensors, so
// something else must mark them: a GGUF's architecture, transformers' prefix, a tower, or MiniMax-H3's cut after 50 layers.
func find(set *weights.Set) (root, body string, ok bool) {
	has := func(name string) bool { return set.Tensors[name] != nil }
	if has("blk.0.attn_q_norm.weight") {
		return "", "", set.Text("general.architecture") == "qwen3vl"
	}
	for _, root := range roots {
		body, ok := nn.Prefix(set.Tensors, "layers.0.self_attn.q_norm.weight",
			root+"model.language_model.", root+"language_model.", root+"model.", root)
		if !ok || has(body+"layers.0.pre_feedforward_layernorm.weight") { // Gemma has that norm
			continue
		}
		isCut := has(body+"layers.49.input_layernorm.weight") && !has(body+"layers.50.input_layernorm.weight")
		return root, body, strings.HasSuffix(body, "language_model.") || DetectVision(set) || isCut
	}
	return "", "", false
}

// Detect reports whether Qwen3-VL's language model is among the weights.
func Detect(set *weights.Set) bool {
	_, _, ok := find(set)
	return ok
}

// Tokenizer reads the vocabulary that comes with the model, or returns the built-in one, which is Qwen3's.
func Tokenizer(set *weights.Set) (*tokenizer.BPE, error) { return qwen.Tokenizer(set) }

// ropeConfig is rope_parameters since transformers 5, and rope_scaling before.
type ropeConfig struct {
	Theta    float64 `json:"rope_theta"`
	Sections [3]int  `json:"mrope_section"`
}

// Load binds the language model, and the vision tower if the set has one. It removes their tensors from the set, and
// lists the layers that a LoRA can change. Settings that the metadata lacks are those of all the dense models.
func Load(set *weights.Set) (*Model, []models.Layer, error) {
	root, body, ok := find(set)
	if !ok {
		return nil, nil, errors.New("it holds no Qwen3-VL")
	}
	var config struct {
		Text struct {
			Eps     float32    `json:"rms_norm_eps"`
			Theta   float64    `json:"rope_theta"`
			Rope    ropeConfig `json:"rope_parameters"`
			Scaling ropeConfig `json:"rope_scaling"`
		} `json:"text_config"`
	}
	text := &config.Text
	text.Eps = float32(set.Number("qwen3vl.attention.layer_norm_rms_epsilon", 1e-6))
	text.Theta = set.Number("qwen3vl.rope.freq_base", 5e6)
	text.Scaling.Sections = [3]int{24, 20, 20}
	if sections, _ := set.Meta["qwen3vl.rope.dimension_sections"].([]float64); len(sections) >= 3 {
		text.Scaling.Sections = [3]int{int(sections[0]), int(sections[1]), int(sections[2])}
	}
	if err := nn.ReadConfig(set.Config(root), &config); err != nil {
		return nil, nil, fmt.Errorf("its config.json cannot be read (%w)", err)
	}
	m := &Model{
		normConfig: llm.NormConfig{Eps: text.Eps},
		ropeTheta:  cmp.Or(text.Rope.Theta, text.Theta),
		sections:   cmp.Or(text.Rope.Sections, text.Scaling.Sections),
	}
	nn.Discard(set.Tensors, root+"lm_head.", root+"model.lm_head.", root+"output.")
	layers, err := qwen.Bind(set, body, m)
	if err != nil {
		return nil, nil, err
	}
	if len(m.Embedding.Table.Shape) != 2 {
		return nil, nil, fmt.Errorf("its embedding has the shape %v", m.Embedding.Table.Shape)
	}
	if DetectVision(set) {
		err = m.LoadVision(set)
	}
	return m, layers, cmp.Or(err, nn.CheckEpsilon(text.Eps), nn.CheckRoPETheta(m.ropeTheta))
}
