package pipeline

import (
	"errors"
	"image"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/output"
	"github.com/reel/reel/weights/hub/hubtest"
)

// The expected values are those of diffusers' Wan pipelines; see tools/wan.py.
const wanData = "../models/wan/testdata/"

const highNoisePart Part = "high-noise diffusion model"

func wanFolder(t *testing.T, kind string) string {
	return seeded.Folder(t, seeded.Set(t, wanData, kind).Tensors, wanData+kind+".json")
}

func wanRequest(width, steps int) Request {
	return Request{
		Prompt: "the red fox runs through snow", NegativePrompt: new("rain"), Width: width, Height: 32, Frames: 9, Steps: steps, Seed: 7, RNG: "cpu",
	}
}

func wanImage(number, width int) image.Image {
	return pattern(number).(*image.RGBA).SubImage(image.Rect(0, 0, width, 32))
}

// checkWan holds the last latent and the frames to a relative error. In the frames, 0.01 is over 40 dB.
func checkWan(t *testing.T, p *Pipeline, request Request, name string, limit float64) {
	t.Helper()
	request.Trace = &Trace{}
	testenv.Must(p.Generate(t.Context(), request))(t)
	expected := readFile(t, wanData+"expected.safetensors").Tensors
	for stage, stride := range map[string]int{"latent.video": 7, "frames": 211} {
		traced := request.Trace.tensors[slices.IndexFunc(request.Trace.tensors, func(t *ggml.Tensor) bool { return t.Name == stage })]
		testgraph.Near(t, name+" "+stage, strided(traced, stride), testgraph.Values(expected[name+"/"+stage]), limit)
	}
}

func TestWanFoldersMatchDiffusers(t *testing.T) {
	t2v, i2v, small := wanFolder(t, "t2v"), wanFolder(t, "i2v"), wanFolder(t, "5b")
	between, animated := wanRequest(48, 3), wanRequest(64, 3)
	between.Image, between.EndImage, animated.Image = wanImage(0, 48), wanImage(1, 48), wanImage(0, 64)
	alone, single := Config{Model: t2v, DiffusionModel: filepath.Join(t2v, "transformer")}, wanRequest(48, 3) // as Wan 2.1 is
	single.FlowShift = 3
	onEveryDevice(t, func(t *testing.T, device Device) {
		for _, c := range []struct {
			name    string
			config  Config
			request Request
		}{{"5b-image", Config{Model: small}, animated}, {"last", Config{Model: i2v}, between}, {"t2v", Config{Model: t2v}, wanRequest(48, 5)}, {"2.1", alone, single}} {
			if c.request.Image == nil && strings.Contains(device.Description, "software") && !testenv.Slow() { // I2V has the same blocks
				continue
			}
			checkWan(t, openExact(t, c.config, device.Name), c.request, c.name, 2e-4)
			c.config.Backend = device.Name
			checkWan(t, open(t, c.config), c.request, c.name, 0.02)
		}
	})
	animating, first, last := open(t, Config{Model: i2v, Backend: "cpu", Precision: PrecisionF32}), between, between
	first.EndImage, last.Image = nil, nil
	checkWan(t, animating, first, "i2v", 2e-4)
	checkWan(t, animating, last, "last-alone", 2e-4)
	last.Continue = &Clip{}
	for i := range 6 { // of which the last 4k+1 count
		last.Continue.Frames = append(last.Continue.Frames, wanImage(i, 48))
	}
	checkWan(t, animating, last, "continued", 2e-4)

	p, restyled, source := openExact(t, Config{Model: small}, "cpu"), wanRequest(64, 4), &Clip{FPS: 24}
	checkWan(t, p, wanRequest(64, 3), "5b", 2e-4)
	for i := range 9 {
		source.Frames = append(source.Frames, wanImage(i, 64))
	}
	restyled.InitVideo, restyled.Strength = videoOf(t, source), new(0.5)
	checkWan(t, p, restyled, "5b-video", 2e-4)

	p, split := openExact(t, Config{Model: t2v}, "cpu"), wanRequest(48, 2)
	split.HighNoise = HighNoise{Steps: 3, Boundary: new(0.1)} // as many as the folder's boundary gives
	checkWan(t, p, split, "t2v", 2e-4)
}

// wanLoRA is that of tools/wan.py.
func wanLoRA(t *testing.T, path, name string) string {
	tensors := map[string]*ggml.Tensor{}
	for layer, columns := range map[string]int{"self_attn.q": 256, "ffn.2": 24} {
		for factor, shape := range map[string][]int{"lora_down": {2, columns}, "lora_up": {256, 2}} {
			key := "diffusion_model.blocks.0." + layer + "." + factor + ".weight"
			tensors[key] = seeded.Tensor(name+key, shape...)
		}
	}
	return seeded.Write(t, path, tensors, "")
}

func TestWanLoRAsGoToTheirExperts(t *testing.T) {
	folder, p := t.TempDir(), open(t, Config{Model: wanFolder(t, "t2v"), Backend: "cpu", Precision: PrecisionF32})
	request := wanRequest(48, 0)
	for _, name := range []string{"high", "low"} {
		path := filepath.Join(folder, "wan2.2_t2v_lightx2v_4steps_lora_v1.1_"+name+"_noise.safetensors")
		request.LoRAs = append(request.LoRAs, LoRA{Path: wanLoRA(t, path, name)})
	}
	checkWan(t, p, request, "distilled", 2e-4)

	var told string
	half := request
	half.LoRAs = half.LoRAs[:1]
	testenv.Must(open(t, Config{Model: p.config.Model, Backend: "cpu", Notice: func(text string) { told += text }}).Plan(t.Context(), half))(t)
	if !strings.Contains(told, "only one expert has a LoRA that distills it") {
		t.Errorf("one of the two LoRAs gives the notices %q", told)
	}

	wanLoRA(t, filepath.Join(folder, "a.safetensors"), "high")
	wanLoRA(t, filepath.Join(folder, "b.safetensors"), "low")
	request.LoRAs, request.LoRAFolder, request.Preset = nil, folder, "distilled"
	request.Prompt += "<lora:b:1><lora:|high_noise|a:1>"
	checkWan(t, p, request, "distilled", 2e-4)
}

// The model's tables are cleared, and the LoRA's differences bring them back.
func TestWanLoRAChangesModulationTables(t *testing.T) {
	tensors, differences := seeded.Set(t, wanData, "5b").Tensors, map[string]*ggml.Tensor{}
	for name, table := range map[string]string{
		"head.diff_m": "scale_shift_table", "blocks.0.diff_m": "blocks.0.scale_shift_table", "blocks.1.modulation.diff": "blocks.1.scale_shift_table",
	} {
		old := tensors["transformer."+table]
		differences["diffusion_model."+name], tensors["transformer."+table] = old, ggml.Const(make([]float32, old.Len()), old.Shape...)
	}
	request := wanRequest(64, 3)
	request.LoRAs = []LoRA{{Path: seeded.Write(t, filepath.Join(t.TempDir(), "tables.safetensors"), differences, "")}}
	checkWan(t, openExact(t, Config{Model: seeded.Folder(t, tensors, wanData+"5b.json")}, "cpu"), request, "5b", 2e-4)
}

// wanTree has both A14B miniatures' experts under their original names, and both VAEs, as ComfyUI keeps them.
func wanTree(t *testing.T) (root string, expert func(name string) string) {
	root = t.TempDir()
	expert = func(name string) string {
		return filepath.Join(root, "diffusion_models", "wan2.2_"+name+"_noise_14B_fp16.safetensors")
	}
	for _, kind := range []string{"i2v", "t2v"} {
		tensors := seeded.Set(t, wanData, kind).Tensors
		for name, prefix := range map[string]string{"_high": "transformer.", "_low": "transformer_2."} {
			seeded.Write(t, expert(kind+name), seeded.Regrouped(t, tensors, wanData+"layouts.json", prefix, ""), "")
		}
	}
	vae := seeded.Set(t, wanData, "t2v").Tensors
	seeded.Write(t, filepath.Join(root, "vae", "wan_2.1_vae.safetensors"), vae, "vae.")
	seeded.Write(t, filepath.Join(root, "vae", "qwen_image_vae.safetensors"), vae, "vae.")
	seeded.Write(t, filepath.Join(root, "vae", "wan2.2_vae.safetensors"), seeded.Set(t, wanData, "5b").Tensors, "vae.")
	return root, expert
}

func TestWanFilesInAComfyUITree(t *testing.T) {
	root, expert := wanTree(t)
	text := wanFolder(t, "t2v")
	p := open(t, Config{Model: root, DiffusionModel: expert("t2v_low"), TextEncoder: text, Backend: "cpu", Precision: PrecisionF32})
	request := wanRequest(48, 5)
	request.FlowShift, request.HighNoise.Boundary = 3, new(0.8)
	checkWan(t, p, request, "t2v", 2e-4)

	copied := filepath.Join(t.TempDir(), "copy.safetensors")
	if err := os.Link(expert("t2v_low"), copied); err != nil {
		t.Fatal(err)
	}
	small := seeded.Write(t, filepath.Join(t.TempDir(), "5b.safetensors"), seeded.Set(t, wanData, "5b").Tensors, "transformer.")
	for want, files := range map[string][3]string{ // the low-noise expert, the high-noise one and the VAE
		"high-noise diffusion model was not given":  {expert("t2v_low"), "", "wan_2.1_vae"},
		"holds the high-noise diffusion model, not": {expert("t2v_high"), expert("t2v_low"), "wan_2.1_vae"},
		"given as both experts":                     {expert("t2v_low"), expert("t2v_low"), "wan_2.1_vae"},
		"same weights as the low-noise expert":      {expert("t2v_low"), copied, "wan_2.1_vae"},
		"the other for image to video":              {expert("t2v_low"), expert("i2v_high"), "wan_2.1_vae"},
		"VAE of Qwen-Image":                         {expert("t2v_low"), expert("t2v_high"), "qwen_image_vae"},
		"use that of Wan TI2V-5B":                   {small, "", "wan_2.1_vae"},
		"holds the VAE of Wan TI2V-5B":              {expert("t2v_low"), expert("t2v_high"), "wan2.2_vae"},
	} {
		config := Config{DiffusionModel: files[0], TextEncoder: text, VAE: filepath.Join(root, "vae", files[2]+".safetensors"), Backend: "cpu"}
		config.OtherParts = map[Part]string{highNoisePart: files[1]}
		maps.DeleteFunc(config.OtherParts, func(_ Part, path string) bool { return path == "" })
		if _, err := Open(t.Context(), config); !errors.Is(err, ErrModel) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", files, err, want)
		}
	}
}

func TestWanFromTheCatalogueTakesItsLoRAs(t *testing.T) {
	root, expert := wanTree(t)
	var encoder []*ggml.Tensor
	for name, tensor := range seeded.Set(t, wanData, "t2v").Tensors {
		if tensor.Name = strings.TrimPrefix(name, "text_encoder."); tensor.Name != name {
			encoder = append(encoder, tensor)
		}
	}
	text := filepath.Join(root, "umt5.safetensors")
	vocabulary := map[string]string{"tokenizer.json": contentOf(t, filepath.Join(wanFolder(t, "t2v"), "tokenizer", "tokenizer.json"))}
	if err := output.SaveTensors(text, encoder, vocabulary, nil); err != nil {
		t.Fatal(err)
	}
	paths := []string{
		expert("t2v_low"), expert("t2v_high"), text, filepath.Join(root, "vae", "wan_2.1_vae.safetensors"),
		wanLoRA(t, filepath.Join(root, "a.safetensors"), "high"), wanLoRA(t, filepath.Join(root, "b.safetensors"), "low"),
	}
	repos := map[string]map[string]string{}
	for i, file := range modelfiles.Lookup("wan-2.2-t2v").Files {
		if repos[file.Repo] == nil {
			repos[file.Repo] = map[string]string{}
		}
		repos[file.Repo][file.Path] = contentOf(t, paths[i])
	}
	hubtest.Start(t, repos)
	p := open(t, Config{Model: "wan-2.2-t2v", Backend: "cpu", Precision: PrecisionF32})
	checkWan(t, p, testenv.Must(p.Resolve(wanRequest(48, 0)))(t), "distilled", 2e-4)
	base := wanRequest(48, 5)
	base.Preset, base.FlowShift, base.HighNoise.Boundary = "base", 3, new(0.8)
	checkWan(t, p, base, "t2v", 2e-4)
}

func TestWanRefusesWhatACheckpointLacks(t *testing.T) {
	for _, c := range []struct {
		kind, want string
		request    Request
	}{
		{"t2v", "takes no first frame", Request{Image: pattern(0)}},
		{"i2v", "give one with --init-img", Request{Width: 32, Height: 32, Frames: 5}},
		{"5b", "takes no last frame", Request{EndImage: pattern(0)}},
		{"5b", "takes no high-noise expert", Request{HighNoise: HighNoise{Steps: 2}}},
	} {
		_, err := open(t, Config{Model: wanFolder(t, c.kind), Backend: "cpu"}).Plan(t.Context(), c.request)
		if !errors.Is(err, ErrRequest) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.kind, err, c.want)
		}
	}
}

func TestWanContinuesFromOneFrameAsFromAnImage(t *testing.T) {
	p, request := open(t, Config{Model: wanFolder(t, "5b"), Backend: "cpu", Precision: PrecisionF32}), wanRequest(64, 3)
	request.Continue = &Clip{Frames: []image.Image{wanImage(5, 64), wanImage(0, 64)}} // of which 4k+1 count
	checkWan(t, p, request, "5b-image", 2e-4)

	request.Steps, request.Continue.Frames = 1, slices.Repeat(request.Continue.Frames, 3)
	first := testenv.Must(p.Generate(t.Context(), request))(t).Frames
	request.Seed++
	second := testenv.Must(p.Generate(t.Context(), request))(t).Frames
	if !reflect.DeepEqual(first[:5], second[:5]) || reflect.DeepEqual(first[5], second[5]) {
		t.Error("the seed does not change just the frames after the five that are held")
	}
}
