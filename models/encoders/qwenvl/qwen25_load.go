package qwenvl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// roots25 adds that of ComfyUI's checkpoints.
var roots25 = append(slices.Clone(roots), "text_encoders.qwen25_7b.transformer.")

// find25 is find for Qwen2.5-VL, whose language model has Qwen2's tensors.
func find25(set *weights.Set) (root, body string, ok bool) {
	if set.Tensors["blk.0.attn_k.bias"] != nil {
		return "", "", set.Text("general.architecture") == "qwen2vl"
	}
	for _, root := range roots25 {
		body, ok := nn.Prefix(set.Tensors, "layers.0.self_attn.k_proj.bias", root+"model.language_model.", root+"language_model.", root+"model.")
		if ok {
			return root, body, strings.HasSuffix(body, "language_model.") || DetectVision25(set)
		}
	}
	return "", "", false
}

// Detect25 reports whether Qwen2.5-VL's language model is among the weights.
func Detect25(set *weights.Set) bool {
	_, _, ok := find25(set)
	return ok
}

// findTower25 knows Qwen2.5-VL's tower by its gated feed-forward with biases.
func findTower25(set *weights.Set) (root, prefix string, ok bool) {
	for _, root := range roots25 {
		if prefix, ok := nn.Prefix(set.Tensors, "blocks.0.mlp.gate_proj.bias", root+"model.visual.", root+"visual."); ok {
			return root, prefix, true
		}
	}
	return "", mmprojPrefix, set.Tensors["v.blk.0.ffn_gate.bias"] != nil && set.Tensors["mm.2.bias"] != nil
}

// DetectVision25 reports whether Qwen2.5-VL's vision tower is among the weights.
func DetectVision25(set *weights.Set) bool {
	_, _, ok := findTower25(set)
	return ok
}

// textConfig25 is at the top of an older config.json, and under text_config in a newer one.
type textConfig25 struct {
	Layers  int        `json:"num_hidden_layers"`
	Eps     float32    `json:"rms_norm_eps"`
	Theta   float64    `json:"rope_theta"`
	Rope    ropeConfig `json:"rope_parameters"`
	Scaling ropeConfig `json:"rope_scaling"`
}

// Load25 is Load for Qwen2.5-VL. Settings that the metadata lacks are those of the 7B model.
func Load25(set *weights.Set) (*Model25, []models.Layer, error) {
	root, body, ok := find25(set)
	if !ok {
		return nil, nil, errors.New("it holds no Qwen2.5-VL")
	}
	text := &textConfig25{
		Layers: int(set.Number("qwen2vl.block_count", 0)), Theta: set.Number("qwen2vl.rope.freq_base", 1e6),
		Eps: float32(set.Number("qwen2vl.attention.layer_norm_rms_epsilon", 1e-6)), Scaling: ropeConfig{Sections: [3]int{16, 24, 24}},
	}
	if sections, _ := set.Meta["qwen2vl.rope.dimension_sections"].([]float64); len(sections) >= 3 {
		text.Scaling.Sections = [3]int{int(sections[0]), int(sections[1]), int(sections[2])}
	}
	newer := struct {
		Text *textConfig25 `json:"text_config"`
	}{text}
	config := set.Config(root)
	if err := cmp.Or(nn.ReadConfig(config, text), nn.ReadConfig(config, &newer)); err != nil {
		return nil, nil, fmt.Errorf("its config.json cannot be read (%w)", err)
	}
	m := &Model25{
		normConfig: llm.NormConfig{Eps: text.Eps},
		ropeTheta:  cmp.Or(text.Rope.Theta, text.Theta),
		sections:   cmp.Or(text.Rope.Sections, text.Scaling.Sections),
	}
	nn.Discard(set.Tensors, root+"lm_head.", root+"model.lm_head.", root+"output.", "text_encoders.qwen25_7b.logit_scale")
	layers, err := qwen.Bind(set, body, m)
	switch {
	case err != nil:
		return nil, nil, err
	case len(m.Embedding.Table.Shape) != 2:
		return nil, nil, fmt.Errorf("its embedding has the shape %v", m.Embedding.Table.Shape)
	case text.Layers != 0 && text.Layers != len(m.Layers):
		return nil, nil, fmt.Errorf("it has %d of its %d layers", len(m.Layers), text.Layers)
	case DetectVision25(set):
		err = m.LoadVision(set)
	}
	return m, layers, cmp.Or(err, nn.CheckEpsilon(text.Eps), nn.CheckRoPETheta(m.ropeTheta), nn.CheckRange("mrope_section", 1, 1024, m.sections[:]...))
}

var mmprojNames25 = strings.NewReplacer(
	"patch_embd", "patch_embed.proj", "blk.", "blocks.", "post_ln", "merger.ln_q", "ln1", "norm1", "ln2", "norm2",
	"attn_qkv", "attn.qkv", "attn_out", "attn.proj", "ffn_gate", "mlp.gate_proj", "ffn_up", "mlp.up_proj", "ffn_down", "mlp.down_proj",
)

// LoadVision binds a vision tower, which may come from a file of its own, and removes its tensors from the set.
func (m *Model25) LoadVision(set *weights.Set) error {
	root, prefix, ok := findTower25(set)
	if !ok {
		return errors.New("it holds no vision tower of Qwen2.5-VL")
	}
	if prefix == mmprojPrefix {
		nn.Rename(set.Tensors, prefix, mmprojNames25)
		nn.Rename(set.Tensors, "", strings.NewReplacer("mm.0.", "v.merger.mlp.0.", "mm.2.", "v.merger.mlp.2."))
	}
	splitQKV(set.Tensors, prefix)
	t := &tower25{settings: towerSettings{Heads: int(set.Number("clip.vision.attention.head_count", 16)), WindowSide: 112}}
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	const globalEvery = 8
	for block := globalEvery - 1; block < len(t.Blocks); block += globalEvery {
		t.settings.Global = append(t.settings.Global, block)
	}
	config := struct {
		Vision *towerSettings `json:"vision_config"`
	}{&t.settings}
	if err := nn.ReadConfig(set.Config(root), &config); err != nil {
		return fmt.Errorf("its config.json cannot be read (%w)", err)
	}
	if t.MergeDown.Bias.Len() != m.Width() || len(t.Patch.Shape) < 4 {
		return fmt.Errorf("its vision tower is for a Qwen2.5-VL of width %d, and the text encoder has %d; use the one that was published with it",
			t.MergeDown.Bias.Len(), m.Width())
	}
	m.tower = t
	return nn.CheckRange("vision tower's number of heads", 1, t.MergeNorm.Weight.Len()/4, t.settings.Heads)
}

// splitQKV cuts Hugging Face's fused layers into the three that llama.cpp stores.
func splitQKV(tensors nn.Tensors, prefix string) {
	for name, t := range maps.Clone(tensors) {
		block, kind, fused := strings.Cut(name, "attn.qkv.")
		if !fused || !strings.HasPrefix(block, prefix) || len(t.Shape) == 0 || t.Dim(0)%3 != 0 {
			continue
		}
		for i, layer := range []string{"attn_q.", "attn_k.", "attn_v."} {
			tensors[block+layer+kind] = weights.RowRange(t, i*t.Dim(0)/3, (i+1)*t.Dim(0)/3)
		}
		delete(tensors, name)
	}
}
