package clip

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/reel/reel/nn"
)

// wrappers are the module names that programs put between an encoder's prefix and its own names.
var wrappers = []string{"transformer.text_model.", "text_model.", "transformer.", "model.", ""}

// Find reports whether an encoder lies under the prefix, and gives its width.
func Find(tensors nn.Tensors, prefix string) (width int, ok bool) {
	for _, wrapper := range wrappers {
		at := prefix + wrapper
		t := cmp.Or(tensors[at+"embeddings.position_embedding.weight"], tensors[at+"positional_embedding"])
		if t != nil && t.Len()%ChunkLength == 0 {
			return t.Len() / ChunkLength, true
		}
	}
	return 0, false
}

// ownNames drops the wrappers, and turns OpenCLIP's names into transformers'.
var ownNames = strings.NewReplacer(
	"transformer.resblocks.", "encoder.layers.", "transformer.", "", "text_model.", "", "model.", "", "embeddings.", "",
	"positional_embedding", "position_embedding.weight", "ln_final.", "final_layer_norm.",
	".ln_1.", ".layer_norm1.", ".ln_2.", ".layer_norm2.", ".c_fc.", ".fc1.", ".c_proj.", ".fc2.",
	"in_proj_", "in_proj.", ".attn.", ".self_attn.",
	"text_projection.", "text_projection.", "text_projection", "transposed_projection", "vision_model.", "visual.",
)

type settings struct {
	Activation string `json:"hidden_act"`
	Heads      int    `json:"num_attention_heads"`
	Layers     int    `json:"num_hidden_layers"`
}

const usualHeadSize = 64 // of every published CLIP

// Load binds the encoder under the prefix, and removes its weights from tensors. config is transformers' config.json,
// or "". Without one, nothing in a file tells OpenAI's quick GELU from OpenCLIP's exact one, so quickGELU decides.
func Load(tensors nn.Tensors, prefix, config string, quickGELU bool) (*Encoder, error) {
	e := &Encoder{}
	nn.Rename(tensors, prefix, ownNames)
	nn.Discard(tensors, prefix+"position_ids", prefix+"logit_scale", prefix+"attn_mask", prefix+"visual")
	if err := nn.Bind(tensors, prefix, e); err != nil {
		return nil, err
	}
	if len(e.Tokens.Shape) != 2 {
		return nil, fmt.Errorf("%s has the shape %v", e.Tokens.Name, e.Tokens.Shape)
	}
	s := settings{Heads: max(1, e.Width()/usualHeadSize), Layers: len(e.Layers)}
	if err := nn.ReadConfig(config, &s); err != nil {
		return nil, fmt.Errorf("the text encoder's config cannot be read (%w)", err)
	}
	switch {
	case s.Layers != len(e.Layers):
		return nil, fmt.Errorf("the text encoder has %d of its %d layers", len(e.Layers), s.Layers)
	case s.Heads < 1 || e.Width()%s.Heads != 0:
		return nil, fmt.Errorf("the text encoder's width of %d does not make %d heads", e.Width(), s.Heads)
	case s.Activation != "" && s.Activation != "gelu" && s.Activation != "quick_gelu":
		return nil, fmt.Errorf("the text encoder's hidden_act is %q", s.Activation)
	}
	for i, l := range e.Layers {
		if l.Fused == nil && (l.Query == nil || l.Key == nil || l.Value == nil) {
			return nil, fmt.Errorf("layer %d of the text encoder lacks its queries, keys or values", i)
		}
	}
	e.heads = s.Heads
	e.quickGELU = s.Activation == "quick_gelu" || (s.Activation == "" && quickGELU)
	return e, nil
}
