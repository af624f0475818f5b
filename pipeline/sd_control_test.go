package pipeline

import (
	"errors"
	"image"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/pipeline/internal/frames"
)

// diffusers' results come from tools/sd_control.py. The control image is the mask of the other tests.

// scaleMatching multiplies the tensors whose names match a pattern.
func scaleMatching(tensors map[string]*ggml.Tensor, pattern string, factor float32) {
	matches := regexp.MustCompile(pattern).MatchString
	for name, tensor := range tensors {
		if matches(name) {
			values := testgraph.Values(tensor)
			for i := range values {
				values[i] *= factor
			}
			tensors[name] = ggml.Const(values, tensor.Shape...)
		}
	}
}

func sdControlNet(t *testing.T, name string) map[string]*ggml.Tensor {
	tensors := seeded.Set(t, sdData, name+"-controlnet").Tensors
	scaleMatching(tensors, `(hint_block|cond_embedding).*weight`, 2)
	return tensors
}

// sdControlled has a ControlNet in the original names for "sd1", and in a diffusers folder for "sdxl".
func sdControlled(t *testing.T, name string) Config {
	tensors := sdControlNet(t, name)
	path := sdFile(t, tensors, "")
	if name == "sdxl" {
		path = filepath.Join(seeded.Folder(t, tensors, sdData+"sdxl-controlnet.json"), "controlnet")
	}
	return Config{Model: sdMiniature(t, name), OtherParts: map[Part]string{"ControlNet": path}, Backend: "cpu", Precision: PrecisionF32}
}

func sdInpaintingModel(t *testing.T) string {
	const in = "model.diffusion_model.input_blocks.0.0.weight"
	tensors := seeded.Set(t, sdData, "sd1").Tensors
	tensors[in] = seeded.Tensor(in, 64, 9, 3, 3)
	return sdFile(t, tensors, "")
}

func sdInversion(t *testing.T, name string, tensors ...*ggml.Tensor) string {
	byName := map[string]*ggml.Tensor{}
	for _, tensor := range tensors {
		byName[tensor.Name] = tensor
	}
	return seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), byName, "")
}

func TestControlNetsAndInpaintingModelsMatchDiffusers(t *testing.T) {
	source, mask := readPNG(t, sdData+"source.png"), readPNG(t, sdData+"mask.png")
	for _, name := range []string{"sd1-control", "sdxl-control", "sd1-inpainting-model", "sd1-inpainting-control"} {
		t.Run(name, func(t *testing.T) {
			if name != "sd1-inpainting-control" {
				testenv.Long(t)
			}
			family, kind, _ := strings.Cut(name, "-")
			config, r := sdControlled(t, family), sdRequest()
			r.ControlImage = mask
			switch {
			case name == "sd1-control":
				r.ControlStrength = new(0.5)
			case family == "sdxl":
				r.Image = source
			default:
				config.Model, r.Image, r.Mask, r.Sampler = sdInpaintingModel(t), source, mask, "euler_a"
			}
			if kind == "inpainting-model" {
				config.OtherParts, r.ControlImage, r.Strength = nil, nil, new(1.0)
			}
			onEveryDevice(t, func(t *testing.T, device Device) {
				if strings.Contains(device.Description, "software") && !testenv.Slow() {
					t.Skip("software drivers take minutes for this; set REEL_TEST_SLOW")
				}
				config.Backend, config.Notice = device.Name, failOnNotice(t)
				checkImage(t, open(t, config), r, sdData+name)
			})
		})
	}
}

// A group norm follows each resnet's first convolution, and attention is linear in its values, so the result stays.
func TestAControlNetStaysCloseWithActivationsPastF16(t *testing.T) {
	testenv.Long(t)
	const factor = 1 << 18
	tensors := sdControlNet(t, "sd1")
	scaleMatching(tensors, `in_layers\.2|emb_layers|to_v`, factor)
	scaleMatching(tensors, `to_out\.0\.weight`, 1.0/factor)
	config := Config{Model: sdMiniature(t, "sd1"), OtherParts: map[Part]string{"ControlNet": sdFile(t, tensors, "")}}
	r := sdRequest()
	r.ControlImage, r.ControlStrength = readPNG(t, sdData+"mask.png"), new(0.5)
	onEveryDevice(t, func(t *testing.T, device Device) {
		if strings.Contains(device.Description, "software") && !testenv.Slow() {
			t.Skip("software drivers take minutes for this; set REEL_TEST_SLOW")
		}
		config.Backend = device.Name
		clip := testenv.Must(open(t, config).Generate(t.Context(), r))(t)
		quality := psnr(t, clip.Frames[0], readPNG(t, sdData+"sd1-control.png"))
		if t.Logf("%.1f dB", quality); quality < 32 {
			t.Error("the image is not within 32 dB of diffusers'")
		}
	})
}

func TestWhatAControlNetSees(t *testing.T) {
	testenv.Long(t)
	var notices []string
	config := sdControlled(t, "sd1")
	config.Notice = func(text string) { notices = append(notices, text) }
	p, source := open(t, config), readPNG(t, sdData+"source.png")
	latent := func(change func(*Request)) []float32 {
		r := sdRequest()
		r.Steps, r.Guidance.CFG, r.NegativePrompt = 1, new(1.0), nil
		change(&r)
		return denoised(t, p, r)[0]
	}
	edges := latent(func(r *Request) { r.ControlImage, r.Canny = source, true })
	testgraph.Near(t, "edges", edges, latent(func(r *Request) { r.ControlImage = frames.Edges(source, source.Bounds().Size()) }), 0)
	if slices.Equal(edges, latent(func(r *Request) { r.ControlImage = source })) {
		t.Error("the edges are not found")
	}
	off := latent(func(r *Request) { r.ControlImage, r.ControlStrength = source, new(0.0) })
	testgraph.Near(t, "a strength of 0", off, latent(func(*Request) {}), 1e-5)
	if !slices.Equal(slices.Compact(notices), []string{"no control image is given, so the ControlNet has no effect"}) {
		t.Errorf("the notices are %q", notices)
	}

	wide := Request{ControlImage: image.NewGray(image.Rect(0, 0, 400, 100)), Width: 64, Steps: 1, Hires: &Hires{}}
	if size := testenv.Must(p.Generate(t.Context(), wide))(t).Frames[0].Bounds().Size(); size != image.Pt(128, 32) {
		t.Errorf("a wide control image gives %v with hires", size)
	}
}

func TestTextualInversionsMatchDiffusers(t *testing.T) {
	p := open(t, Config{Model: sdMiniature(t, "sd1"), Backend: "cpu", Precision: PrecisionF32, Notice: failOnNotice(t)})
	toy, r := seeded.Tensor("<toy>", 3, 64), sdRequest()
	r.Prompt, r.Embeddings = "a lovely <toy> on a red sofa", []string{sdInversion(t, "learned_embeds", toy)}
	checkImage(t, p, r, sdData+"sd1-inversion")
	r.Prompt = "a lovely embedding:My-Toy on a red sofa"
	r.Embeddings = []string{sdInversion(t, "my-toy", ggml.Weight("emb_params", ggml.F32, toy.Data, 3, 64))}
	checkImage(t, p, r, sdData+"sd1-inversion")

	p = open(t, Config{Model: sdMiniature(t, "sdxl"), Backend: "cpu", Precision: PrecisionF32})
	r.Prompt, r.NegativePrompt = "a mystyle cat", new("blurry, mystyle")
	r.Embeddings = []string{
		sdInversion(t, "unused", seeded.Tensor("clip_l", 1, 64), seeded.Tensor("clip_g", 1, 128)),
		sdInversion(t, "mystyle", seeded.Tensor("clip_l", 2, 64), seeded.Tensor("clip_g", 2, 128)),
	}
	checkImage(t, p, r, sdData+"sdxl-inversion")
}

func TestControlsAndInversionsThatDoNotFitAreRefused(t *testing.T) {
	testenv.Long(t)
	sd1, sdxl, mask := sdControlled(t, "sd1"), sdControlled(t, "sdxl"), readPNG(t, sdData+"mask.png")
	with := func(path string) Config {
		return Config{Model: sd1.Model, OtherParts: map[Part]string{"ControlNet": path}}
	}
	inversion := func(tensors ...*ggml.Tensor) Request {
		return Request{Embeddings: []string{sdInversion(t, "a", tensors...)}}
	}
	plain := Config{Model: sd1.Model}
	for want, c := range map[string]struct {
		config  Config
		request Request
	}{
		"ControlNet for SDXL; use the ControlNet of SD 1": {config: with(sdxl.OtherParts["ControlNet"])},
		"ControlNet for SD 1 or SD 2":                     {config: Config{Model: sdxl.Model, OtherParts: sd1.OtherParts}},
		"holds no ControlNet":                             {config: with(sdxl.Model)},
		"ControlNet Union":                                {config: with(sdInversion(t, "a", seeded.Tensor("task_embedding", 6, 320)))},
		"give it a ControlNet with --control-net":         {plain, Request{ControlImage: mask}},
		"takes no control video":                          {sd1, Request{ControlVideo: videoOf(t, footage(1, 25))}},
		"the control strength is 2.5":                     {sd1, Request{ControlImage: mask, ControlStrength: new(2.5)}},
		"takes no control image":                          {request: Request{ControlImage: mask}},
		"only inpaints":                                   {Config{Model: sdInpaintingModel(t)}, Request{Image: mask}},
		"takes no textual inversion":                      {request: inversion(seeded.Tensor("a", 64))},
		"inversion for SDXL, and this model is SD 1":      {plain, inversion(seeded.Tensor("clip_l", 64), seeded.Tensor("clip_g", 128))},
		"its vectors have 96 values":                      {plain, inversion(seeded.Tensor("emb_params", 2, 96))},
		"it has 2 tensors":                                {plain, inversion(seeded.Tensor("a", 64), seeded.Tensor("b", 64))},
	} {
		c.config.Backend = "cpu"
		p, err := Open(t.Context(), c.config)
		if err == nil {
			_, err = p.Plan(t.Context(), c.request)
			err = errors.Join(err, p.Close())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
