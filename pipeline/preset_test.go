package pipeline

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

// demoNamed has the demo's transformer under another name.
func demoNamed(t *testing.T, name string) *Pipeline {
	config := demoOnDisk()
	data := testenv.Must(os.ReadFile(config.DiffusionModel))(t)
	config.DiffusionModel = filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(config.DiffusionModel, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return open(t, config)
}

func TestDevWithTheDistilledLoRATakesTheDistilledRecipe(t *testing.T) {
	p := demoNamed(t, "ltx-2.3-22b-dev-fp8.gguf")
	official := demoLoRA(t, "ltx-2.3-22b-distilled-lora-384-1.1.safetensors", "proj_out", nil)
	with := func(path string, weight float64) Request { return Request{LoRAs: []LoRA{{path, &weight}}} }
	rank384 := map[string]string{"lora_rank": "384"}
	for name, c := range map[string]struct {
		request   Request
		distilled bool
	}{
		"by flag":           {with(official, 0.5), true},
		"by tag":            {Request{Prompt: "<lora:ltx-2.3-22b-distilled-lora-384-1.1:0.5>", LoRAFolder: filepath.Dir(official)}, true},
		"renamed":           {with(demoLoRA(t, "fast.safetensors", "adaln_single.linear", rank384), 1), true},
		"by title":          {with(demoLoRA(t, "a.safetensors", "proj_out", map[string]string{"modelspec.title": "LTX Distilled LoRA"}), 1), true},
		"none":              {Request{}, false},
		"at weight 0":       {with(official, 0), false},
		"taken away":        {with(official, -0.5), false},
		"in hires alone":    {Request{Hires: &Hires{LoRAs: []LoRA{{Path: official}}}}, false},
		"with preset dev":   {Request{LoRAs: []LoRA{{Path: official}}, Preset: "dev"}, false},
		"a style of a rank": {with(demoLoRA(t, "style.safetensors", "proj_out", rank384), 1), false},
		"a style for it":    {with(demoLoRA(t, "anime_for_ltx-2.3-distilled.safetensors", "proj_out", nil), 1), false},
		"a distillery":      {with(demoLoRA(t, "distillery.safetensors", "proj_out", nil), 1), false},
	} {
		preset, steps, cfg := "dev", 30, 3.0
		if c.distilled {
			preset, steps, cfg = "distilled", 8, 1
		}
		if r := testenv.Must(p.Resolve(c.request))(t); r.Preset != preset || r.Steps != steps || *r.Guidance.CFG != cfg {
			t.Errorf("%s: the preset is %s, with %d steps at a CFG scale of %v", name, r.Preset, r.Steps, *r.Guidance.CFG)
		}
	}
}

func TestHiresNeverAddsTheDistilledLoRATwice(t *testing.T) {
	p, r := demoNamed(t, "dev.gguf"), Request{Width: 32, Height: 32, Frames: 9, Steps: 1}
	lora := demoLoRA(t, "distilled-lora.safetensors", "proj_out", nil)
	upscaler := saved(t, "x2.safetensors", seeded.Set(t, "testdata", "upscaler").Tensors)
	r.LoRAs, r.Hires = []LoRA{{lora, new(0.25)}}, &Hires{Upscaler: upscaler, Steps: 1}
	if got, want := denoised(t, p, r), denoised(t, open(t, demoOnDisk()), r); !slices.Equal(slices.Concat(got...), slices.Concat(want...)) {
		t.Error("dev with the LoRA does not run as the same weights do under the name distilled")
	}
	r.Preset = "dev"
	got := denoised(t, p, r)[models.VideoStream]
	r.Hires.LoRAs = []LoRA{{lora, new(0.75)}}
	if !slices.Equal(got, denoised(t, p, r)[models.VideoStream]) {
		t.Error("the second stage of the dev preset does not have the LoRA at a weight of 1")
	}
}

func TestAFileThatIsNeitherDevNorDistilledAsksForThePreset(t *testing.T) {
	p := demoNamed(t, "my-devil.gguf")
	wantError(t, errorOf(p.Resolve(Request{})), ErrRequest, "--preset dev", "--preset distilled")
	for _, r := range []Request{
		{Preset: "distilled"}, {Steps: 20}, {Sigmas: []float64{1, 0.5}}, {Guidance: Guidance{CFG: new(4.0)}},
		{LoRAs: []LoRA{{Path: demoLoRA(t, "distilled.safetensors", "proj_out", nil)}}},
	} {
		testenv.Must(p.Resolve(r))(t)
	}
	r := Request{Width: 32, Height: 32, Frames: 1, Steps: 1, Preset: "distilled"}
	latents := testenv.Must(p.Denoise(t.Context(), r, testenv.Must(p.EncodePrompt(t.Context(), r))(t)))(t)
	testenv.Must(p.DecodeVideo(t.Context(), Request{}, latents))(t) // which needs no recipe

	for name, want := range map[string]string{"LTX23DevFP8.gguf": "dev", "ltx-undistilled.gguf": "dev", "LTX_Distill.gguf": "distilled"} {
		if got := testenv.Must(demoNamed(t, name).Resolve(Request{}))(t).Preset; got != want {
			t.Errorf("%s has the preset %s", name, got)
		}
	}
}

func sdxlNamed(t *testing.T, name string, tensors map[string]*ggml.Tensor) *Pipeline {
	return open(t, Config{Model: saved(t, name+".safetensors", tensors), Backend: "cpu", Precision: PrecisionF32})
}

func TestAUNetThatPredictsX0RunsAsSuch(t *testing.T) {
	tensors := seeded.Set(t, sdData, "sdxl").Tensors
	const last = "model.diffusion_model.out.2."
	tensors[last+"weight"] = ggml.Const(make([]float32, tensors[last+"weight"].Len()), tensors[last+"weight"].Shape...)
	tensors[last+"bias"] = ggml.Const([]float32{0.5, 0.5, 0.5, 0.5}, 4)
	for name, r := range map[string]Request{"sdxl_lightning_1step_x0": {}, "renamed": {Preset: "x0", Steps: 2}} {
		r.Width, r.Height = 32, 32
		got := denoised(t, sdxlNamed(t, name, tensors), r)[models.VideoStream]
		testgraph.Near(t, name, got, slices.Repeat([]float32{0.5}, len(got)), 1e-5)
	}
}

// The timesteps and samplers are those of the model cards.
func TestFewStepRecipesOfStableDiffusion(t *testing.T) {
	sigmaAt := func(timestep int) float64 {
		alphaBar := 1.0
		for i := range timestep + 1 {
			alphaBar *= 1 - math.Pow(math.Sqrt(0.00085)+(math.Sqrt(0.012)-math.Sqrt(0.00085))*float64(i)/999, 2)
		}
		return math.Sqrt((1 - alphaBar) / alphaBar)
	}
	tensors, four, eight := seeded.Set(t, sdData, "sdxl").Tensors, []int{999, 749, 499, 249}, []int{999, 874, 749, 624, 499, 374, 249, 124}
	base := sdxlNamed(t, "base", tensors)
	withLoRA := func(name string) Request {
		return Request{LoRAs: []LoRA{{Path: saved(t, name+".safetensors", map[string]*ggml.Tensor{"a.diff": seeded.Tensor("", 1)})}}}
	}
	for _, c := range []struct {
		checkpoint, lora, sampler string
		cfg                       float64
		timesteps                 []int
	}{
		{"dmd2_sdxl_4step_unet_fp16", "", "lcm", 1, four},
		{"dmd2_sdxl_1step_unet_fp16", "", "lcm", 1, []int{399}},
		{"Hyper-SDXL-1step-Unet", "", "lcm", 1, []int{800}},
		{"", "dmd2_sdxl_4step_lora", "lcm", 1, four},
		{"", "sdxl_lightning_8step_lora", "euler", 1, eight},
		{"", "Hyper-SDXL-1step-lora", "euler", 1, []int{999}},
		{"", "Hyper-SDXL-8steps-CFG-lora", "euler", 5, eight},
		{"", "lcm-lora-sdxl/pytorch_lora_weights", "lcm", 1, []int{999, 759, 499, 259}},
	} {
		p, r := base, Request{}
		if c.lora != "" {
			r = withLoRA(c.lora)
		} else {
			p = sdxlNamed(t, c.checkpoint, tensors)
		}
		j := testenv.Must(p.resolve(testenv.Must(p.Resolve(r))(t)))(t) // as a batch does
		sigmas := firstSigmas(t, p, j)
		near := func(sigma float64, timestep int) bool { return math.Abs(sigma/sigmaAt(timestep)-1) < 1e-4 }
		if j.Sampler != c.sampler || *j.Guidance.CFG != c.cfg || !slices.EqualFunc(sigmas[:len(sigmas)-1], c.timesteps, near) {
			t.Errorf("%s%s: %s at a CFG scale of %v through %v", c.checkpoint, c.lora, j.Sampler, *j.Guidance.CFG, sigmas)
		}
	}
	for _, style := range []string{"lightning_bolts_sdxl_lora", "lightning", "turbocharger", "hyper_v2", "ink-1500steps", "lightning-2500step"} {
		if preset := testenv.Must(base.Resolve(withLoRA(style)))(t).Preset; preset != "epsilon" {
			t.Errorf("the LoRA %s gives the preset %s", style, preset)
		}
	}
}

func TestTheBaseZImageTakesTheStepsOfADistillationLoRA(t *testing.T) {
	_, config := zImageFiles(t)
	config.Backend, config.DiffusionModel = "cpu", saved(t, "z_image_bf16.safetensors", readFile(t, config.DiffusionModel).Tensors)
	p := open(t, config)
	for name, steps := range map[string]int{"Z-Image-Fun-Lora-Distill-4-Steps": 4, "ink_z_image_turbo": 28} {
		lora := saved(t, name+".safetensors", map[string]*ggml.Tensor{"a.diff": seeded.Tensor("", 1)})
		if r := testenv.Must(p.Resolve(Request{LoRAs: []LoRA{{Path: lora}}}))(t); r.Steps != steps || (*r.Guidance.CFG == 1) != (steps == 4) {
			t.Errorf("%s gives %d steps at a CFG scale of %v", name, r.Steps, *r.Guidance.CFG)
		}
	}
}
