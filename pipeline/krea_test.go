package pipeline

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/nn"
)

// The miniature and diffusers' results for it come from tools/krea.py.
const kreaData = "../models/krea/testdata/"

type kreaMiniature struct {
	tensors nn.Tensors
	names   map[string]string // diffusers' for each of the transformer's original ones
}

func newKreaMiniature(t *testing.T) kreaMiniature {
	m := kreaMiniature{tensors: seeded.Set(t, kreaData, "miniature").Tensors}
	if err := json.Unmarshal([]byte(readFile(t, kreaData+"raw.safetensors").Text("names")), &m.names); err != nil {
		t.Fatal(err)
	}
	return m
}

func (m kreaMiniature) folder(t *testing.T) string {
	return seeded.Folder(t, m.tensors, kreaData+"miniature.json")
}

// singleFiles has the transformer in its original names and shapes.
func (m kreaMiniature) singleFiles(t *testing.T, name string) Config {
	original := nn.Tensors{}
	for name, own := range m.names {
		w := m.tensors["transformer."+own]
		if strings.HasSuffix(name, "mod.lin") {
			w = ggml.Weight("", ggml.F32, w.Data, w.Len())
		}
		original[name] = w
	}
	folder := m.folder(t)
	return Config{
		DiffusionModel: seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), original, ""),
		TextEncoder:    filepath.Join(folder, "text_encoder"), VAE: filepath.Join(folder, "vae"), Backend: "cpu", Precision: PrecisionF32,
	}
}

// lora changes every matrix. spell gives the name of a factor, which is "A" or "B", from its layer's two names.
func (m kreaMiniature) lora(t *testing.T, file string, spell func(original, own, factor string) string) LoRA {
	tensors := nn.Tensors{}
	for name, own := range m.names {
		layer, isWeight := strings.CutSuffix(name, ".weight")
		if w := m.tensors["transformer."+own]; isWeight && len(w.Shape) == 2 {
			own = strings.TrimSuffix(own, ".weight")
			tensors[spell(layer, own, "A")] = seeded.Tensor(layer+".lora_A.weight", 2, w.Dim(1))
			tensors[spell(layer, own, "B")] = seeded.Tensor(layer+".lora_B.weight", w.Dim(0), 2)
		}
	}
	return LoRA{seeded.Write(t, filepath.Join(t.TempDir(), file+".safetensors"), tensors, ""), new(0.25)}
}

func kreaRequest() Request {
	return Request{Prompt: "\nA fox in the snow, 一只狐狸", NegativePrompt: new("blurry"), Width: 64, Height: 48, Steps: 4, Seed: 7, RNG: "cpu"}
}

func TestKreaMatchesDiffusers(t *testing.T) {
	folder := newKreaMiniature(t).folder(t)
	onEveryDevice(t, func(t *testing.T, device Device) {
		p := open(t, Config{Model: folder, Backend: device.Name, Precision: PrecisionF32, Notice: failOnNotice(t)})
		r := kreaRequest()
		checkImage(t, p, r, kreaData+"raw")
		if device.Name == "cpu" {
			r.Image, r.Strength, r.Guidance.CFG, r.NegativePrompt = qwenPattern(r.Width, r.Height, false), new(0.5), new(1.0), nil
			checkImage(t, p, r, kreaData+"img2img")
		}
	})
}

func TestKreaInTheOriginalNamesAndWithLoRAs(t *testing.T) {
	m := newKreaMiniature(t)
	config := m.singleFiles(t, "krea2_raw_bf16")
	config.Notice = failOnNotice(t)
	checkImage(t, open(t, config), kreaRequest(), kreaData+"raw")

	testenv.Long(t)
	original := func(layer, _, factor string) string {
		return "diffusion_model." + layer + ".lora_" + factor + ".weight"
	}
	diffusers := func(_, own, factor string) string { return "transformer." + own + ".lora_" + factor + ".weight" }
	kohya := func(layer, _, factor string) string {
		return "lora_unet_" + strings.ReplaceAll(layer, ".", "_") + map[string]string{"A": ".lora_down.weight", "B": ".lora_up.weight"}[factor]
	}
	turbo, folder := m.singleFiles(t, "Krea-2-Turbo-Q8_0"), Config{Model: m.folder(t), Backend: "cpu", Precision: PrecisionF32}
	for _, c := range []struct {
		config Config
		lora   LoRA
	}{
		{folder, m.lora(t, "krea2_turbo_lora_rank_64_bf16", original)}, {turbo, m.lora(t, "style", diffusers)}, {turbo, m.lora(t, "style", kohya)},
	} {
		c.config.Notice = func(text string) {
			if strings.Contains(text, "match nothing") {
				t.Error(text)
			}
		}
		r := kreaRequest()
		r.Prompt, r.LoRAs = r.Prompt+strings.Repeat(" and a cat", 170), []LoRA{c.lora}
		checkImage(t, open(t, c.config), r, kreaData+"turbo-lora")
	}
}

// Each block reads its input through a norm, so scaling all that is added to that leaves the result.
func TestKreaStaysCloseWithActivationsPastF16(t *testing.T) {
	m := newKreaMiniature(t)
	for name, w := range m.tensors {
		if strings.HasPrefix(name, "transformer.") && strings.Contains(name, "norm") { // gains near 1, and not 2
			values := ggml.Reinterpret[float32](w.Data)
			for i := range values {
				values[i]--
			}
		}
	}
	scaleMatching(m.tensors, `^transformer\.(img_in|txt_in\.linear_2|transformer_blocks.*(to_out|ff\.down))`, 1<<18)
	folder := m.folder(t)
	onEveryDevice(t, func(t *testing.T, device Device) {
		clip := testenv.Must(open(t, Config{Model: folder, Backend: device.Name}).Generate(t.Context(), kreaRequest()))(t)
		quality := psnr(t, clip.Frames[0], readPNG(t, kreaData+"centered.png"))
		if t.Logf("%.1f dB", quality); quality < 40 {
			t.Error("the image is not within 40 dB of diffusers'")
		}
	})
}
