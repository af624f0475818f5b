package wan

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

func miniature(t *testing.T, kind string) *weights.Set {
	set := testenv.Must(weights.Open(seeded.Folder(t, seeded.Set(t, "testdata", kind).Tensors, "testdata/"+kind+".json")))(t)
	t.Cleanup(func() { _ = set.Close() })
	return set
}

// Package families checks the shapes of the real files.
func TestExpertsKeepTheContract(t *testing.T) {
	modeltest.Check(t, Family(), []*weights.Set{miniature(t, "t2v")})
	modeltest.Check(t, Family(), []*weights.Set{miniature(t, "i2v")})
}

func TestUnclearFilesAreRefused(t *testing.T) {
	for _, c := range []struct{ name, extra, want string }{
		{"finetune.gguf", "", "put wan2.1 in its name"},
		{"Wan2.2-T2V-A14B-Q8_0.gguf", "", "high-noise diffusion model is missing"},
		{"wan2.1_i2v.gguf", "img_emb.proj.0.bias", "image-to-video model of Wan 2.1"},
		{"wan2.1_vace.gguf", "vace_blocks.0.modulation", "Wan VACE"},
	} {
		sets := testenv.Must(files14B(false))(t)
		sets[0].Path = c.name
		if c.extra != "" {
			sets[0].Tensors[c.extra] = ggml.Const([]float32{0}, 1)
		}
		_, _, err := Family().Load(map[models.Part]*weights.Set{models.Diffusion: sets[0], models.TextEncoder: sets[1], models.VAE: sets[2]})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
	shard := testenv.Must(files14B(false))(t)[0]
	maps.DeleteFunc(shard.Tensors, func(name string, _ *ggml.Tensor) bool { return strings.HasPrefix(name, "blocks.39.") })
	if _, ok := errors.AsType[*models.FileError]((&model{}).loadExperts(shard, nil)); !ok {
		t.Error("39 of 40 blocks are taken for a model")
	}
}

func TestNamesTellExpertsAndDistillations(t *testing.T) {
	for _, c := range []struct {
		path   string
		expert models.Expert
		steps  int
	}{
		{"wan2.2_i2v_high_noise_14B_fp8_scaled.safetensors", models.HighNoise, 0},
		{"Wan2.2-T2V-A14B-LowNoise-Q4_K_M.gguf", models.LowNoise, 0},
		{"Wan2_2-I2V-A14B-HIGH_fp8_e4m3fn_scaled_KJ.safetensors", models.HighNoise, 0},
		{"wan2.2_i2v_lightx2v_4steps_lora_v1_low_noise.safetensors", models.LowNoise, 4},
		{"Wan2.2-Lightning_I2V-A14B-4steps-lora_HIGH_fp16.safetensors", models.HighNoise, 4},
		{"Wan2.2-T2V-A14B-4steps-lora-rank64-Seko-V1.1/high_noise_model.safetensors", models.HighNoise, 4},
		{"lightx2v_I2V_14B_480p_cfg_step_distill_rank64_bf16.safetensors", "", 4},
		{"low_angle_shot_high.safetensors", models.HighNoise, 0},
		{"Wan2.2-T2V-A14B-Diffusers/transformer_2", models.LowNoise, 0},
		{"high_low_merge.safetensors", "", 0},
		{"highway_lightning_slow.safetensors", "", 0},
	} {
		set := &weights.Set{Path: c.path}
		if expert, steps := expertOf(set), distilledSteps(set); expert != c.expert || steps != c.steps {
			t.Errorf("%s: the expert %q, and %d steps", c.path, expert, steps)
		}
	}
}

func TestPromptsAreCleanedAsInDiffusers(t *testing.T) {
	var cases map[string]string
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/prompts.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	for prompt, want := range cases {
		if got := cleaned(prompt); got != want {
			t.Errorf("%q becomes %q, not %q", prompt, got, want)
		}
	}
	long := tokenize(testenv.Must(tokenizer.UnigramFromWeights(miniature(t, "t2v")))(t), strings.Repeat("the ", 600))
	if len(long.IDs) != textTokens || slices.Index(long.IDs, 1) != textTokens-1 || long.Dropped != 89 {
		t.Errorf("600 words give %+v", long)
	}
}
