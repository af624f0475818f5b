package pipeline

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

// With 8 tokens the first two layers get a low-rank term; the third is applied to the prompt embeddings, and is merged.
var loraLayers = map[string]string{
	"patchify_proj": "proj_in", "transformer_blocks.2.ff.net.0.proj": "", "transformer_blocks.1.attn2.to_v": "",
}

// mergedDemo has strength·Up·Down added to those weights.
func mergedDemo(t *testing.T, strength float32) Config {
	config := demoOnDisk()
	config.DiffusionModel = rewrite(t, map[string]string{config.DiffusionModel: ""}, func(w *ggml.Tensor) {
		layer := strings.TrimSuffix(w.Name, ".weight")
		if _, ok := loraLayers[layer]; !ok {
			return
		}
		d, u := loraFactors(t, layer)
		down, up := testgraph.Values(d), testgraph.Values(u)
		values := ggml.Reinterpret[float32](w.Data)
		in := w.Dim(1)
		for i := range values {
			for r := range 4 {
				values[i] += strength * up[i/in*4+r] * down[r*in+i%in]
			}
		}
	})
	return config
}

func TestAllSpellingsOfALoRAEqualMergedWeights(t *testing.T) {
	var notices string
	r := small()
	r.Preset = "distilled"
	r.Steps = 1
	want := denoised(t, open(t, mergedDemo(t, 0.5)), r)[models.VideoStream]
	config := demoOnDisk()
	config.Notice = func(text string) { notices += text }
	p := open(t, config)
	plain := denoised(t, p, r)[models.VideoStream]

	for _, c := range []struct {
		name, down, up string // * is the layer
		alpha          float32
		weights        []float64
	}{
		{"official", "diffusion_model.*.lora_A.weight", "diffusion_model.*.lora_B.weight", 0, []float64{0.5}},
		{"twice", "*.lora.down.weight", "*.lora.up.weight", 0, []float64{0.75, -0.25}},
		{"diffusers", "transformer.*.lora_A.weight", "transformer.*.lora_B.weight", 0, []float64{0.5}},
		{"adapter_model", "base_model.model.*.lora_A.default.weight", "base_model.model.*.lora_B.default.weight", 0, []float64{0.25}},
		{"kohya", "lora_unet_*.lora_down.weight", "lora_unet_*.lora_up.weight", 1, []float64{2}},
	} {
		tensors := map[string]*ggml.Tensor{}
		for layer, inDiffusers := range loraLayers {
			name := layer
			if c.name == "diffusers" && inDiffusers != "" {
				name = inDiffusers
			} else if c.alpha != 0 {
				name = strings.ReplaceAll(layer, ".", "_")
				tensors["lora_unet_"+name+".alpha"] = ggml.Const([]float32{c.alpha})
			}
			tensors[strings.Replace(c.down, "*", name, 1)], tensors[strings.Replace(c.up, "*", name, 1)] = loraFactors(t, layer)
		}
		path := saved(t, c.name+".safetensors", tensors)
		if err := os.WriteFile(filepath.Join(filepath.Dir(path), "adapter_config.json"), []byte(`{"r": 4, "lora_alpha": 8}`), 0o644); err != nil {
			t.Fatal(err)
		}
		changed := r
		for _, weight := range c.weights {
			changed.LoRAs = append(changed.LoRAs, LoRA{path, &weight})
		}
		testgraph.Near(t, c.name, denoised(t, p, changed)[models.VideoStream], want, 1e-5)
		if c.name == "official" {
			changed.LoRAs = nil
			changed.Prompt += " <LoRA: official : 0,5>"
			changed.LoRAFolder = filepath.Dir(path)
			testgraph.Near(t, "tag", denoised(t, p, changed)[models.VideoStream], want, 1e-5)
		}
	}
	after := denoised(t, p, r)[models.VideoStream]
	if !slices.Equal(after, plain) || slices.Equal(plain, want) || notices != "" || p.extras.Len() > 0 {
		t.Errorf("the LoRAs left something behind, or changed nothing; notices %q", notices)
	}
}

func TestLoRAKeysThatMatchNothing(t *testing.T) {
	var notices string
	p := open(t, Config{Backend: "cpu", Notice: func(text string) { notices += text }})
	plan := func(tensors map[string]*ggml.Tensor) error {
		_, err := p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: saved(t, "l.safetensors", tensors)}}})
		return err
	}
	down, up := loraFactors(t, "proj_out")
	tensors := map[string]*ggml.Tensor{"elsewhere.lora_A.weight": down, "elsewhere.lora_B.weight": up}
	wantError(t, plan(tensors), ErrModel, "none of its keys", "elsewhere")
	tensors["proj_out.lora_A.weight"] = down
	wantError(t, plan(tensors), ErrModel, "not both there")
	tensors["proj_out.lora_B.weight"] = seeded.Tensor("", 7, 4)
	wantError(t, plan(tensors), ErrModel, "[7 4]", "trained for this")
	tensors["proj_out.lora_B.weight"], tensors["bundle_emb.fox"] = up, up
	err := plan(tensors)
	if err != nil || !strings.Contains(notices, `2 of its keys match nothing and are left out, such as ["elsewhere" "bundle_emb.fox"]`) {
		t.Errorf("%v; notices %q", err, notices)
	}
}

func TestALoRAIsFoundByNameInTheModelsFolder(t *testing.T) {
	config := demoOnDisk()
	lora := testenv.Must(os.ReadFile(demoLoRA(t, "l.safetensors", "proj_out", nil)))(t)
	config.Model = t.TempDir()
	at := func(name string) string { return filepath.Join(config.Model, "loras", name+".safetensors") }
	for _, name := range []string{"top", "a/top", "a/b/deep", "a/twice", "c/twice"} {
		if err := os.MkdirAll(filepath.Dir(at(name)), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(at(name), lora, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	p := open(t, config)
	for name, want := range map[string]string{
		"top.safetensors": at("top"), "deep": at("a/b/deep"), "c/twice": at("c/twice"), "absent": "absent", "../loras/top": "../loras/top",
	} {
		r := Request{LoRAs: []LoRA{{Path: name}}, Hires: &Hires{LoRAs: []LoRA{{Path: name}}}}
		got := testenv.Must(p.Resolve(r))(t)
		if got.LoRAs[0].Path != want || got.Hires.LoRAs[0].Path != want || r.LoRAs[0].Path != name || r.Hires.LoRAs[0].Path != name {
			t.Errorf("%s gives %s and %s, or the caller's request has changed", name, got.LoRAs[0].Path, got.Hires.LoRAs[0].Path)
		}
	}
	testenv.Must(p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: "deep"}}}))(t)
	wantError(t, errorOf(p.Resolve(Request{LoRAs: []LoRA{{Path: "twice"}}})), ErrRequest, at("a/twice"), at("c/twice"))
}

func TestAnErrorInALoRASaysWhichFile(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	good := demoLoRA(t, "good.safetensors", "proj_out", nil)
	for _, bad := range []string{"absent.safetensors", demoVAE} {
		_, err := p.Plan(t.Context(), Request{LoRAs: []LoRA{{Path: good}, {Path: bad}}})
		wantError(t, err, ErrModel)
		inFile, ok := errors.AsType[*fault.FileError](err)
		if !ok || inFile.Path != bad {
			t.Errorf("%s gives %#v", bad, err)
		}
	}
}
