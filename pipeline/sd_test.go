package pipeline

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// The miniatures and diffusers' results for them come from tools/sd_values.py.
const sdData = "../models/sd/testdata/"

func sdFile(t *testing.T, tensors map[string]*ggml.Tensor, prefix string) string {
	return seeded.Write(t, filepath.Join(t.TempDir(), "miniature.safetensors"), tensors, prefix)
}

func sdMiniature(t *testing.T, name string) string {
	tensors := seeded.Set(t, sdData, name).Tensors
	switch name {
	case "sd2", "lcm":
		return seeded.Folder(t, tensors, sdData+name+".json")
	case "tiny":
		empty := &ggml.Tensor{Type: ggml.F32, Shape: []int{0}}
		tensors["v_pred"], tensors["ztsnr"] = empty, empty
	}
	return sdFile(t, tensors, "")
}

func sdLoRA(t *testing.T, name string) string {
	tensors := seeded.Set(t, sdData, name+"-lora").Tensors
	for key := range tensors {
		if strings.HasSuffix(key, ".alpha") {
			tensors[key] = ggml.Const([]float32{2})
		}
	}
	return sdFile(t, tensors, "")
}

func sdRequest() Request {
	return Request{
		Prompt: "a lovely cat on a red sofa", NegativePrompt: new("blurry, dark"),
		Width: 72, Height: 48, Steps: 4, Seed: 7, RNG: "cpu", Sampler: "euler",
	}
}

func TestStableDiffusionMatchesDiffusers(t *testing.T) {
	source, mask := readPNG(t, sdData+"source.png"), readPNG(t, sdData+"mask.png")
	for name, cases := range map[string][]string{
		"sd1":  {"text", "ancestral", "image", "inpaint", "lora", "long"},
		"sd2":  {"text", "ancestral", "image", "inpaint", "lora", "karras"},
		"sdxl": {"text", "ancestral", "image", "inpaint", "lora", "long", "no-negative"},
		"tiny": {"text"},
		"lcm":  {"text"},
	} {
		t.Run(name, func(t *testing.T) {
			path := sdMiniature(t, name)
			onEveryDevice(t, func(t *testing.T, device Device) {
				if strings.Contains(device.Description, "software") && name != "lcm" && !testenv.Slow() {
					t.Skip("software drivers take minutes for this; set REEL_TEST_SLOW")
				}
				p := open(t, Config{Model: path, Backend: device.Name, Precision: PrecisionF32, Notice: failOnNotice(t)})
				for _, c := range cases {
					r := sdRequest()
					if name == "lcm" {
						r.NegativePrompt, r.Sampler = nil, ""
					}
					switch c {
					case "ancestral":
						r.Sampler = ""
					case "karras":
						r.Schedule = "karras"
					case "image":
						r.Image, r.Strength = source, new(0.5)
					case "inpaint":
						r.Image, r.Mask = source, mask
					case "lora":
						r.LoRAs = []LoRA{{Path: sdLoRA(t, name), Weight: new(0.3)}}
					case "long":
						r.Prompt = "a (lovely (cat:1.5)) [sofa] BREAK " + strings.Repeat("red ", 76)
						r.ClipSkip = map[string]int{"sd1": 2, "sdxl": 3}[name]
					case "no-negative":
						r.NegativePrompt = nil
					}
					checkImage(t, p, r, sdData+name+"-"+c)
				}
			})
		})
	}
}

// Guidance between an empty prompt and itself changes nothing, and from zeros it does.
func TestSDXLFolderSaysWhetherNoNegativePromptIsZeros(t *testing.T) {
	folder, r := sdMiniature(t, "lcm"), sdRequest()
	r.Prompt, r.NegativePrompt, r.Steps = "", nil, 1
	latent := func(scale float64) []float32 {
		r.Guidance.CFG = &scale
		return denoised(t, open(t, Config{Model: folder, Backend: "cpu", Precision: PrecisionF32}), r)[0]
	}
	fromZeros, path := latent(5), filepath.Join(folder, "model_index.json")
	index := strings.Replace(contentOf(t, path), `empty_prompt":true`, `empty_prompt":false`, 1)
	if err := os.WriteFile(path, []byte(index), 0o666); err != nil {
		t.Fatal(err)
	}
	fromText := latent(5)
	testgraph.Near(t, "latent", fromText, latent(1), 1e-5)
	if slices.Equal(fromZeros, fromText) {
		t.Error("the setting changes nothing")
	}
}

func TestStableDiffusionStaysCloseAtTheUsualPrecision(t *testing.T) {
	for _, name := range []string{"sd1", "sdxl"} {
		path := sdMiniature(t, name)
		onEveryDevice(t, func(t *testing.T, device Device) {
			if strings.Contains(device.Description, "software") {
				t.Skip("without matrix hardware the usual precision is F32")
			}
			clip := testenv.Must(open(t, Config{Model: path, Backend: device.Name}).Generate(t.Context(), sdRequest()))(t)
			quality := psnr(t, clip.Frames[0], readPNG(t, sdData+name+"-text.png"))
			if t.Logf("%s: %.1f dB", name, quality); quality < 32 { // another prompt gives 21
				t.Error("the image is not within 32 dB of diffusers'")
			}
		})
	}
}

func TestStableDiffusionRefusesFilesThatDoNotGoTogether(t *testing.T) {
	sd1, sdxl := seeded.Set(t, sdData, "sd1").Tensors, seeded.Set(t, sdData, "sdxl").Tensors
	whole, cut := sdFile(t, sd1, ""), sdFile(t, sd1, "")
	if err := os.Truncate(cut, testenv.Must(os.Stat(cut))(t).Size()/2); err != nil {
		t.Fatal(err)
	}
	unet, vae := sdFile(t, sdxl, "model.diffusion_model."), sdFile(t, sdxl, "first_stage_model.")
	l, g := sdFile(t, sdxl, "conditioner.embedders.0."), sdFile(t, sdxl, "conditioner.embedders.1.")
	for want, config := range map[string]Config{
		"cut off":                           {Model: cut},
		"s text encoder was not given":      {DiffusionModel: unet, VAE: vae},
		"second text encoder was not given": {DiffusionModel: unet, VAE: vae, TextEncoder: l},
		"VAE was not given":                 {DiffusionModel: unet, TextEncoder: l, TextEncoder2: g},
		"has no text_projection":            {DiffusionModel: unet, VAE: vae, TextEncoder: g, TextEncoder2: l},
		"only SDXL has a second":            {Model: whole, TextEncoder2: g},
		"128 values":                        {Model: whole, TextEncoder: g},
	} {
		config.Backend = "cpu"
		if _, err := Open(t.Context(), config); !errors.Is(err, ErrModel) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
