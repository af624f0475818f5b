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
)

// The expected images are those of diffusers' pipelines; see tools/z_image.py.
const zImageData = "../models/zimage/testdata/"

// zImageFiles stores the miniature as a diffusers folder, and as the three files that ComfyUI has.
func zImageFiles(t *testing.T) (folder, split Config) {
	tensors, in := seeded.Set(t, zImageData, "miniature").Tensors, t.TempDir()
	original := seeded.Regrouped(t, tensors, zImageData+"single_files.json", "transformer.", "")
	return Config{Model: seeded.Folder(t, tensors, zImageData+"configs.json")}, Config{
		DiffusionModel: seeded.Write(t, filepath.Join(in, "z_image_turbo.safetensors"), original, ""),
		TextEncoder:    seeded.Write(t, filepath.Join(in, "qwen.safetensors"), tensors, "text_encoder."),
		VAE:            seeded.Write(t, filepath.Join(in, "ae.safetensors"), tensors, "vae."),
	}
}

func zImageRequests(t *testing.T) map[string]Request {
	prompts, requests := readFile(t, zImageData+"step.safetensors"), map[string]Request{}
	lora := func(name string) []LoRA {
		path := seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), seeded.Set(t, zImageData, name).Tensors, "")
		return []LoRA{{Path: path, Weight: new(0.5)}}
	}
	source := readPNG(t, zImageData+"source.png")
	for name, r := range map[string]Request{
		"text":       {},
		"image":      {Image: source, Strength: new(0.5)},
		"inpaint":    {Image: source, Strength: new(0.5), Mask: readPNG(t, zImageData+"mask.png")},
		"split-lora": {LoRAs: lora("split-lora")},
		"fused-lora": {LoRAs: lora("fused-lora")},
		"base":       {Preset: "base", NegativePrompt: new(prompts.Text("negative_prompt"))},
	} {
		r.Prompt, r.Width, r.Height, r.Steps, r.Seed, r.RNG = prompts.Text("prompt"), 80, 48, 4, 7, "cpu"
		requests[name] = r
	}
	return requests
}

func TestZImageMatchesDiffusers(t *testing.T) {
	folder, split := zImageFiles(t)
	converted, requests := Config{Model: filepath.Join(t.TempDir(), "converted.gguf")}, zImageRequests(t)
	if err := Convert(t.Context(), Conversion{Input: folder.Model, Output: converted.Model, Type: "f32"}); err != nil {
		t.Fatal(err)
	}
	check := func(t *testing.T, config Config, backend string, names string) {
		config.Backend, config.Precision, config.Notice = backend, PrecisionF32, failOnNotice(t)
		p := open(t, config)
		for name := range strings.FieldsSeq(names) {
			checkImage(t, p, requests[name], zImageData+name)
		}
	}
	onEveryDevice(t, func(t *testing.T, device Device) {
		names := "text inpaint split-lora"
		if !strings.Contains(device.Description, "software") { // where these would run the same kernels again, slowly
			names += " image fused-lora base"
		}
		check(t, split, device.Name, names)
	})
	check(t, folder, "cpu", "text split-lora fused-lora")
	check(t, converted, "cpu", "text")
}

func TestZImageStaysCloseAtTheUsualPrecision(t *testing.T) {
	_, config := zImageFiles(t)
	onEveryDevice(t, func(t *testing.T, device Device) {
		if strings.Contains(device.Description, "software") && os.Getenv("REEL_TEST_MATRICES") == "" {
			return // without matrix hardware its usual precision is F32
		}
		config.Backend = device.Name
		clip := testenv.Must(open(t, config).Generate(t.Context(), zImageRequests(t)["text"]))(t)
		if quality := psnr(t, clip.Frames[0], readPNG(t, zImageData+"text.png")); quality < 36 { // another prompt gives 28
			t.Errorf("the image has a PSNR of %.1f dB", quality)
		}
	})
}

func TestZImageRefusesPartsThatDoNotBelong(t *testing.T) {
	_, split := zImageFiles(t)
	write := func(tensors map[string]*ggml.Tensor, prefix string) string {
		return seeded.Write(t, filepath.Join(t.TempDir(), "other.safetensors"), tensors, prefix)
	}
	narrow := readFile(t, split.TextEncoder).Tensors
	narrow["embed_tokens.weight"] = seeded.Tensor("", 8, 16)
	for want, change := range map[string]func(*Config){
		"the model's text encoder was not given":              func(c *Config) { c.TextEncoder = "" },
		"the model's VAE was not given":                       func(c *Config) { c.VAE = "" },
		"has a width of 16, and the diffusion model needs 32": func(c *Config) { c.TextEncoder = write(narrow, "") },
		"of LTX-2.3; use that of Z-Image":                     func(c *Config) { c.TextEncoder = demoOnDisk().TextEncoder },
		"of Stable Diffusion; use that of Z-Image": func(c *Config) {
			c.VAE = write(seeded.Set(t, "../vae/kl/testdata", "diffusers").Tensors, "")
		},
	} {
		config := split
		change(&config)
		if _, err := Open(t.Context(), config); !errors.Is(err, ErrModel) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
