package gemma

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// huggingFacePrefix finds the text model among the layouts that versions of transformers have saved.
func huggingFacePrefix(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "layers.0.pre_feedforward_layernorm.weight",
		"language_model.model.", "model.language_model.", "model.", "")
}

// Detect reports whether the weights are a Gemma's.
func Detect(set *weights.Set) bool {
	_, ok := huggingFacePrefix(set)
	return ok || set.Tensors["blk.0.post_ffw_norm.weight"] != nil
}

// Load binds the model's tensors and removes them from the set. Settings that the metadata lacks are Gemma 3 12B's.
func Load(set *weights.Set) (*Model, error) {
	if name := set.Text("general.architecture"); name != "" && name != "gemma3" {
		return nil, fmt.Errorf("it is %s, not Gemma 3", name)
	}
	m := &Model{settings: settings{
		NormConfig:  llm.NormConfig{Eps: float32(set.Number("gemma3.attention.layer_norm_rms_epsilon", 1e-6))},
		globalEvery: 6,
		localTheta:  set.Number("gemma3.rope.freq_base_swa", 1e4),
		globalTheta: set.Number("gemma3.rope.freq_base", 1e6),
		globalScale: set.Number("gemma3.rope.scaling.factor", 8),
		window:      int(set.Number("gemma3.attention.sliding_window", 1024)),
	}}
	if set.Meta["gemma3.rope.freq_base"] != nil && set.Meta["gemma3.rope.scaling.factor"] == nil {
		m.settings.globalScale = 1 // the file describes its RoPE, and the smallest models have no scaling
	}
	layers := int(set.Number("gemma3.block_count", 0))
	if prefix, ok := huggingFacePrefix(set); ok {
		if set.Tensors[prefix+"layers.0.layer_scalar"] != nil {
			return nil, errors.New("it is Gemma 4, as LTX-2.5 has it, and not Gemma 3")
		}
		var err error
		layers, err = m.settings.readConfig(set.Text("config"))
		if err != nil {
			return nil, err
		}
		m.settings.WeightOffset = 1 // Hugging Face stores each norm's weight minus 1
		rename(set.Tensors, prefix)
	}
	nn.Discard(set.Tensors, "output.weight", "lm_head.", "language_model.lm_head.",
		"vision_model.", "vision_tower.", "model.vision_tower.", "multi_modal_projector.", "model.multi_modal_projector.")
	if err := nn.Bind(set.Tensors, "", m); err != nil {
		return nil, err
	}
	if layers != 0 && layers != len(m.Layers) {
		return nil, fmt.Errorf("it has %d of its %d layers", len(m.Layers), layers)
	}
	s := &m.settings
	return m, cmp.Or(
		nn.CheckEpsilon(s.Eps),
		nn.CheckRoPETheta(s.localTheta, s.globalTheta),
		nn.CheckRange("RoPE scaling factor", 1, 1e6, s.globalScale),
		nn.CheckRange("sliding window", 1, 1<<24, s.window),
		nn.CheckRange("pattern of layers", 1, nn.MaxDepth, s.globalEvery),
	)
}

var ggufNames = strings.NewReplacer(append([]string{
	"post_attention_layernorm", "post_attention_norm", "pre_feedforward_layernorm", "ffn_norm", "post_feedforward_layernorm", "post_ffw_norm",
}, llm.GGUFNames...)...)

func rename(tensors nn.Tensors, prefix string) {
	for _, name := range slices.Collect(maps.Keys(tensors)) {
		own, ok := strings.CutPrefix(name, prefix)
		switch {
		case ok && own == "norm.weight":
			own = "output_norm.weight"
		case ok && (strings.HasPrefix(own, "layers.") || strings.HasPrefix(own, "embed_tokens.")):
			own = ggufNames.Replace(own)
		default:
			continue
		}
		tensors[own] = tensors[name]
		delete(tensors, name)
	}
}

// readConfig takes the settings from a config.json of transformers 4 or 5, and returns the number of layers.
func (s *settings) readConfig(text string) (int, error) {
	if text == "" {
		return 0, nil
	}
	type rope struct {
		Theta  float64 `json:"rope_theta"`
		Factor float64
	}
	type config struct {
		Text       *config  `json:"text_config"`
		Layers     int      `json:"num_hidden_layers"`
		Eps        float32  `json:"rms_norm_eps"`
		Window     int      `json:"sliding_window"`
		Pattern    int      `json:"sliding_window_pattern"`
		LayerTypes []string `json:"layer_types"`
		Theta      float64  `json:"rope_theta"`
		LocalTheta float64  `json:"rope_local_base_freq"`
		Scaling    rope     `json:"rope_scaling"`
		Rope       struct {
			Global rope `json:"full_attention"`
			Local  rope `json:"sliding_attention"`
		} `json:"rope_parameters"`
	}
	c := &config{}
	if err := nn.ReadConfig(text, c); err != nil {
		return 0, fmt.Errorf("its config.json cannot be read: %w", err)
	}
	c = cmp.Or(c.Text, c)
	s.Eps = cmp.Or(c.Eps, s.Eps)
	s.window = cmp.Or(c.Window, s.window)
	s.globalEvery = cmp.Or(slices.Index(c.LayerTypes, "full_attention")+1, c.Pattern, s.globalEvery)
	s.localTheta = cmp.Or(c.Rope.Local.Theta, c.LocalTheta, s.localTheta)
	s.globalTheta = cmp.Or(c.Rope.Global.Theta, c.Theta, s.globalTheta)
	s.globalScale = cmp.Or(c.Rope.Global.Factor, c.Scaling.Factor, 1)
	return c.Layers, nil
}
