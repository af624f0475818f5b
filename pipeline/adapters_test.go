package pipeline

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// demoLoRA saves a LoRA of one layer of the demo, with any metadata.
func demoLoRA(t *testing.T, name, layer string, meta map[string]string) string {
	down, up := loraFactors(t, layer)
	down.Name, up.Name = "diffusion_model."+layer+".lora_A.weight", "diffusion_model."+layer+".lora_B.weight"
	file := testenv.Must(os.Create(filepath.Join(t.TempDir(), name)))(t)
	if err := errors.Join(weights.WriteSafetensors(file, []*ggml.Tensor{down, up}, meta), file.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

// fineTuned changes the tensors whose names start with a key of prefixes. It adds twice the differences to the
// adapter, under that key's value, as ComfyUI saves them.
func fineTuned(tensors, adapter map[string]*ggml.Tensor, prefixes map[string]string) map[string]*ggml.Tensor {
	changed := map[string]*ggml.Tensor{}
	for name, old := range tensors {
		changed[name] = old
		for prefix, inAdapter := range prefixes {
			rest, ok := strings.CutPrefix(name, prefix)
			if !ok {
				continue
			}
			values := testgraph.Values(old)
			difference := testgraph.Values(seeded.Tensor(name+"!", old.Shape...))
			for i := range values {
				difference[i] /= 8
				values[i] += difference[i] / 2
			}
			key := strings.TrimSuffix(rest, ".weight") + ".diff"
			if layer, isBias := strings.CutSuffix(rest, ".bias"); isBias {
				key = layer + ".diff_b"
			}
			changed[name] = ggml.Const(values, old.Shape...)
			adapter[inAdapter+key] = ggml.Const(difference, old.Shape...)
		}
	}
	return changed
}

func TestDifferencesReachEveryTensorOfEveryFamily(t *testing.T) {
	for family, prepare := range map[string]func(adapter map[string]*ggml.Tensor) (base, tuned Config){
		"LTX": func(adapter map[string]*ggml.Tensor) (base, tuned Config) {
			base, tuned = demoOnDisk(), demoOnDisk()
			tune := func(path, prefix string) string {
				return saved(t, "distilled.safetensors", fineTuned(readFile(t, path).Tensors, adapter, map[string]string{"": prefix}))
			}
			tuned.DiffusionModel = tune(base.DiffusionModel, "diffusion_model.")
			tuned.TextProjection = tune(base.TextProjection, "text_encoders.")
			return base, tuned
		},
		"SD 2": func(adapter map[string]*ggml.Tensor) (base, tuned Config) {
			tensors := seeded.Set(t, sdData, "sd2").Tensors
			changed := fineTuned(tensors, adapter, map[string]string{"unet.": "unet.", "text_encoder.": "text_encoder."})
			return Config{Model: seeded.Folder(t, tensors, sdData+"sd2.json")}, Config{Model: seeded.Folder(t, changed, sdData+"sd2.json")}
		},
		"SDXL": func(adapter map[string]*ggml.Tensor) (base, tuned Config) {
			tensors := seeded.Set(t, sdData, "sdxl").Tensors
			changed := fineTuned(tensors, adapter, map[string]string{
				"model.diffusion_model.": "diffusion_model.", "conditioner.embedders.0.transformer.text_model.e": "text_encoders.clip_l.transformer.text_model.e",
				"conditioner.embedders.1.model.ln_final": "lora_te2_text_model_final_layer_norm",
			})
			return Config{Model: sdFile(t, tensors, "")}, Config{Model: sdFile(t, changed, "")}
		},
		"Z-Image": func(adapter map[string]*ggml.Tensor) (base, tuned Config) {
			_, base = zImageFiles(t) // whose qkv is fused, while the adapter has diffusers' names
			changed := fineTuned(seeded.Set(t, zImageData, "miniature").Tensors, adapter,
				map[string]string{"transformer.": "transformer.", "text_encoder.": "text_encoders.qwen3_4b.transformer."})
			return base, Config{Model: seeded.Folder(t, changed, zImageData+"configs.json")}
		},
	} {
		adapter := map[string]*ggml.Tensor{}
		base, tuned := prepare(adapter)
		result := func(config Config, loras ...LoRA) []float32 {
			config.Backend = "cpu"
			config.Precision = PrecisionF32
			config.Notice = func(text string) { t.Errorf("%s: %s", family, text) }
			r := Request{Prompt: "a red ball", Width: 64, Height: 64, Frames: 1, Steps: 1, LoRAs: loras}
			return denoised(t, open(t, config), r)[models.VideoStream]
		}
		testgraph.Near(t, family, result(base, LoRA{saved(t, "tune.safetensors", adapter), new(0.5)}), result(tuned), 1e-4)
	}
}

func TestAdaptersThatCannotBeAppliedWholeAreRefused(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	plan := func(path string) error { return errorOf(p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: path}}})) }
	down, up := loraFactors(t, "proj_out")
	square := seeded.Tensor("", 2, 2)
	for want, others := range map[string]map[string]*ggml.Tensor{
		"holds OFT":             {"a.oft_blocks": seeded.Tensor("", 2, 2, 2)},
		"holds BOFT":            {"a.oft_blocks": seeded.Tensor("", 2, 2, 2, 2)},
		"holds GLoRA":           {"a.a1.weight": square, "a.a2.weight": square, "a.b1.weight": square, "a.b2.weight": square},
		"holds IA3":             {"a.weight": square, "a.on_input": ggml.Const([]float32{1})},
		"holds AdaLoRA":         {"proj_out.lora_E": square},
		"holds replacement":     {"a.set_weight": square},
		"of an unknown kind":    {"proj_out.new_factor": square},
		"LoRA factors of a are": {"a.dora_scale": square},
		"LoKr factors of a are": {"a.lokr_w1": square, "a.lokr_w2_a": square},
		"LoHa factors of a are": {"a.hada_w1_a": square, "a.hada_w1_b": square},
		"DoRA scale":            {"proj_out.dora_scale": seeded.Tensor("", 1001, 1)},
		"several adapters":      {"proj_out.lokr_w1": square, "proj_out.lokr_w2": square},
	} {
		others["proj_out.lora_A.weight"], others["proj_out.lora_B.weight"] = down, up
		wantError(t, plan(saved(t, "l.safetensors", others)), ErrModel, want)
	}
	wantError(t, plan(saved(t, "l.safetensors", map[string]*ggml.Tensor{"a.oft_R.weight": square})), ErrModel, "holds OFT")
	pissa := map[string]string{"lora_adapter_metadata": `{"transformer.init_lora_weights": "pissa_niter_4"}`}
	wantError(t, plan(demoLoRA(t, "l.safetensors", "proj_out", pissa)), ErrModel, "PiSSA")
}

func TestAnICLoRANeedsAReferenceVideo(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	plan := func(path string) error { return errorOf(p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: path}}})) }
	wantError(t, plan(demoLoRA(t, "l.safetensors", "proj_out", map[string]string{"reference_downscale_factor": "2"})), ErrModel, "reference video")
	wantError(t, plan(demoLoRA(t, "ltx-2-19b-IC-LoRA-canny.safetensors", "proj_out", nil)), ErrModel, "reference video")
	if err := plan(demoLoRA(t, "comic-lora.safetensors", "proj_out", nil)); err != nil {
		t.Error(err)
	}
}
