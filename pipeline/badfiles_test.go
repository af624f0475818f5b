package pipeline

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

func TestUnfinishedAndForeignFilesAreNamed(t *testing.T) {
	demo := demoOnDisk()
	vae := contentOf(t, demo.VAE)
	scaled := readFile(t, demo.VAE).Tensors
	scaled["decoder.conv_in.conv.weight_scale"] = ggml.Const([]float32{2, 3, 4}, 3)
	root := writeTree(t, map[string]string{
		"blank": vae[:len(vae)/2] + strings.Repeat("\x00", len(vae)-len(vae)/2),
		"flux":  headerWith(t, "model.diffusion_model.single_blocks.0.linear1.weight"),
		"sd3":   headerWith(t, "model.diffusion_model.joint_blocks.0.x_block.attn.qkv.weight"),
		"old":   headerWith(t, "patchify_proj.weight", "caption_projection.linear_1.weight"),
		"2.0":   headerWith(t, "audio_vae.decoder.conv_in.conv.weight", "vocoder.conv_pre.weight"),
		"gemma": headerWith(t, "model.layers.0.pre_feedforward_layernorm.weight", "model.layers.0.layer_scalar"),

		"folder/qwen.safetensors": headerWith(t, "transformer_blocks.0.img_mod.1.weight"),
	})
	for want, change := range map[string]func(*Config){
		"download is not finished":   func(c *Config) { c.VAE = root + "/blank" },
		"scales that do not fit":     func(c *Config) { c.VAE = saved(t, "vae", scaled) },
		"this is FLUX":               func(c *Config) { c.DiffusionModel = root + "/flux" },
		"this is Stable Diffusion 3": func(c *Config) { c.Model = root + "/sd3" },
		"the older LTX-Video":        func(c *Config) { c.DiffusionModel = root + "/old" },
		"belongs to LTX-2.0":         func(c *Config) { c.AudioVAE = root + "/2.0" },
		"this is a Gemma 4":          func(c *Config) { c.TextEncoder = root + "/gemma" },
	} {
		config := demo
		change(&config)
		wantError(t, errorOf(Open(t.Context(), config)), ErrModel, want)
	}
	var notices string
	_, err := Open(t.Context(), Config{Model: root + "/folder", Backend: "cpu", Notice: func(text string) { notices += text }})
	wantError(t, err, ErrModel)
	if !strings.Contains(notices, "this is a ControlNet or a relative of Qwen-Image") {
		t.Errorf("the notices are %q", notices)
	}
}

// A VAE with 71 levels would scale by 2^70, which overflows to 0.
func TestNetworksPastTheLimitsAreRefused(t *testing.T) {
	for want, c := range map[string]struct {
		list  string
		count int
	}{
		"number of levels is 71": {"first_stage_model.decoder.up.", 71},
		"has over 256 layers":    {"cond_stage_model.transformer.text_model.encoder.layers.", 257},
	} {
		tensors := seeded.Set(t, sdData, "sd1").Tensors
		for name := range maps.Clone(tensors) {
			rest, ok := strings.CutPrefix(name, c.list+"0.")
			for i := 0; ok && i < c.count; i++ {
				tensors[c.list+strconv.Itoa(i)+"."+rest] = ggml.Const([]float32{1})
			}
		}
		wantError(t, errorOf(Open(t.Context(), Config{Model: sdFile(t, tensors, ""), Backend: "cpu"})), ErrModel, want)
	}
}

func TestFileThatShrinksInUseGivesAnError(t *testing.T) {
	shrink := func(path string) {
		if err := os.Truncate(path, 100); err != nil {
			t.Skip(err) // Windows does not let a mapped file shrink
		}
	}
	config := demoOnDisk()
	r := smallest()
	root := writeTree(t, map[string]string{"gemma": contentOf(t, config.TextEncoder)})
	config.TextEncoder = root + "/gemma"
	p := open(t, config)

	down, up := loraFactors(t, "proj_out")
	r.LoRAs = []LoRA{{Path: saved(t, "lora", tensorMap{"proj_out.lora_A.weight": down, "proj_out.lora_B.weight": up})}}
	r.Progress = func(now Progress) {
		if now.Stage == StageText && now.Fraction == 1 {
			shrink(r.LoRAs[0].Path)
		}
	}
	wantError(t, errorOf(p.Generate(t.Context(), r)), ErrModel, r.LoRAs[0].Path, "100 bytes while in use")
	generating(t, p)(smallest())

	shrink(config.TextEncoder)
	wantError(t, errorOf(p.Generate(t.Context(), Request{Prompt: "a blue ball"})), ErrModel, "gemma", "100 bytes while in use")
}

// shrinking cuts a file short as soon as a stage is being loaded, which is after its size has been checked.
type shrinking struct {
	compiler.Backend
	path string
}

func (s shrinking) Load(ctx context.Context, plan *compiler.Plan) (compiler.Executable, error) {
	if err := os.Truncate(s.path, 100); err != nil {
		return nil, err
	}
	return s.Backend.Load(ctx, plan)
}

func TestFileThatShrinksWhileItIsReadGivesAnError(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a mapped file cannot shrink")
	}
	copied := func(t *testing.T) string {
		return writeTree(t, map[string]string{"gemma": contentOf(t, demoOnDisk().TextEncoder)}) + "/gemma"
	}
	onEveryDevice(t, func(t *testing.T, device Device) {
		config := demoOnDisk()
		config.Backend = device.Name
		config.TextEncoder = copied(t)
		p := open(t, config)
		p.executor.Backend = shrinking{p.executor.Backend, config.TextEncoder}
		wantError(t, errorOf(p.Generate(t.Context(), smallest())), ErrModel, "gemma", "100 bytes while in use")
	})
	for _, to := range []string{"f16", "q8_0"} {
		c := Conversion{Input: copied(t), Output: t.TempDir() + "/out.gguf", Type: to}
		c.Progress = func(Progress) { _ = os.Truncate(c.Input, 100) }
		wantError(t, Convert(t.Context(), c), ErrModel, "gemma", "100 bytes while in use")
		if left, _ := os.ReadDir(filepath.Dir(c.Output)); len(left) > 0 {
			t.Errorf("the conversion left %v", left)
		}
	}
}

// setting is an entry of the metadata of one of a model's files.
type setting struct {
	victims   []victim
	which     int
	key, text string
}

// open loads the model with a text under the key. It runs nothing.
func (s setting) open(ctx context.Context, text string) error {
	v := s.victims[s.which]
	set := v.intact()
	set.Meta[s.key] = text
	v.use = func(context.Context, *Pipeline) error { return nil }
	return useModel(ctx, s.victims, v, set)
}

// settingsPastLimits has a config of each kind, keyed by what its refusal says.
func settingsPastLimits(t testing.TB) map[string]setting {
	c := demoOnDisk()
	var ltx []victim
	for _, named := range c.modelFiles().Paths {
		ltx = append(ltx, newVictim(t, named.Part, named.Path, nil))
	}
	folder := func(data, name, configs string) []victim {
		return []victim{newVictim(t, "", seeded.Folder(t, seeded.Set(t, data, name).Tensors, data+configs), nil)}
	}
	sd := folder(sdData, "sd2", "sd2.json")
	z := folder(zImageData, "miniature", "configs.json")
	gemma := slices.Clone(ltx)
	gemma[1] = newVictim(t, models.TextEncoder, "../models/encoders/gemma/testdata/folder", nil)
	return map[string]setting{
		"maximum position is 0":   {ltx, 0, "config", `{"transformer": {"positional_embedding_max_pos": [20]}}`},
		"over 1048576 bytes":      {ltx, 0, "config", strings.Repeat(" ", weights.MaxConfig) + "{}"},
		"LTX-2.5":                 {ltx, 3, "model_version", "2.5.0"},
		"another LTX version":     {ltx, 3, "config", `{"vae": {"causal_decoder": true}}`},
		"stride is 0":             {ltx, 4, "config", `{"vocoder": {"bwe": {"upsample_rates": [6, 5, 2, 2, 0]}}}`},
		"pattern of layers is -1": {gemma, 1, "config", `{"sliding_window_pattern": -1}`},
		"number of groups is 0":   {sd, 0, "unet/config.json", `{"norm_num_groups": 0}`},
		"sample_size is 99999":    {sd, 0, "unet/config.json", `{"sample_size": 99999}`},
		"scaling_factor is 0":     {sd, 0, "vae/config.json", `{"scaling_factor": 0}`},
		"does not make -1 heads":  {sd, 0, "text_encoder/config.json", `{"num_attention_heads": -1}`},
		"has 2000000000 scaled":   {sd, 0, "scheduler/scheduler_config.json", `{"num_train_timesteps": 2000000000}`},
		"RoPE theta is 0":         {z, 0, "transformer/config.json", `{"rope_theta": 0}`},
		"epsilon is -1":           {z, 0, "text_encoder/config.json", `{"rms_norm_eps": -1}`},
		"shift is -3":             {z, 0, "scheduler/scheduler_config.json", `{"shift": -3}`},
	}
}

func TestSettingsPastTheLimitsAreRefused(t *testing.T) {
	for want, s := range settingsPastLimits(t) {
		wantError(t, s.open(t.Context(), s.text), ErrModel, want)
	}
}

func FuzzNetworkConfigs(f *testing.F) {
	settings := settingsPastLimits(f)
	delete(settings, "over 1048576 bytes")
	names := slices.Sorted(maps.Keys(settings))
	for i, name := range names {
		f.Add(uint8(i), settings[name].text)
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		name := names[int(which)%len(names)]
		if err := settings[name].open(t.Context(), text); err != nil {
			wantError(t, err, ErrModel)
		}
	})
}
