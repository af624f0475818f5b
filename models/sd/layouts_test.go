package sd

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

const (
	sd1File  = "v1-5-pruned-emaonly-fp16.safetensors"
	sd2File  = "v2-1_768-ema-pruned.safetensors"
	sdxlFile = "sd_xl_base_1.0.safetensors"

	sdxlControlNet = "controlnet-canny-sdxl-1.0"
)

// manifest has no values and no configs; see tools/sd_layouts.py and tools/sd_values.py.
func manifest(t testing.TB, name string) *weights.Set {
	folder := os.DirFS("testdata")
	if name == sd1File || name == sdxlFile || name == sdxlControlNet {
		folder = assets.Manifests
	}
	return testenv.Must(weights.FromManifest(folder, name))(t)
}

// allStages builds the graphs of a guided job from an image, which uses every layer of the text encoders.
func allStages(m models.Model) (outputs []*ggml.Tensor, err error) {
	err = ggml.Build(func() {
		size, codec := m.Presets()[0].Size, m.Codec(models.VideoStream)
		pass := models.Pass{Embeddings: m.EncodePrompt(models.Prompt{Tokens: m.Tokenize("a cat"), ClipSkip: 1})}
		phase := modeltest.FirstPhase(m, size)
		step := phase.NewStep(pass, pass)
		step.Latents[0] = codec.Encode(ggml.Input("", ggml.F32, 1, size.Height, size.Width, 3))
		outputs = codec.Decode(size, phase.Denoise(step)[1][0].RequireShape(size.Width*size.Height/64, 4), 0)
	})
	return outputs, err
}

// Only SDXL's second encoder is pooled. Its first is not normalized. The bias of the VAE's keys cancels in the softmax.
var notNeeded = regexp.MustCompile(`^(betas|model_ema|posterior)|alphas_cumprod|logit_scale|^cond_stage_model.*text_projection|(\.|to_)k\.bias`)

func isNeeded(name string, v version) bool {
	first := strings.HasPrefix(name, "conditioner.embedders.0.") || strings.HasPrefix(name, "text_encoder.")
	return !notNeeded.MatchString(name) && (v != xl || !first || !strings.Contains(name, "final_layer_norm"))
}

func TestGraphsUseExactlyTheTensorsOfTheRealFiles(t *testing.T) {
	for name, want := range map[string]struct {
		version        version
		preset         string
		side, headSize int
	}{
		sd1File: {v1, epsilon, 512, 40}, "stable-diffusion-v1-5": {v1, epsilon, 512, 40},
		sd2File: {v2, velocity, 768, 64}, "stable-diffusion-2-1-base": {v2, epsilon, 512, 64},
		sdxlFile: {xl, epsilon, 1024, 64}, "stable-diffusion-xl-base-1.0": {xl, epsilon, 1024, 64},
		"tiny-sd.safetensors": {v1, epsilon, 512, 40}, "tiny-sd": {v1, epsilon, 512, 40},
		"SSD-1B-A1111.safetensors": {xl, epsilon, 1024, 64}, "SSD-1B": {xl, epsilon, 1024, 64},
	} {
		set := manifest(t, name)
		all := slices.Collect(maps.Keys(set.Tensors))
		m := testenv.Must(load(modeltest.PartsOf(detect, set)))(t).(*model)
		if len(set.Tensors) > 0 {
			t.Errorf("%s: %v would be reported as unused", name, slices.Collect(maps.Keys(set.Tensors)))
		}
		up := slices.DeleteFunc(slices.Clone(m.unet.Up), func(l level) bool { return l.Transformers == nil })
		p, headSize := m.Presets()[0], up[len(up)-1].Transformers[0].headSize
		if m.version != want.version || p.Name != want.preset || p.Size.Width != want.side || headSize != want.headSize {
			t.Errorf("%s is %v with the preset %s at %v, and heads of %d", name, m.version, p.Name, p.Size, headSize)
		}
		used := map[string]bool{}
		for _, block := range compiler.Compile(compiler.Target{Fuses: true}, testenv.Must(allStages(m))(t)...).Weights {
			used[block.Weight.Name] = true
		}
		for _, tensor := range all {
			if needed := isNeeded(tensor, m.version); used[tensor] != needed {
				t.Errorf("%s: %s is needed: %v, and used: %v", name, tensor, needed, used[tensor])
			}
		}
	}
}

func TestGraphsUseAllTensorsOfTheRealControlNets(t *testing.T) {
	for file, name := range map[string]string{sd1File: "control_v11p_sd15_canny_fp16.safetensors", sdxlFile: sdxlControlNet} {
		set := manifest(t, name)
		unused := slices.Collect(maps.Values(set.Tensors))
		m := testenv.Must(load(modeltest.PartsOf(detect, manifest(t, file), set)))(t)
		size, preset := models.Size{Width: 64, Height: 64, Frames: 1}, m.Presets()[0]
		recipe := testenv.Must(m.Plan(models.DefaultParams(m, preset, size), []models.Input{{Role: models.RoleControlImage, Strength: 1}}))(t)
		phase := recipe.Phases[0]
		step := phase.NewStep(modeltest.PassOf(m, "a cat"))
		step.Conditions[0] = phase.Conditions[0].Encoder.Encode(ggml.Input("", ggml.F32, 1, 64, 64, 3))
		used := map[string]bool{}
		for _, buffer := range compiler.Compile(compiler.Target{Fuses: true}, phase.Denoise(step)[0][0]).Weights {
			used[buffer.Weight.Name] = true
		}
		unused = slices.DeleteFunc(unused, func(tensor *ggml.Tensor) bool { return used[tensor.Name] })
		if len(unused) > 0 || len(set.Tensors) > 0 {
			t.Errorf("%s: %d tensors are not used, and %d not bound", name, len(unused), len(set.Tensors))
		}
	}
}

func TestAPipelinesOwnControlNetIsUsed(t *testing.T) {
	set := manifest(t, "sdxl")
	maps.Copy(set.Tensors, manifest(t, "sdxl-controlnet").Tensors)
	parts := modeltest.PartsOf(detect, set)
	delete(parts, partControlNet) // only a flag names a file for it
	if !testenv.Must(load(parts))(t).Spec().Has(models.RoleControlImage) || len(set.Tensors) > 0 {
		t.Errorf("it takes no control image, or leaves %d tensors", len(set.Tensors))
	}
}

func TestAControlledInpaintingModelKeepsTheContract(t *testing.T) {
	set := manifest(t, "sd1")
	resize("model.diffusion_model.input_blocks.0.0.weight", 64, 9, 3, 3)(set)
	modeltest.Check(t, Family(), []*weights.Set{set, manifest(t, "sd1-controlnet")})
}

// Shapes come from the files, so the test above holds them only if another shape is refused.
func TestAnyOtherShapeIsRefused(t *testing.T) {
	number := regexp.MustCompile(`(blocks?|encoder\.layers)\.\d+`)
	seen := map[string]bool{} // one layer of each kind keeps this quick
	for _, name := range slices.Sorted(maps.Keys(manifest(t, "sdxl").Tensors)) {
		kind := number.ReplaceAllString(strings.Replace(name, "output_", "input_", 1), "")
		if seen[kind] || strings.HasPrefix(name, "first_stage_model.") || strings.Contains(name, "middle_") || !isNeeded(name, xl) {
			continue
		}
		seen[kind] = true
		set := manifest(t, "sdxl")
		shape := set.Tensors[name].Shape
		shape[min(1, len(shape)-1)]++
		parts := modeltest.PartsOf(detect, set)
		if len(parts) < 4 {
			continue // the pipeline refuses it for the missing part
		}
		m, err := load(parts)
		if err == nil {
			_, err = allStages(m)
		}
		if err == nil {
			t.Errorf("%s is accepted as %v", name, shape)
		}
	}
}

func resize(name string, shape ...int) func(*weights.Set) {
	return func(s *weights.Set) { s.Tensors[name] = ggml.Weight(name, ggml.F16, nil, shape...) }
}

func remove(prefix string) func(*weights.Set) {
	return func(s *weights.Set) {
		maps.DeleteFunc(s.Tensors, func(name string, _ *ggml.Tensor) bool { return strings.HasPrefix(name, prefix) })
	}
}

func setMeta(key string, value any) func(*weights.Set) {
	return func(s *weights.Set) { s.Meta[key] = value }
}

const schedulerConfig = "scheduler/scheduler_config.json"

func TestRelativesAndIncompleteFilesAreRefused(t *testing.T) {
	const in = "model.diffusion_model."
	for want, c := range map[string]struct {
		file   string
		change func(*weights.Set)
	}{
		"takes 8 channels":                     {"sd1", resize(in+"input_blocks.0.0.weight", 64, 8, 3, 3)},
		"refiner":                              {"sdxl", resize(in+"label_emb.0.0.weight", 256, 2560)},
		"Playground":                           {"sdxl", resize("edm_mean", 4)},
		"missing at level 1":                   {"sd1", remove(in + "input_blocks.5.1.")},
		"missing at level 0":                   {"sd1", remove(in + "output_blocks.8.")},
		"conv2.bias is missing":                {"sd1", remove(in + "middle_block.2.out_layers.3.bias")},
		"no text_projection":                   {"sdxl", remove("conditioner.embedders.1.model.text_projection")},
		"lacks its queries":                    {"sd2", remove("text_encoder.text_model.encoder.layers.1.self_attn.k_proj")},
		"3 of its 23 layers":                   {"sd2", setMeta("text_encoder/config.json", `{"num_hidden_layers": 23}`)},
		"does not make 5 heads":                {"sd2", setMeta("unet/config.json", `{"attention_head_dim": 5}`)},
		"class_embed_type is timestep":         {"sd2", setMeta("unet/config.json", `{"class_embed_type": "timestep"}`)},
		"config cannot be read":                {"sd2", setMeta("unet/config.json", `{"attention_head_dim": [`)},
		`prediction_type is "flow_prediction"`: {"sd1", setMeta(schedulerConfig, `{"prediction_type": "flow_prediction"}`)},
		"sigmoid betas":                        {"sd1", setMeta(schedulerConfig, `{"beta_schedule": "sigmoid"}`)},
		"more than the text encoder's":         {"sd1", resize("cond_stage_model.transformer.text_model.embeddings.token_embedding.weight", 1000, 64)},
	} {
		set := manifest(t, c.file)
		if c.file == "sd2" {
			set.Meta["unet/config.json"] = `{"attention_head_dim": [2, 3]}`
		}
		c.change(set)
		if _, err := load(modeltest.PartsOf(detect, set)); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), c.file) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestTheCheckpointSuggestsItsPreset(t *testing.T) {
	named := func(name string) func(*weights.Set) { return func(s *weights.Set) { s.Path = "/lcm/" + name } }
	spread := func(by float32) func(*weights.Set) {
		return func(s *weights.Set) {
			s.Tensors["model.diffusion_model.output_blocks.4.1.transformer_blocks.0.norm1.bias"] = ggml.Const(slices.Repeat([]float32{1 - by, 1 + by}, 32), 64)
		}
	}
	for i, c := range []struct {
		file        string
		change      func(*weights.Set)
		preset      string
		steps, side int
	}{
		{"sdxl", named("malcm.safetensors"), epsilon, 20, 1024},
		{"sdxl", named("sd_xl_turbo_1.0_fp16.safetensors"), turbo, 1, 512},
		{"sdxl", named("DreamShaperXL_Turbo_v2.safetensors"), lightning, 4, 1024},
		{"sdxl", named("SDXL_Lightning_8step.safetensors"), lightning, 8, 1024},
		{"sdxl", named("sdxl-turbo-Q4_K_M.gguf"), turbo, 1, 512},
		{"sdxl", named("models--stabilityai--sdxl-turbo"), turbo, 1, 512},
		{"sdxl", setMeta(weights.ConvertedFrom, "sd_xl_turbo_1.0.safetensors"), turbo, 1, 512},
		{"sdxl", named("RealVis_SDXL_Turbo_v3.safetensors"), lightning, 4, 1024},
		{"sdxl", named("sdxlTurboUnstable_v11.safetensors"), lightning, 4, 1024},
		{"sdxl", named("dmd2_sdxl_4step_unet_fp16.safetensors"), dmd2, 4, 1024},
		{"sdxl", named("someMix_v50DMD2.safetensors"), dmd2, 4, 1024},
		{"sdxl", named("Hyper-SDXL-1step-Unet.safetensors"), hyper, 1, 1024},
		{"sdxl", named("Juggernaut-X-Hyper.safetensors"), hyper, 4, 1024},
		{"sd1", named("realisticVision_v51HyperVAE.safetensors"), hyper, 4, 512},
		{"sd1", named("hyperrealism_v30.safetensors"), epsilon, 20, 512},
		{"sd1", named("hyper-detailed-1024x0.safetensors"), epsilon, 20, 512},
		{"sd1", setMeta(schedulerConfig, `{"prediction_type": "sample"}`), x0, 20, 512},
		{"sdxl", named("NoobAI-XL-Vpred-v1.0.safetensors"), velocity, 20, 1024},
		{"sdxl", func(s *weights.Set) { s.Raw["v_pred"] = weights.Raw{} }, velocity, 20, 1024},
		{"sdxl", setMeta("modelspec.prediction_type", "v"), velocity, 20, 1024},
		{"sd1", named("LCM_Dreamshaper_v7.safetensors"), lcm, 4, 512},
		{"sd1", setMeta(schedulerConfig, `{"_class_name": "LCMScheduler"}`), lcm, 4, 512},
		{"tiny", named("sd_turbo.safetensors"), turbo, 1, 512},
		{"tiny", spread(0.08), epsilon, 20, 512},
		{"tiny", spread(0.1), velocity, 20, 768},
	} {
		set := manifest(t, c.file)
		c.change(set)
		if p := testenv.Must(load(modeltest.PartsOf(detect, set)))(t).Presets()[0]; p.Name != c.preset || p.Steps != c.steps || p.Size.Width != c.side {
			t.Errorf("case %d has the preset %s, with %d steps at %v", i, p.Name, p.Steps, p.Size)
		}
	}
}

// The labels are the presets that the first release suggested, and hashed into the IDs that batch folders store.
func TestIDLabelsStayAsTheyWere(t *testing.T) {
	for name, want := range map[string]string{
		"base": epsilon, "vpred": velocity, "dmd2_sdxl_4step": epsilon, "Juggernaut-Hyper": epsilon, "Hyper-SDXL-1step": lightning,
		"sdxl_lightning_1step_x0": lightning, "mix_x0": epsilon, "RealVis_SDXL_Turbo": turbo, "MixTurbo": lightning, "dmd2_lcm": lcm,
	} {
		set := manifest(t, "sdxl")
		set.Path = name + ".safetensors"
		if got := testenv.Must(load(modeltest.PartsOf(detect, set)))(t).IDLabel(); got != want {
			t.Errorf("%s has the label %s, not %s", name, got, want)
		}
	}
}
