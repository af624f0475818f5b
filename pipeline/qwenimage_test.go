package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"image"
	"image/color"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights/hub/hubtest"
)

// The expected values are those of diffusers' pipelines; see tools/qwen_image.py.
const qwenData = "../models/qwenimage/testdata/"

// qwenPattern has an alpha that rises from left to right, or none.
func qwenPattern(width, height int, alpha bool) *image.NRGBA {
	m := image.NewNRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			c := color.NRGBA{uint8(x * 255 / width), uint8(y * 255 / height), uint8((x/12 + y/12) % 2 * 200), 255}
			if alpha {
				c.A = uint8(min(max(6*x-60, 0), 255))
			}
			m.SetNRGBA(x, y, c)
		}
	}
	return m
}

// qwenMiniature is "2.1", or "edit-2511", whose weights serve all of the 20B variants.
type qwenMiniature struct {
	tensors  nn.Tensors
	folder   string
	encoding *Encoding // for its requests, or nil
}

func newQwenMiniature(t *testing.T, name string) qwenMiniature {
	tensors := seeded.Set(t, qwenData, name).Tensors
	return qwenMiniature{tensors: tensors, folder: seeded.Folder(t, tensors, qwenData+name+".json")}
}

// comfyTransformer has ComfyUI's fused SwiGLU, if it has one at all.
func (m qwenMiniature) comfyTransformer() nn.Tensors {
	tensors := nn.Tensors{}
	for full, w := range m.tensors {
		name, inside := strings.CutPrefix(full, "transformer.")
		if mlp, isGate := strings.CutSuffix(name, "gate_layer.weight"); isGate {
			data := slices.Concat(w.Data, m.tensors["transformer."+mlp+"proj.weight"].Data)
			tensors[mlp+"gate_up.weight"] = ggml.Weight("", ggml.F32, data, 2*w.Dim(0), w.Dim(1))
		} else if inside && !strings.HasSuffix(name, "img_mlp.proj.weight") {
			tensors[name] = w
		}
	}
	return tensors
}

// split stores a transformer under a name, beside the folder's other networks.
func (m qwenMiniature) split(t *testing.T, name string, transformer nn.Tensors) Config {
	return Config{
		DiffusionModel: seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), transformer, ""),
		TextEncoder:    filepath.Join(m.folder, "text_encoder"), VAE: filepath.Join(m.folder, "vae", "diffusion_pytorch_model.safetensors"),
	}
}

// lora has rank 4, for each matrix in a block. An alpha of 0 is left out.
func (m qwenMiniature) lora(t *testing.T, file, prefix, down, up string, alpha float32) string {
	tensors := nn.Tensors{}
	for name, w := range m.comfyTransformer() {
		if layer := prefix + strings.TrimSuffix(name, "weight"); len(w.Shape) == 2 && strings.HasPrefix(name, "transformer_blocks") {
			tensors[layer+down+".weight"] = seeded.Tensor(layer+down+".weight", 4, w.Dim(1))
			tensors[layer+up+".weight"] = seeded.Tensor(layer+up+".weight", w.Dim(0), 4)
			if alpha != 0 {
				tensors[layer+"alpha"] = ggml.Const([]float32{alpha})
			}
		}
	}
	return seeded.Write(t, filepath.Join(t.TempDir(), file+".safetensors"), tensors, "")
}

func (m qwenMiniature) request(t *testing.T, name string) Request {
	texts := readFile(t, qwenData+"expected.safetensors")
	r := Request{Prompt: texts.Text("prompt"), Width: 80, Height: 48, Steps: 4, Seed: 7, RNG: "cpu", Encoding: m.encoding}
	variant, task, _ := strings.Cut(name, "/")
	is21 := variant == "2.1"
	if is21 {
		r.Width, r.Height = 96, 64
	}
	switch task {
	case "turbo":
		r.Steps = 0
		return r
	case "lightning":
		r.Steps, r.LoRAs = 0, []LoRA{{Path: m.lora(t, "Qwen-Image-Lightning-4steps-V2.0-bf16", "", "lora_down", "lora_up", 2)}}
		return r
	case "img2img", "inpaint":
		r.Image, r.Strength = qwenPattern(r.Width, r.Height, is21), new(0.5)
	case "edit", "lora":
		r.References, r.ReferenceResolution = []image.Image{qwenPattern(150, 70, is21), qwenPattern(50, 90, false)}, 96
	}
	switch name {
	case "base/inpaint":
		r.Mask = readPNG(t, zImageData+"mask.png")
	case "edit/edit":
		r.References = r.References[:1]
	case "2.1/lora":
		r.LoRAs = []LoRA{{Path: m.lora(t, "style", "diffusion_model.", "lora_A", "lora_B", 0), Weight: new(0.5)}}
	}
	r.NegativePrompt, r.Guidance.CFG = new(texts.Text("negative_prompt")), new(4.0)
	return r
}

// check holds a case's pixels to a PSNR, and its latent to a relative error.
func (m qwenMiniature) check(t *testing.T, p *Pipeline, name string, decibels, latentLimit float64) {
	t.Helper()
	r := m.request(t, name)
	r.Trace = &Trace{}
	frame := testenv.Must(p.Generate(t.Context(), r))(t).Frames[0]
	traced, want := map[string][]float32{}, readFile(t, qwenData+"expected.safetensors").Tensors
	for _, tensor := range r.Trace.tensors {
		if tensor.Type.Float() {
			traced[tensor.Name] = testgraph.Values(tensor)
		}
	}
	var latent []float32
	for run := range slices.Chunk(traced["latent.video"], 7) {
		latent = append(latent, run[0])
	}
	testgraph.Near(t, name+"'s latent", latent, testgraph.Values(want[name+"/latent"]), latentLimit)

	pixels, noise := testgraph.Values(want[name+"/frames"]), 0.0
	for i, value := range pixels {
		cell, channel := 23*i%(r.Width*r.Height), 23*i/(r.Width*r.Height)
		c := color.NRGBAModel.Convert(frame.At(cell%r.Width, cell/r.Width)).(color.NRGBA)
		got := float32([]uint8{c.R, c.G, c.B, c.A}[channel]) / 255
		if r.Mask != nil { // diffusers gives the whole image as the VAE decodes it
			got = traced["frames"][23*i]
		}
		noise += math.Pow(float64(got-value), 2)
	}
	quality := -10 * math.Log10(noise/float64(len(pixels)))
	if t.Logf("%s: %.1f dB", name, quality); !(quality >= decibels) {
		t.Errorf("%s is not within %v dB of diffusers", name, decibels)
	}
}

// checkExact allows references the 8 bits to which Pillow rounds them after scaling.
func (m qwenMiniature) checkExact(t *testing.T, config Config, backend string, names ...string) {
	t.Helper()
	config.Backend, config.Precision = backend, PrecisionF32
	p := open(t, config)
	for _, name := range names {
		limit := 2e-4
		if strings.HasSuffix(name, "/edit") || strings.HasSuffix(name, "/lora") {
			limit = 3e-3
		}
		m.check(t, p, name, 40, limit)
	}
}

func TestQwenImageMatchesDiffusers(t *testing.T) {
	newer, older := newQwenMiniature(t, "2.1"), newQwenMiniature(t, "edit-2511")
	onEveryDevice(t, func(t *testing.T, device Device) {
		newer.checkExact(t, Config{Model: newer.folder, Notice: failOnNotice(t)}, device.Name, "2.1/edit")
		if strings.Contains(device.Description, "software") && !testenv.Slow() {
			return // Qwen2.5-VL sees every reference at 384x384, which takes such a driver half a minute
		}
		newer.checkExact(t, Config{Model: newer.folder}, device.Name, "2.1/text")
		older.checkExact(t, Config{Model: older.folder, Notice: failOnNotice(t)}, device.Name, "edit-2511/edit")
		older.checkExact(t, older.split(t, "qwen_image_2512_bf16", older.comfyTransformer()), device.Name, "base/text")
	})
}

func TestQwenImageFilesAndVariantsMatchDiffusers(t *testing.T) {
	testenv.Long(t)
	m := newQwenMiniature(t, "2.1")
	m.checkExact(t, Config{Model: m.folder}, "cpu", "2.1/lora", "2.1/img2img")
	m.checkExact(t, m.split(t, "qwen_image_2.1_bf16", m.comfyTransformer()), "cpu", "2.1/edit", "2.1/lora")
	m.checkExact(t, m.split(t, "qwen_image_2.1_turbo_bf16", m.comfyTransformer()), "cpu", "2.1/turbo")
	converted := func(m qwenMiniature) Config {
		path := filepath.Join(t.TempDir(), "converted.gguf")
		if err := Convert(t.Context(), Conversion{Input: m.folder, Output: path, Type: "f32"}); err != nil {
			t.Fatal(err)
		}
		return Config{Model: path, Notice: failOnNotice(t)}
	}
	m.checkExact(t, converted(m), "cpu", "2.1/edit")

	m = newQwenMiniature(t, "edit-2511")
	m.checkExact(t, converted(m), "cpu", "edit-2511/edit")
	for file, names := range map[string][]string{
		"qwen_image_fp8_e4m3fn": {"base/img2img", "base/inpaint", "base/lightning"}, "Qwen-Image-Edit-2509-Q4_K_S": {"edit-2509/edit"},
		"qwen_image_edit_2511_bf16": {"edit-2511/edit"}, "Qwen_Image_Edit-Q8_0": {"edit/edit"},
	} {
		m.checkExact(t, m.split(t, file, m.comfyTransformer()), "cpu", names...)
	}
}

// The repository's vocabulary is in its processor's folder, and has a token for each byte.
func TestQwenImage21DownloadsWithItsProcessor(t *testing.T) {
	testenv.Long(t)
	m, files := newQwenMiniature(t, "2.1"), map[string]string{}
	for _, pattern := range []string{"*.json", "*/*"} {
		for _, name := range testenv.Must(fs.Glob(os.DirFS(m.folder), pattern))(t) {
			files[name] = contentOf(t, filepath.Join(m.folder, name))
		}
	}
	vocabulary := map[string]int{}
	for letter := '!'; letter < 0x144; letter++ {
		vocabulary[string(letter)] = len(vocabulary)
	}
	files["processor/tokenizer.json"] = `{"model": {"vocab": ` + string(testenv.Must(json.Marshal(vocabulary))(t)) + `}}`
	hubtest.Start(t, map[string]map[string]string{"owner/images": files})
	p := open(t, Config{Model: "owner/images", Backend: "cpu"})
	if got := len(p.model.Tokenize("a lovely cat").IDs) - len(p.model.Tokenize("a").IDs); got != len(" lovely cat") {
		t.Errorf("two more words are %d tokens", got)
	}
}

func TestMutationsOfQwenImageEndCleanly(t *testing.T) {
	testenv.Long(t)
	plan := func(ctx context.Context, p *Pipeline) error {
		r := Request{Prompt: "a cat", Steps: 1, References: []image.Image{qwenPattern(40, 40, false)}, ReferenceResolution: 32}
		if err := errorOf(p.Plan(ctx, r)); !errors.Is(err, ErrRequest) { // which a changed class of pipeline gives
			return err
		}
		return nil
	}
	for _, name := range []string{"2.1", "edit-2511"} {
		mutateModel(t, 3, []victim{newVictim(t, "", newQwenMiniature(t, name).folder, plan)})
	}
}

// Scaling these weights scales the residual stream, the values and a SwiGLU's hidden layer, and leaves the result.
var qwenScalable = regexp.MustCompile(`^(img_in|txt_in\.(out_layer|weight|bias))|to_v|add_v_proj|(to_out.0|to_add_out)\.bias|mlp\.(proj|net\.2)`)

func TestQwenImageHoldsActivationsPastF16(t *testing.T) {
	testenv.Long(t)
	for _, c := range [][3]string{{"2.1", "qwen_image_2.1_bf16", "2.1/edit"}, {"edit-2511", "qwen_image_bf16", "base/text"}} {
		m, file, task := newQwenMiniature(t, c[0]), c[1], c[2]
		transformer := nn.Tensors{}
		for full, w := range m.tensors {
			if name, inside := strings.CutPrefix(full, "transformer."); inside && qwenScalable.MatchString(name) {
				transformer[name] = ggml.Const(testgraph.Oracle(w.Scale(1<<18)), w.Shape...)
			} else if inside {
				transformer[name] = w
			}
		}
		config := m.split(t, file, transformer)
		onEveryDevice(t, func(t *testing.T, device Device) {
			if strings.Contains(device.Description, "software") && os.Getenv("REEL_TEST_MATRICES") == "" {
				return // without matrix hardware its usual precision is F32
			}
			config.Backend = device.Name
			m.check(t, open(t, config), task, 40, 0.02)
		})
	}
}

// One pipeline must not take the keys and values, or the embeddings, of the references of an earlier job.
func TestQwenImageEditsFollowTheirOwnReferences(t *testing.T) {
	testenv.Long(t)
	m := newQwenMiniature(t, "2.1")
	p := open(t, Config{Model: m.folder, Backend: "cpu", Precision: PrecisionF32})
	r := m.request(t, "2.1/edit")
	other := r
	other.References = []image.Image{qwenPattern(150, 70, false), qwenPattern(50, 90, true)}
	var previews int
	other.OnPreview = func(image.Image) error { previews++; return nil }
	first := testenv.Must(p.Generate(t.Context(), other))(t).Frames[0]
	m.check(t, p, "2.1/edit", 40, 3e-3)

	// A prompt without references has fewer embeddings than the one beside it.
	encodings := testenv.Must(p.EncodePrompts(t.Context(), []Request{r, m.request(t, "2.1/text")}))(t)
	for i, name := range []string{"2.1/edit", "2.1/text"} {
		m.encoding = encodings[i]
		m.check(t, p, name, 40, 3e-3)
	}
	other.Encoding = encodings[0]
	if again := testenv.Must(p.Generate(t.Context(), other))(t).Frames[0]; !math.IsInf(psnr(t, again, first), 1) || previews != 8 {
		t.Errorf("another request's encoding changes the result, or there are %d previews", previews)
	}
	r.Width, r.Height = 0, 0
	if resolved := testenv.Must(p.Resolve(r))(t); resolved.Width != 128 || resolved.Height != 64 {
		t.Errorf("a reference of 150x70 at a resolution of 96 gives a result of %dx%d", resolved.Width, resolved.Height)
	}
}

func TestQwenImageInpaintingKeepsTransparency(t *testing.T) {
	testenv.Long(t)
	m := newQwenMiniature(t, "2.1")
	r := m.request(t, "2.1/img2img")
	mask := image.NewGray(r.Image.Bounds())
	mask.SetGray(90, 60, color.Gray{255})
	r.Mask, r.Steps = mask, 1
	frame := testenv.Must(open(t, Config{Model: m.folder, Backend: "cpu"}).Generate(t.Context(), r))(t).Frames[0]
	for x := 11; x < 80; x++ {
		if got, want := color.RGBAModel.Convert(frame.At(x, 5)), color.RGBAModel.Convert(r.Image.At(x, 5)); got.(color.RGBA).A != want.(color.RGBA).A ||
			x > 53 && got != want {
			t.Fatalf("the kept pixel %d is %v, not %v", x, got, want)
		}
	}
}

func TestInpaintingLinesUpWithItsReference(t *testing.T) {
	testenv.Long(t)
	p := open(t, Config{Model: newQwenMiniature(t, "edit-2511").folder, Backend: "cpu"})
	source, mask := qwenPattern(150, 70, false), image.NewGray(image.Rect(0, 0, 150, 70))
	mask.SetGray(140, 60, color.Gray{255})
	r := Request{Image: source, Mask: mask, References: []image.Image{source}, ReferenceResolution: 96, Steps: 2}
	r = testenv.Must(p.Resolve(r))(t)
	frame := testenv.Must(p.Generate(t.Context(), r))(t).Frames[0]
	isKept := func(x, y int) bool { return color.NRGBAModel.Convert(frame.At(x, y)) == source.At(x, y) }
	if r.Width != 128 || r.Height != 64 || frame.Bounds() != source.Rect || !isKept(120, 60) || isKept(140, 60) {
		t.Errorf("the model works at %dx%d and gives %v, or the mask has moved", r.Width, r.Height, frame.Bounds())
	}
}

func TestQwenImageRefusesWhatACheckpointCannotDo(t *testing.T) {
	testenv.Long(t)
	m := newQwenMiniature(t, "edit-2511")
	edit := Request{Prompt: "a cat", References: []image.Image{qwenPattern(40, 40, false)}}
	blind := maps.Clone(m.tensors)
	maps.DeleteFunc(blind, func(name string, _ *ggml.Tensor) bool { return strings.Contains(name, "visual.") })
	nn.Rename(blind, "text_encoder.", strings.NewReplacer("model.language_model.", "model.language_model.", "model.", "model.language_model."))
	for _, c := range []struct {
		file, want string
		change     func(*Config, *Request)
	}{
		{"qwen_image_2512_bf16", "takes no reference image; use Qwen-Image-Edit", func(*Config, *Request) {}},
		{"myMix_v4", "add --preset base or", func(*Config, *Request) {}},
		{"myMix_v4", "if this is a Qwen-Image-Edit model, add --preset edit-2511", func(_ *Config, r *Request) { r.Steps = 8 }},
		{"qwen_image_edit_bf16", "this model takes up to 1", func(_ *Config, r *Request) { r.References = slices.Repeat(r.References, 2) }},
		{"qwen_image_edit_2509_bf16", "the reference resolution is 8", func(_ *Config, r *Request) { r.ReferenceResolution = 8 }},
		{"qwen_image_edit_2509_bf16", "vision tower", func(c *Config, _ *Request) {
			c.TextEncoder = filepath.Join(seeded.Folder(t, blind, qwenData+"edit-2511.json"), "text_encoder")
		}},
	} {
		config, r := m.split(t, c.file, m.comfyTransformer()), edit
		config.Backend = "cpu"
		c.change(&config, &r)
		_, err := open(t, config).Resolve(r)
		if (!errors.Is(err, ErrRequest) && !errors.Is(err, ErrModel)) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: want %q, got %v", c.file, c.want, err)
		}
	}
}
