package gemma

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reel/reel/models/encoders/llm"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// inPipeline starts the names of a text encoder that is part of a diffusers folder.
const inPipeline = "text_encoder."

// huggingFacePrefix finds the text model among the layouts that versions of transformers have saved.
func huggingFacePrefix(set *weights.Set) (string, bool) {
	var prefixes []string
	for _, prefix := range []string{"language_model.model.", "model.language_model.", "model.", ""} {
		prefixes = append(prefixes, prefix, inPipeline+prefix)
	}
	return nn.Prefix(set.Tensors, "layers.0.pre_feedforward_layernorm.weight", prefixes...)
}

// Detect reports whether the weights are a Gemma's.
func Detect(set *weights.Set) bool {
	_, ok := huggingFacePrefix(set)
	return ok || set.Tensors["blk.0.post_ffw_norm.weight"] != nil
}

// IsGemma4 reports whether they are Gemma 4's.
func IsGemma4(set *weights.Set) bool {
	prefix, _ := huggingFacePrefix(set)
	return set.Tensors[prefix+"layers.0.layer_scalar"] != nil || set.Tensors["blk.0.layer_output_scale.weight"] != nil
}

// notForText are the output head, and the networks for images and audio.
var notForText = []string{
	"output.weight", "lm_head.", "language_model.lm_head.", "vision_model.", "vision_tower.", "vision_embedder.",
	"embed_vision.", "embed_audio.", "multi_modal_projector.", "audio_projector.",
}

// Load binds the model's tensors and removes them from the set. Settings that the metadata lacks are the 12B model's.
func Load(set *weights.Set) (*Model, error) {
	prefix, fromHuggingFace := huggingFacePrefix(set)
	gemma4 := fromHuggingFace && IsGemma4(set)
	if name := set.Text("general.architecture"); name != "" && name != "gemma3" && !gemma4 {
		return nil, fmt.Errorf("it is %s, not Gemma 3", name)
	}
	m := &Model{settings: settings{
		NormConfig:     llm.NormConfig{Eps: float32(set.Number("gemma3.attention.layer_norm_rms_epsilon", 1e-6))},
		gemma4:         gemma4,
		globalEvery:    6,
		localTheta:     set.Number("gemma3.rope.freq_base_swa", 1e4),
		globalTheta:    set.Number("gemma3.rope.freq_base", 1e6),
		globalScale:    set.Number("gemma3.rope.scaling.factor", 8),
		globalFraction: 1,
		window:         int(set.Number("gemma3.attention.sliding_window", 1024)),
	}}
	s := &m.settings
	if set.Meta["gemma3.rope.freq_base"] != nil && set.Meta["gemma3.rope.scaling.factor"] == nil {
		s.globalScale = 1 // the file describes its RoPE, and the smallest models have no scaling
	}
	if gemma4 {
		s.globalScale, s.globalFraction = 1, 0.25
	} else if fromHuggingFace {
		s.WeightOffset = 1 // Hugging Face stores each of Gemma 3's norm weights minus 1
	}
	layers, root := int(set.Number("gemma3.block_count", 0)), ""
	if fromHuggingFace {
		config := cmp.Or(set.Text("gemma_config"), set.Text("config"))
		if strings.HasPrefix(prefix, inPipeline) {
			root, config = inPipeline, set.Text("text_encoder/config.json")
		}
		var err error
		layers, err = s.readConfig(config)
		if err != nil {
			return nil, err
		}
		rename(set.Tensors, prefix)
	}
	for _, name := range notForText {
		nn.Discard(set.Tensors, root+name, root+"model."+name)
	}
	if err := nn.CheckRange("pattern of layers", 1, nn.MaxDepth, s.globalEvery); err != nil {
		return nil, err
	}
	if gemma4 {
		s.completeGemma4(set)
	}
	if err := nn.Bind(set.Tensors, "", m); err != nil {
		return nil, err
	}
	if layers != 0 && layers != len(m.Layers) {
		return nil, fmt.Errorf("it has %d of its %d layers", len(m.Layers), layers)
	}
	if i := slices.IndexFunc(m.Layers, func(l layer) bool { return (l.Scalar != nil) != gemma4 }); i >= 0 {
		return nil, fmt.Errorf("its layers 0 and %d differ in having a layer_scalar", i)
	}
	return m, cmp.Or(
		nn.CheckEpsilon(s.Eps),
		nn.CheckRoPETheta(s.localTheta, s.globalTheta),
		nn.CheckRange("RoPE scaling factor", 1, 1e6, s.globalScale),
		nn.CheckRange("sliding window", 1, 1<<24, s.window),
		nn.CheckRange("partial rotary factor", 0, 1, s.globalFraction),
	)
}

// completeGemma4 notes its last layer, which is always global. It gives the keys' projection to the values of each
// global layer that has none for them.
func (s *settings) completeGemma4(set *weights.Set) {
	name := func(layer int, kind string) string { return fmt.Sprintf("blk.%d.attn_%s.weight", layer, kind) }
	for set.Tensors[name(s.lastGlobal, "k")] != nil {
		s.lastGlobal++
	}
	if set.Undecodable() != nil { // a projection that is there may look missing
		return
	}
	for i := range s.lastGlobal {
		if s.isGlobal(i) && set.Tensors[name(i, "v")] == nil {
			set.Tensors[name(i, "v")] = set.Tensors[name(i, "k")]
		}
	}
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
		Theta    float64 `json:"rope_theta"`
		Factor   float64
		Fraction float64 `json:"partial_rotary_factor"`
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
	s.globalEvery, s.layerTypes = cmp.Or(c.Pattern, s.globalEvery), c.LayerTypes
	s.globalFraction = cmp.Or(c.Rope.Global.Fraction, s.globalFraction)
	s.localTheta = cmp.Or(c.Rope.Local.Theta, c.LocalTheta, s.localTheta)
	s.globalTheta = cmp.Or(c.Rope.Global.Theta, c.Theta, s.globalTheta)
	s.globalScale = cmp.Or(c.Rope.Global.Factor, c.Scaling.Factor, 1)
	return c.Layers, nil
}
