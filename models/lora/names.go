package lora

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// wrappers are the words that trainers and loaders put before a layer's name, in any order: kohya's and musubi's
// "lora_unet_model_", SimpleTuner's "lycoris_", PEFT's "base_model.model.", ComfyUI's "text_encoders.clip_l.transformer."
// and so on. Some name the part. Of two that start alike, the longer comes first.
var wrappers = []struct {
	word string
	part models.Part
}{
	{"unet_", models.Diffusion}, {"diffusion_model_", models.Diffusion}, {"dit_", models.Diffusion}, {"velocity_model_", models.Diffusion},

	{"text_encoder_2_", models.TextEncoder2}, {"te2_", models.TextEncoder2}, {"clip_g_", models.TextEncoder2},
	{"te3_", models.TextEncoder2}, {"t5xxl_", models.TextEncoder2},

	{"text_encoder_1_", models.TextEncoder}, {"text_encoder_", models.TextEncoder}, {"te1_", models.TextEncoder}, {"te_", models.TextEncoder},
	{"clip_l_", models.TextEncoder}, {"clip_h_", models.TextEncoder}, {"cond_stage_model_", models.TextEncoder},
	{"llm_", models.TextEncoder}, {"qwen3_4b_", models.TextEncoder}, {"qwen3_8b_", models.TextEncoder}, {"gemma3_12b_", models.TextEncoder},

	{"lora_", ""}, {"lycoris_", ""}, {"base_model_", ""}, {"model_", ""}, {"module_", ""}, {"pipe_", ""}, {"transformer_", ""},
	{"text_encoders_", ""}, {"text_model_", ""}, {"language_model_", ""}, {"_", ""},
}

const maxWrappers = 8

// flatten spells a name with underscores, as kohya does, and without what diffusers and torch.compile put inside it.
var flatten = strings.NewReplacer(
	"_orig_mod.", "", "_orig_mod_", "", ".processor.to_out", "_to_out_0", ".processor.", "_", ".", "_",
).Replace

// index finds a file's updates by the names of the model's layers.
type index map[string][]entry

type entry struct {
	name string      // in the file
	part models.Part // "" if the name does not tell
}

// newIndex indexes each name after stripping none, one and more of its wrappers, since a layer's own name may start
// with such a word too, as "transformer_blocks" does.
func newIndex(file *weights.LoRA) index {
	all := index{}
	for _, name := range slices.Sorted(maps.Keys(file.Updates)) {
		rest := flatten(name)
		e := entry{name: name}
		for range maxWrappers + 1 {
			all[rest] = append(all[rest], e)
			word, part := wrapperOf(rest)
			if word == "" {
				break
			}
			rest = rest[len(word):]
			if part != "" {
				e.part = part
			}
		}
	}
	return all
}

func wrapperOf(name string) (word string, part models.Part) {
	for _, w := range wrappers {
		if strings.HasPrefix(name, w.word) {
			return w.word, w.part
		}
	}
	return "", ""
}

// of returns the file's names for a layer. A name without a part belongs to the diffusion model or the first text
// encoder, which have no layer name in common.
func (all index) of(layer models.Layer) (names []string) {
	for _, name := range layer.Names {
		for _, e := range all[flatten(name)] {
			if e.part == layer.Part || (e.part == "" && layer.Part != models.TextEncoder2) {
				names = append(names, e.name)
			}
		}
	}
	return names
}

// underUnknownPrefix gives the first of a file's names that ends in the name of a layer in a numbered block, or "".
// Leaving that update out would apply the file in part. A text encoder's vision tower has such names, and is never run.
func underUnknownPrefix(unmatched []string, layers []models.Layer) string {
	if len(unmatched) == 0 {
		return ""
	}
	known := map[string]bool{}
	for _, layer := range layers {
		for _, name := range layer.Names {
			known[flatten(name)] = numbered.MatchString(name)
		}
	}
	for _, name := range unmatched {
		rest := flatten(name)
		for range 2 * maxWrappers {
			if known[rest] && !strings.Contains(name, "vision") {
				return name
			}
			_, rest, _ = strings.Cut(rest, "_")
		}
	}
	return ""
}

var numbered = regexp.MustCompile(`(block|layer)s\.\d+\.`)
