package pipeline

import (
	"image"
	"image/color"
	"maps"
	"math/rand/v2"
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
	"github.com/reel/reel/weights"
)

// The expected values are those of diffusers' pipelines; see tools/flux.py.
const fluxData = "../models/mmdit/testdata/"

// fluxMiniature is that of "flux" or "flux2". Its folder and its original transformer have different values.
type fluxMiniature struct {
	name     string
	weights  tensors
	expected *weights.Set
}

func newFluxMiniature(t *testing.T, name string) fluxMiniature {
	m := fluxMiniature{name, seeded.Set(t, fluxData, name).Tensors, readFile(t, fluxData+name+".safetensors")}
	for key, w := range maps.Clone(m.weights) {
		if key == "vae.bn.running_var" {
			m.weights[key] = ggml.Const(testgraph.Run(t, w.Shift(1)), w.Shape...)
		} else if rest, ok := strings.CutSuffix(key, "y_norm.weight"); ok && strings.HasPrefix(key, "original.") {
			m.weights[rest+"y_norm.scale"] = w
			delete(m.weights, key)
		}
	}
	return m
}

func (m fluxMiniature) folder(t *testing.T) Config {
	return Config{Model: seeded.Folder(t, m.weights, fluxData+m.name+".json")}
}

// split stores the files that ComfyUI has, with the original transformer.
func (m fluxMiniature) split(t *testing.T, root, transformer string) Config {
	write := func(name, prefix string) string {
		return seeded.Write(t, filepath.Join(root, name+".safetensors"), m.weights, prefix)
	}
	c := Config{DiffusionModel: write(transformer, "original."), TextEncoder: write("encoder", "text_encoder."), VAE: write("ae", "vae.")}
	if m.name == "flux" {
		c.TextEncoder2 = write("t5xxl", "text_encoder_2.")
	}
	return c
}

func fluxImage(width, height int, upsideDown bool) image.Image {
	m := image.NewRGBA(image.Rect(0, 0, width, height))
	for at := range width * height {
		x, y := at%width, at/width
		c := color.RGBA{uint8(x * 3), uint8(y * 5), uint8((x/12 + y/12) % 2 * 200), 255}
		if upsideDown {
			x, y = width-1-x, height-1-y
		}
		m.Set(x, y, c)
	}
	return m
}

func (m fluxMiniature) request(t *testing.T, name string) Request {
	source, mask := fluxImage(48, 32, false), image.NewGray(image.Rect(0, 0, 48, 32))
	for at := range mask.Pix {
		mask.Pix[at] = uint8(min(at%48/16, 1) * 255)
	}
	r := map[string]Request{
		"cfg":        {Guidance: Guidance{CFG: new(2.0)}, EmbeddedGuidance: new(2.0), NegativePrompt: new(m.expected.Text("negative_prompt"))},
		"img2img":    {Image: source, Strength: new(0.5)},
		"inpaint":    {Image: source, Strength: new(0.5), Mask: mask},
		"kontext":    {Preset: "kontext", References: []image.Image{fluxImage(90, 60, false)}, ReferenceResolution: 64},
		"references": {References: []image.Image{fluxImage(85, 70, false), fluxImage(64, 96, true)}},
	}[name]
	if name == "inpaint" && m.name == "flux2" { // whose pipeline also attends to the image
		r.References = []image.Image{source}
	}
	if slices.Contains([]string{"kohya", "xlabs", "bfl", "lokr", "peft"}, name) {
		r.LoRAs = []LoRA{{Path: seeded.Write(t, filepath.Join(t.TempDir(), "lora.safetensors"), m.weights, name+"."), Weight: new(0.25)}}
	}
	r.Prompt, r.Width, r.Height, r.Steps, r.Seed, r.RNG = m.expected.Text("prompt"), 48, 32, 4, 7, "cpu"
	return r
}

// check holds each case's final latent to a relative error, and its image, where that is stored, to some decibels.
func (m fluxMiniature) check(t *testing.T, config Config, cases string, limit, decibels float64) {
	t.Helper()
	p := open(t, config)
	for name := range strings.FieldsSeq(cases) {
		r := m.request(t, name)
		r.Trace = &Trace{}
		frame := testenv.Must(p.Generate(t.Context(), r))(t).Frames[0]
		latent := r.Trace.tensors[slices.IndexFunc(r.Trace.tensors, func(t *ggml.Tensor) bool { return t.Name == "latent.video" })]
		var kept []float32
		for five := range slices.Chunk(testgraph.Values(latent), 5) {
			kept = append(kept, five[0])
		}
		testgraph.Near(t, m.name+", "+name, kept, testgraph.Values(m.expected.Tensors[name+".latent"]), limit)
		if pixels := m.expected.Raw[name+".image"].Data; pixels != nil {
			want := image.NewRGBA(frame.Bounds())
			for at := range len(pixels) / 3 {
				want.Set(at%r.Width, at/r.Width, color.RGBA{pixels[3*at], pixels[3*at+1], pixels[3*at+2], 255})
			}
			if quality := psnr(t, frame, want); quality < decibels {
				t.Errorf("%s, %s: the image has a PSNR of %.1f dB", m.name, name, quality)
			}
		}
	}
}

func (m fluxMiniature) checkExactly(t *testing.T, config Config, backend, cases string) {
	t.Helper()
	config.Backend, config.Precision = backend, PrecisionF32
	if config.Notice == nil {
		config.Notice = failOnNotice(t)
	}
	m.check(t, config, cases, 2e-4, 40)
}

// fluxCases lists, for each miniature, the cases for every device, the folder's others, and those of the original names.
var fluxCases = map[string]struct{ everywhere, folder, transformer, original string }{
	"flux":  {"dev kontext", "cfg img2img inpaint kohya xlabs bfl", "flux1-schnell", "schnell peft"},
	"flux2": {"distilled references", "inpaint kohya bfl lokr", "flux-2-klein-base-4b", "base peft"},
}

func TestFluxMatchesDiffusers(t *testing.T) {
	for name, c := range fluxCases {
		m := newFluxMiniature(t, name)
		folder := m.folder(t)
		onEveryDevice(t, func(t *testing.T, device Device) {
			cases := c.everywhere
			if strings.Contains(device.Description, "software") && !testenv.Slow() { // where 512 tokens of text take long
				cases = strings.Fields(cases)[1]
			}
			m.checkExactly(t, folder, device.Name, cases)
		})
		m.checkExactly(t, m.split(t, t.TempDir(), c.transformer), "cpu", c.original)
		if os.Getenv("REEL_TEST_ALL") == "" {
			continue
		}
		m.checkExactly(t, folder, "cpu", c.folder)
		converted := Config{Model: filepath.Join(t.TempDir(), "converted.gguf")}
		if err := Convert(t.Context(), Conversion{Input: folder.Model, Output: converted.Model, Type: "f32"}); err != nil {
			t.Fatal(err)
		}
		m.checkExactly(t, converted, "cpu", c.everywhere)
	}
}

// These layers write the residual stream or the values. The norms make up for their scale, so the result stays.
var fluxScaled = regexp.MustCompile(`^transformer\.((x|context)_embedder\.|.*\.(net\.2|linear_out)\.|single.*\.(proj_out|to_out)\.|` +
	`transformer_blocks.*(\.(to_v|add_v_proj)\.|(to_out\.0|to_add_out)\.bias))`)

func TestFluxActivationsInTheMillions(t *testing.T) {
	testenv.Long(t)
	for name, c := range fluxCases {
		m := newFluxMiniature(t, name)
		for key, w := range m.weights {
			if fluxScaled.MatchString(key) {
				m.weights[key] = ggml.Const(testgraph.Run(t, w.Scale(1<<20)), w.Shape...)
			}
		}
		config := m.folder(t)
		onEveryDevice(t, func(t *testing.T, device Device) {
			if strings.Contains(device.Description, "software") && os.Getenv("REEL_TEST_MATRICES") == "" {
				return // without matrix hardware its usual precision is F32
			}
			config.Backend = device.Name
			m.check(t, config, strings.Fields(c.everywhere)[1], 0.02, 36)
		})
	}
}

// Fused weights are cut into layers, so each format's scales have to be cut with them.
func TestFluxRunsComfyFormatsAsTheirValues(t *testing.T) {
	testenv.Long(t)
	m, random, format := newFluxMiniature(t, "flux"), rand.New(rand.NewPCG(1, 2)), 0
	for _, name := range slices.Sorted(maps.Keys(m.weights)) {
		if w := m.weights[name]; strings.HasPrefix(name, "original.") && strings.Contains(name, "blocks.") && len(w.Shape) == 2 {
			for last, part := range comfyLayer(random, format, w.Dim(0), w.Dim(1)) {
				m.weights[strings.TrimSuffix(name, "weight")+last] = part
			}
			format++
		}
	}
	mixed, r := m.split(t, t.TempDir(), "mixed"), m.request(t, "peft")
	plain := mixed
	plain.DiffusionModel = rewritten(t, mixed.DiffusionModel, func(all tensors) {
		for name, w := range all {
			all[name] = ggml.Const(testgraph.Values(w), w.Shape...)
		}
	})
	r.Steps = 1
	testgraph.Near(t, "latent", latentOf(t, openExact(t, mixed, "cpu"), r), latentOf(t, openExact(t, plain, "cpu"), r), 2e-4)
}

func TestFluxIsFoundInACheckpointAndInAComfyUITree(t *testing.T) {
	testenv.Long(t)
	m, whole := newFluxMiniature(t, "flux"), tensors{}
	for from, to := range map[string]string{
		"original.": "model.diffusion_model.", "text_encoder.": "text_encoders.clip_l.transformer.text_model.",
		"text_encoder_2.": "text_encoders.t5xxl.transformer.", "vae.": "vae.",
	} {
		for name, w := range m.weights {
			if rest, ok := strings.CutPrefix(name, from); ok {
				whole[to+rest] = w
			}
		}
	}
	checkpoint := Config{Model: saved(t, "flux1-schnell-fp8.safetensors", whole)}
	m.checkExactly(t, checkpoint, "cpu", "schnell")
	checkpoint.TextEncoder2 = m.split(t, t.TempDir(), "other").TextEncoder2
	m.checkExactly(t, checkpoint, "cpu", "schnell")

	// Only their widths say which Qwen3 is the model's.
	m, root := newFluxMiniature(t, "flux2"), t.TempDir()
	m.split(t, root, "klein_base")
	seeded.Write(t, filepath.Join(root, "qwen_3_4b.safetensors"), seeded.Set(t, zImageData, "miniature").Tensors, "text_encoder.")
	m.checkExactly(t, Config{Model: root, Notice: func(string) {}}, "cpu", "base")
}

func TestFluxHasHiresPreviewsAndItsOwnTokens(t *testing.T) {
	testenv.Long(t)
	for name, edit := range map[string]string{"flux": "kontext", "flux2": "references"} {
		m, previews := newFluxMiniature(t, name), 0
		config, r := m.folder(t), m.request(t, edit)
		config.Backend, r.Steps, r.Hires = "cpu", 2, &Hires{Scale: 1.5}
		r.OnPreview = func(image.Image) error { previews++; return nil }
		size := testenv.Must(open(t, config).Generate(t.Context(), r))(t).Frames[0].Bounds().Size()
		if size != image.Pt(80, 48) || previews != 4 {
			t.Errorf("%s makes %v, with %d previews", name, size, previews)
		}
		if ids := testenv.Must(Tokenize(config.Model, "a"))(t); !slices.Equal(ids[:3], map[string][]int32{"flux": {3, 9, 1}, "flux2": {151644, 872, 198}}[name]) {
			t.Errorf("%s gives the ids %v", name, ids[:3])
		}
	}
}

func TestFluxAsksWhereNamesDoNotTellTheVariant(t *testing.T) {
	flux, klein := newFluxMiniature(t, "flux"), newFluxMiniature(t, "flux2")
	resolve := func(config Config, r Request) (Request, error) {
		config.Backend = "cpu"
		return open(t, config).Resolve(r)
	}
	edit := Request{References: []image.Image{fluxImage(90, 60, false)}}
	wantError(t, errorOf(resolve(flux.folder(t), edit)), ErrRequest, "add --preset kontext")
	wantError(t, errorOf(resolve(flux.split(t, t.TempDir(), "schnell"), edit)), ErrRequest, "use FLUX.1 Kontext")
	mix, guided := klein.split(t, t.TempDir(), "my-mix"), Guidance{CFG: new(4.0)}
	for _, r := range []Request{{}, {Steps: 20}, {Guidance: guided}} {
		wantError(t, errorOf(resolve(mix, r)), ErrRequest, "--preset distilled or --preset base")
	}
	testenv.Must(resolve(mix, Request{Steps: 20, Guidance: guided}))(t)
}
