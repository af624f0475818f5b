package weights

import (
	"fmt"
	"regexp"
)

const supportedAdapters = "reel applies LoRA, LoCon, LoKr, LoHa, DoRA and differences; use one of those, or merge this one into the model with its trainer"

// unsupportedAdapters detects kinds of update by the names of their tensors, in LyCORIS, PEFT and ComfyUI.
var unsupportedAdapters = []struct {
	kind string
	name *regexp.Regexp
}{
	{"BOFT", regexp.MustCompile(`\.boft_`)},
	{"OFT", regexp.MustCompile(`\.oft_`)},
	{"GLoRA", regexp.MustCompile(`\.[ab][12]\.weight$`)},
	{"IA3", regexp.MustCompile(`\.(on_input$|ia3_l)`)},
	{"T-LoRA", regexp.MustCompile(`\.lambda_layer$`)},
	{"AdaLoRA", regexp.MustCompile(`\.lora_E`)},
	{"VeRA", regexp.MustCompile(`\.vera_`)},
	{"FourierFT", regexp.MustCompile(`\.fourierft_`)},
	{"HRA", regexp.MustCompile(`\.hra_u`)},
	{"PEFT embedding LoRA", regexp.MustCompile(`\.lora_embedding_[AB]`)},
	{"replacement", regexp.MustCompile(`\.(set_weight|reshape_weight)$|\.modules_to_save\.`)},
	{"ControlNet", regexp.MustCompile(`^lora_controlnet$|^lllite_`)},
}

// besideUpdates matches the tensors that change no layer: textual inversions, and an alpha whose factors were pruned.
var besideUpdates = regexp.MustCompile(`^(bundle_emb\.|emb_params$|clip_[lg]$|string_to_param)|\.alpha$`)

// UnsupportedAdapter is an error if a part of the file is an update that reel cannot apply. The rest alone would give
// a result that the adapter was not trained for.
func (s *Set) UnsupportedAdapter(l *LoRA) error {
	for _, adapter := range unsupportedAdapters {
		for _, name := range l.Others {
			if !adapter.name.MatchString(name) {
				continue
			}
			kind := adapter.kind
			if t := s.Tensors[name]; kind == "OFT" && t != nil && len(t.Shape) == 4 { // LyCORIS names both alike
				kind = "BOFT"
			}
			return fmt.Errorf("%s: it holds %s updates, such as %q. %s", s.Path, kind, name, supportedAdapters)
		}
	}
	if method := s.adapterConfig().residualMethod(); method != "" {
		return fmt.Errorf("%s: it is a %s adapter, which needs changed base weights; save it as a plain LoRA with PEFT's "+
			"path_initial_model_for_weight_conversion", s.Path, method)
	}
	for _, name := range l.Others {
		if len(l.Updates) > 0 && s.Tensors[name] != nil && !besideUpdates.MatchString(name) {
			return fmt.Errorf("%s: its tensor %q is an update of an unknown kind. %s", s.Path, name, supportedAdapters)
		}
	}
	return nil
}
