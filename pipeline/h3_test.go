package pipeline

import (
	"cmp"
	"image"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/weights"
	"github.com/reel/reel/weights/hub/hubtest"
)

// The expected values are those of diffusers' MiniMaxH3ModularPipeline; see tools/minimax_h3.py.
const h3Data = "../models/h3/testdata/"

// h3Files is the miniature, with a diffusers folder of it.
type h3Files struct {
	weights tensors
	folder  string
}

// scaleWeights takes the script's gains, by the endings of names.
func scaleWeights(all tensors, prefix string, gains map[string]float32) {
	for ending, gain := range gains {
		for name, w := range all {
			if strings.HasPrefix(name, prefix) && strings.HasSuffix(name, ending) {
				values := ggml.Reinterpret[float32](w.Data)
				for i := range values {
					values[i] *= gain
				}
			}
		}
	}
}

func newH3Files(t *testing.T) h3Files {
	tensors := seeded.Set(t, h3Data, "miniature").Tensors
	scaleWeights(tensors, "", map[string]float32{"conv_post.weight_g": 0x1p-8, "o_proj.weight": 0x1p-5, "down_proj.weight": 0x1p-5})
	return h3Files{tensors, seeded.Folder(t, tensors, h3Data+"configs.json")}
}

// reorderRows gives a weight whose run i of rows is the run from(i) of w.
func reorderRows(w *ggml.Tensor, runs int, from func(i int) int) *ggml.Tensor {
	old := slices.Collect(slices.Chunk(w.Data, len(w.Data)/runs))
	var data []byte
	for i := range runs {
		data = append(data, old[from(i)]...)
	}
	return ggml.Weight(w.Name, w.Type, data, w.Shape...)
}

// original is the transformer as single files have it.
func (f h3Files) original(t *testing.T, pruned bool) tensors {
	tensors := seeded.Regrouped(t, f.weights, h3Data+"single_files.json", "transformer.", "")
	for name, w := range tensors {
		if strings.Contains(name, "fc1") {
			tensors[name] = reorderRows(w, 2, func(i int) int { return 1 - i })
		} else if pruned && strings.HasPrefix(name, "time_embedder") {
			delete(tensors, name)
		}
	}
	if pruned {
		maps.Copy(tensors, readFile(t, h3Data+"table.safetensors").Tensors)
	}
	tensors["rope.inv_freq"] = seeded.Tensor("", 16)
	return tensors
}

// with replaces the folder's transformer.
func (f h3Files) with(t *testing.T, name string, all tensors) Config {
	return Config{Model: f.folder, DiffusionModel: seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), all, "")}
}

func h3Request() Request {
	return Request{
		Prompt: "A fox says <d>[English] Hello!</d> 一只猫", Width: 96, Height: 64, Frames: 22, Steps: 3, Sampler: "euler", Seed: 7, RNG: "cpu",
	}
}

func stripes(width, height, step int) image.Image {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	for at := range m.Pix {
		x, y, channel := at/4%width, at/4/width, at%4
		m.Pix[at] = byte(x*step + y*3 + channel*80)
		if channel == 3 {
			m.Pix[at] = 255
		}
	}
	return m
}

// checkH3 holds the stages that a file has to a relative error, and decodes only if it has frames.
func checkH3(t *testing.T, p *Pipeline, r Request, name string, limit float64) {
	t.Helper()
	r.Trace = &Trace{}
	if name == "text" {
		r.Frames = 39
		testenv.Must(p.Generate(t.Context(), r))(t)
	} else {
		denoised(t, p, r)
	}
	for key, want := range readFile(t, h3Data+name+".safetensors").Tensors {
		stage, every, _ := strings.Cut(key, "@")
		traced := r.Trace.tensors[slices.IndexFunc(r.Trace.tensors, func(t *ggml.Tensor) bool { return t.Name == stage })]
		own := cmp.Or(limit, autoLimits[strings.Split(stage, ".")[0]])
		testgraph.Near(t, name+": "+stage, strided(traced, testenv.Must(strconv.Atoi(every))(t)), testgraph.Values(want), own)
	}
}

// h3Exact is a relative error of 74 dB, which is far inside 40 dB for the frames and 0.02 for the audio.
const h3Exact = 2e-4

// h3Auto stands for the autoLimits, which are those of tools/compare.py.
const h3Auto = 0

var autoLimits = map[string]float64{"latent": 0.02, "frames": 0.015, "waveform": 0.04}

func TestH3FolderMatchesDiffusers(t *testing.T) {
	folder := newH3Files(t).folder
	onEveryDevice(t, func(t *testing.T, device Device) {
		checkH3(t, openExact(t, Config{Model: folder}, device.Name), h3Request(), "text", h3Exact)
		if !strings.Contains(device.Description, "software") || testenv.Slow() { // the large activations have the transformer there
			checkH3(t, open(t, Config{Model: folder, Backend: device.Name}), h3Request(), "text", h3Auto)
		}
	})
}

func TestH3ImagesMatchDiffusers(t *testing.T) {
	onQuickDevices(t, func(t *testing.T, device Device) {
		t.Run("f32", func(t *testing.T) { checkH3Images(t, device, PrecisionF32, h3Exact) })
		if !strings.Contains(device.Description, "software") || testenv.Slow() {
			t.Run("auto", func(t *testing.T) {
				testenv.Long(t)
				checkH3Images(t, device, PrecisionAuto, h3Auto)
			})
		}
	})
}

func checkH3Images(t *testing.T, device Device, precision Precision, limit float64) {
	f := newH3Files(t)
	config := Config{Model: f.folder, Backend: device.Name, Precision: precision, Notice: failOnNotice(t)}
	p, r := open(t, config), h3Request()
	r.Width, r.Height, r.EndImage = 320, 224, stripes(320, 224, 5)
	checkH3(t, p, r, "last-frame", limit)
	r.Image = stripes(320, 224, 1)
	checkH3(t, p, r, "both-frames", limit)
	r = h3Request()
	r.References = []image.Image{stripes(288, 256, 2), stripes(256, 320, 2)}
	wantError(t, errorOf(p.Resolve(r)), ErrRequest, "the transformer_ref folder")
	twin := filepath.Join(f.folder, "transformer_ref")
	if err := os.CopyFS(twin, os.DirFS(filepath.Join(f.folder, "transformer"))); err != nil {
		t.Fatal(err)
	}
	config.DiffusionModel = twin
	p = open(t, config)
	checkH3(t, p, r, "references", limit)
	if own := testenv.Must(p.Resolve(Request{References: r.References}))(t); own.Width != 864 || own.Height != 480 {
		t.Errorf("references make the video %dx%d", own.Width, own.Height)
	}

	if !strings.Contains(device.Description, "software") || testenv.Slow() {
		t.Run("videos and audio", func(t *testing.T) { checkH3Footage(t, p, r, limit) })
	}
}

func checkH3Footage(t *testing.T, p *Pipeline, r Request, limit float64) {
	testenv.Long(t)
	samples := testgraph.Values(seeded.Tensor("sound", 2*60000))
	withAudio := &Clip{FPS: 24, Sound: &Sound{SampleRate: 32000, Channels: 2, Samples: samples[:2*20100]}}
	for frame := range 30 {
		withAudio.Frames = append(withAudio.Frames, stripes(288, 256, frame))
	}
	silent := &Clip{FPS: 24, Frames: withAudio.Frames[:22]}
	r.Frames, r.References, r.ReferenceAudio = 39, r.References[:1], []*Sound{{SampleRate: 32000, Channels: 2, Samples: samples}}
	r.ReferenceVideos = []*Video{testenv.Must(withAudio.Video())(t), testenv.Must(silent.Video())(t)}
	checkH3(t, p, r, "all-references", limit)
}

func h3LoRA(t *testing.T, name string, metadata map[string]string) []LoRA {
	path := filepath.Join(t.TempDir(), name+".safetensors")
	file := testenv.Must(os.Create(path))(t)
	if err := weights.WriteSafetensors(file, slices.Collect(maps.Values(seeded.Set(t, h3Data, name).Tensors)), metadata); err != nil {
		t.Fatal(err)
	}
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	return []LoRA{{Path: path}}
}

func TestH3LayoutsAndLoRAsMatchDiffusers(t *testing.T) {
	f := newH3Files(t)
	interleaved := f.original(t, false)
	for name, w := range interleaved {
		if strings.Contains(name, "qkv_proj") {
			interleaved[name] = reorderRows(w, 6, func(i int) int { return i%3*2 + i/3 })
		}
	}
	shards := f.with(t, "model", interleaved)
	shards.DiffusionModel = filepath.Dir(shards.DiffusionModel)
	_, err := Open(t.Context(), shards)
	wantError(t, err, ErrModel, "cannot be told without its config.json")
	if err := os.WriteFile(filepath.Join(shards.DiffusionModel, "config.json"), []byte(`{"_class_name": "MiniMaxH3DiTModel"}`), 0o666); err != nil {
		t.Fatal(err)
	}
	converted := Config{Model: f.folder, DiffusionModel: filepath.Join(t.TempDir(), "converted.gguf")}
	if err := Convert(t.Context(), Conversion{Input: shards.DiffusionModel, Output: converted.DiffusionModel, Type: "f32"}); err != nil {
		t.Fatal(err)
	}
	for layout, config := range map[string]Config{
		"folder": {Model: f.folder}, "pruned": f.with(t, "pruned", f.original(t, true)), "shards": shards, "converted shards": converted,
	} {
		t.Run(layout, func(t *testing.T) {
			p, r := openExact(t, config, "cpu"), h3Request()
			for name, metadata := range map[string]map[string]string{"diffusers-lora": {"alpha": "2"}, "comfy-lora": nil, "diffsynth-lora": nil} {
				r.LoRAs = h3LoRA(t, name, metadata)
				checkH3(t, p, r, name, h3Exact)
			}
		})
	}
}

// The gains are those of tools/minimax_h3.py, which checks that the residual stream then passes 4 million.
func TestH3ActivationsInTheMillions(t *testing.T) {
	f := newH3Files(t)
	scaleWeights(f.weights, "transformer.", map[string]float32{
		"context_embedder.weight": 1 << 16, "to_out.0.weight": 1 << 21, "net.0.proj.weight": 1 << 8, "net.2.weight": 1 << 6,
	})
	plain := f.with(t, "large", f.original(t, true))
	quantized := Config{Model: f.folder, DiffusionModel: filepath.Join(t.TempDir(), "large.gguf")}
	if err := Convert(t.Context(), Conversion{Input: plain.DiffusionModel, Output: quantized.DiffusionModel, Type: "q8_0"}); err != nil {
		t.Fatal(err)
	}
	checkH3(t, openExact(t, plain, "cpu"), h3Request(), "large", h3Exact)
	onEveryDevice(t, func(t *testing.T, device Device) {
		if strings.Contains(device.Description, "software") && os.Getenv("REEL_TEST_MATRICES") == "" {
			return // without matrix hardware its usual precision is F32
		}
		plain.Backend, quantized.Backend = device.Name, device.Name
		checkH3(t, open(t, plain), h3Request(), "large", 0.02)
		checkH3(t, open(t, quantized), h3Request(), "large", 0.04)
		if device.Name == "cpu" || os.Getenv("REEL_TEST_MATRICES") != "" && strings.HasPrefix(device.Name, "vulkan") {
			integers := quantized
			integers.Precision = PrecisionInt8
			checkH3(t, open(t, integers), h3Request(), "large", 0.04)
		}
	})
}

func TestH3RunsComfyFormatsAsTheirValues(t *testing.T) {
	f, random, format := newH3Files(t), rand.New(rand.NewPCG(1, 2)), 0
	all := f.original(t, true)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if w := all[name]; strings.Contains(name, "blocks.") && len(w.Shape) == 2 && w.Dim(1)%32 == 0 {
			for last, part := range comfyLayer(random, format, w.Dim(0), w.Dim(1)) {
				all[strings.TrimSuffix(name, "weight")+last] = part
			}
			format++
		}
	}
	mixed, r := f.with(t, "mixed", all), h3Request()
	plain := mixed
	plain.DiffusionModel = rewritten(t, mixed.DiffusionModel, func(all tensors) {
		for name, w := range all {
			all[name] = ggml.Const(testgraph.Values(w), w.Shape...)
		}
	})
	r.Steps, r.LoRAs = 1, h3LoRA(t, "diffusers-lora", nil)
	testgraph.Near(t, "latent", latentOf(t, openExact(t, mixed, "cpu"), r), latentOf(t, openExact(t, plain, "cpu"), r), h3Exact)
}

func TestH3RefusesWrongPairings(t *testing.T) {
	f := newH3Files(t)
	pruned, still := f.original(t, true), stripes(64, 64, 1)
	named := func(name string) *Pipeline { return openExact(t, f.with(t, name, pruned), "cpu") }
	either := named("merge")
	for want, change := range map[string]func(*Request){
		"but not both":            func(r *Request) { r.References, r.Image = []image.Image{still}, still },
		"only beside a reference": func(r *Request) { r.ReferenceAudio = []*Sound{silence()} },
		"is empty":                func(r *Request) { r.ReferenceVideos = []*Video{nil} },
		"at least 22": func(r *Request) {
			r.ReferenceVideos = []*Video{testenv.Must((&Clip{Frames: []image.Image{still}}).Video())(t)}
		},
		"at most 4 times":    func(r *Request) { r.References = []image.Image{stripes(8, 40, 1)} },
		"24 frames a second": func(r *Request) { r.FPS = 30 },
		"takes no CFG":       func(r *Request) { r.Guidance.CFG = new(3.0) },
		"takes no control":   func(r *Request) { r.ControlVideo = videoOf(t, h3Footage(22)) },
	} {
		r := h3Request()
		change(&r)
		wantError(t, errorOf(either.Resolve(r)), ErrRequest, want)
	}
	wantError(t, errorOf(named("h3_fl2va").Resolve(Request{References: []image.Image{still}})), ErrRequest, "its ref2va twin")
	wantError(t, errorOf(named("h3_ref2va").Resolve(Request{Image: still})), ErrRequest, "its fl2va twin")

	r := h3Request()
	r.LoRAs = []LoRA{{Path: seeded.Write(t, filepath.Join(t.TempDir(), "style.safetensors"), tensors{
		"blocks.0.adaln_proj.linear.lora_A.weight": seeded.Tensor("", 2, 64), "blocks.0.adaln_proj.linear.lora_B.weight": seeded.Tensor("", 18*128, 2),
	}, "")}}
	wantError(t, errorOf(either.Plan(t.Context(), r)), ErrModel, "this model is pruned")

	pruned["blocks.0.attn.to_gate_compress.weight"] = seeded.Tensor("", 256, 128)
	wantError(t, errorOf(Open(t.Context(), f.with(t, "fasth3", pruned))), ErrModel, "sparse attention")
}

// The miniature's encoder and VAEs keep their folders, since they need their configs.
func TestH3IsFoundInAComfyUITree(t *testing.T) {
	f, root := newH3Files(t), t.TempDir()
	seeded.Write(t, filepath.Join(root, "diffusion_models", "minimax_h3_fl2va_pruned.safetensors"), f.original(t, true), "")
	seeded.Write(t, filepath.Join(root, "text_encoders", "qwen_3_4b.safetensors"), seeded.Set(t, zImageData, "miniature").Tensors, "text_encoder.")
	for from, to := range map[string]string{"text_encoder": "text_encoders/a", "vae": "vae/b", "audio_vae": "vae/c"} {
		if err := os.CopyFS(filepath.Join(root, to), os.DirFS(filepath.Join(f.folder, from))); err != nil {
			t.Fatal(err)
		}
	}
	checkH3(t, open(t, Config{Model: root, Backend: "cpu", Precision: PrecisionF32}), h3Request(), "text", h3Exact)
}

func TestH3TokenizesWithoutAVocabularyInTheFile(t *testing.T) {
	got := testenv.Must(Tokenize(filepath.Join(newH3Files(t).folder, "text_encoder"), "<d>a"))(t)
	if !slices.Equal(got, []int32{151669, 64}) {
		t.Errorf("the ids are %v", got)
	}
}

func TestH3TermsComeBeforeTheDownload(t *testing.T) {
	const path = "vae/minimax_h3_video_vae_fp16.safetensors"
	h := hubtest.Start(t, map[string]map[string]string{"Comfy-Org/MiniMax-H3": {path: "weights"}})
	told := false
	config := Config{VAE: "minimax-h3", Notice: func(text string) {
		if _, files := h.Requests(); strings.Contains(text, "South Korea") {
			told = len(files) == 0
		}
	}}
	if _, err := Pull(t.Context(), config); err != nil || !told {
		t.Errorf("the license's limits are not shown first (%v)", err)
	}
}
