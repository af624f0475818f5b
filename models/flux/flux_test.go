package flux

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// loadAs loads the real files' shapes, with a transformer of that name.
func loadAs(t *testing.T, name string, change func(transformer nn.Tensors)) (*model, error) {
	sets, parts := testenv.Must(Family().Benchmarks[0].Files(true))(t), map[models.Part]*weights.Set{}
	sets[0].Path = name
	if change != nil {
		change(sets[0].Tensors)
	}
	for _, set := range sets {
		for _, part := range detect(set) {
			parts[part] = set
		}
	}
	m, err := load(parts)
	if err != nil {
		return nil, err
	}
	return m.(*model), nil
}

func TestPresetsFollowTheTensorsAndTheName(t *testing.T) {
	for name, want := range map[string]string{
		"flux1-dev-Q8_0.gguf": "dev", "FLUX.1-Krea-dev": "dev", "flux1-dev-kontext_fp8_scaled.safetensors": "kontext",
		"my_mix.safetensors": "dev kontext", "flux1-dev-without-guidance": "schnell",
	} {
		m := testenv.Must(loadAs(t, name, func(transformer nn.Tensors) {
			if want == "schnell" {
				nn.Discard(transformer, "guidance_in.")
			}
		}))(t)
		var got []string
		for _, preset := range m.Presets() {
			got = append(got, preset.Name)
		}
		if strings.Join(got, " ") != want || m.Spec().Has(models.RoleReference) != strings.Contains(want, "kontext") {
			t.Errorf("%s has the presets %v, and takes %v", name, got, m.Spec().Inputs)
		}
	}
}

// The sizes are those that diffusers' FluxKontextPipeline picks.
func TestReferencesGetATrainedSize(t *testing.T) {
	m := testenv.Must(loadAs(t, "kontext", nil))(t)
	for own, want := range map[[2]int][2]int{{90, 60}: {1248, 832}, {1080, 1920}: {752, 1392}, {500, 500}: {1024, 1024}, {9000, 10}: {1568, 672}} {
		if got := m.ReferenceSize(models.Size{Width: own[0], Height: own[1]}, 0); got.Width != want[0] || got.Height != want[1] {
			t.Errorf("%v becomes %v", own, got)
		}
	}
}

func TestBuiltInVocabularyIsT5s(t *testing.T) {
	var cases []struct {
		Prompt string
		IDs    []int32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("../encoders/t5/testdata/trained.json"))(t), &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	m := testenv.Must(loadAs(t, "dev", nil))(t)
	for _, c := range cases {
		if got := m.Tokenize(c.Prompt).IDs; !slices.Equal(got, append(c.IDs, make([]int32, 512-len(c.IDs))...)) {
			t.Errorf("%q has the ids %v", c.Prompt, got[:len(c.IDs)])
		}
	}
	if long := m.Tokenize(strings.Repeat("cat ", 600)); long.Dropped != 601-512 || long.IDs[511] != 1 || long.Pooled[76] != 49407 {
		t.Errorf("a long prompt gives %+v", long)
	}
}

func TestIncompleteFilesAndOtherModelsLoRAsAreRefused(t *testing.T) {
	for want, change := range map[string]func(nn.Tensors){
		"single_blocks.0.linear2.bias is missing": func(all nn.Tensors) { delete(all, "single_blocks.0.linear2.bias") },
		"lacks a modulation":                      func(all nn.Tensors) { nn.Discard(all, "double_blocks.0.txt_mod.") },
		"single-stream blocks are missing":        func(all nn.Tensors) { nn.Discard(all, "single_blocks.") },
		"qkv.weight has the shape [9215 3072]":    func(all nn.Tensors) { all["double_blocks.0.img_attn.qkv.weight"].Shape[0]-- },
		"the block before that of":                func(all nn.Tensors) { all["single_blocks.2.norm.key_norm.scale"] = all["img_in.bias"] },
	} {
		if _, err := loadAs(t, "dev", change); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	m := testenv.Must(loadAs(t, "dev", nil))(t)
	for layer, fits := range map[string]bool{"transformer.transformer_blocks.0.attn.to_q": true, "lora_unet_transformer_blocks_59_attn_to_q": false} {
		if err := m.FitLoRA(nil, &weights.LoRA{Updates: map[string]weights.Update{layer: {}}}); (err == nil) != fits {
			t.Errorf("%s: %v", layer, err)
		}
	}
}
