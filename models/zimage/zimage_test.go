package zimage

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

func loadAll(t *testing.T, sets ...*weights.Set) *model {
	t.Helper()
	m := testenv.Must(load(modeltest.PartsOf(detect, sets...)))(t)
	for _, set := range sets {
		if len(set.Tensors) > 0 {
			t.Errorf("%s: %v would be reported as unused", set.Path, slices.Collect(maps.Keys(set.Tensors)))
		}
	}
	return m.(*model)
}

// withPrefix copies one network of a folder under another prefix.
func withPrefix(folder nn.Tensors, from, to string) nn.Tensors {
	tensors := nn.Tensors{}
	for name, t := range folder {
		if rest, ok := strings.CutPrefix(name, from); ok {
			tensors[to+rest] = t
		}
	}
	return tensors
}

// single gives one network of a folder the names that diffusers' converter and gguf-py have for its single file.
func single(t *testing.T, folder nn.Tensors, from, to string) nn.Tensors {
	return seeded.Regrouped(t, folder, "testdata/single_files.json", from, to)
}

func setOf(networks ...nn.Tensors) *weights.Set {
	set := &weights.Set{Tensors: nn.Tensors{}}
	for _, tensors := range networks {
		maps.Copy(set.Tensors, tensors)
	}
	return set
}

func oneStep(t *testing.T, m *model, rows, columns int, prompts ...string) []float32 {
	timestep := m.timestep([]float64{0.7})
	step := models.Step{
		Size: models.Size{Width: 8 * columns, Height: 8 * rows, Frames: 1}, Timestep: ggml.Const(timestep, len(timestep)),
		Latents: []*ggml.Tensor{seeded.Tensor("latent", rows*columns*16).Reshape(-1, 16).Scale(8)},
	}
	for _, prompt := range prompts {
		step.Passes = append(step.Passes, modeltest.PassOf(m, prompt))
	}
	return testgraph.Run(t, slices.Concat(m.denoise(step)...)...)
}

// The expected values come from tools/z_image.py.
func TestEveryLayoutMatchesDiffusers(t *testing.T) {
	want := seeded.Read(t, "testdata/step.safetensors")
	folder, extra := seeded.Set(t, "testdata", "miniature").Tensors, ggml.Const([]float32{1})
	for name, sets := range map[string][]*weights.Set{
		"folder": {setOf(folder)},
		"ComfyUI": {
			setOf(single(t, folder, "transformer.", "")), setOf(withPrefix(folder, "text_encoder.", "model.")), setOf(withPrefix(folder, "vae.", "")),
		},
		"GGUF": {
			setOf(single(t, folder, "transformer.", "model.diffusion_model.")),
			setOf(single(t, folder, "text_encoder.", ""), nn.Tensors{"output.weight": extra}), setOf(withPrefix(folder, "vae.", "")),
		},
		"all in one": {setOf(
			single(t, folder, "transformer.", "model.diffusion_model."), withPrefix(folder, "vae.", "vae."),
			withPrefix(folder, "text_encoder.", "text_encoders.qwen3_4b.transformer.model."),
			nn.Tensors{"model.diffusion_model.norm_final.weight": extra, "text_encoders.qwen3_4b.logit_scale": extra},
		)},
	} {
		m := loadAll(t, sets...)
		state := m.qwen.Penultimate(m.Tokenize(want.Text("prompt")).IDs)
		testgraph.Near(t, name+", text", testgraph.Run(t, state), testgraph.Values(want.Tensors["state"]), 1e-5)
		for rows, columns := range map[int]int{6: 10, 16: 8} {
			size := fmt.Sprintf("%dx%d", rows, columns)
			got := oneStep(t, m, rows, columns, want.Text("prompt"), want.Text("negative_prompt"))
			testgraph.Near(t, name+", "+size, got, testgraph.Values(want.Tensors[size]), 2e-5)
		}
	}
}

// randomBytes gives Q8_0 values up to 1/8, or FP8 values up to 2.
func randomBytes(random *rand.ChaCha8, kind ggml.Type, values int) []byte {
	data := make([]byte, kind.Bytes(values))
	_, _ = random.Read(data)
	for at := 0; at < len(data); at += kind.Bytes(kind.BlockValues()) {
		if kind == ggml.Q8_0 {
			ggml.F16.Encode(data[at:], []float32{1.0 / 1024})
		} else {
			data[at] &^= 0x40
		}
	}
	return data
}

func TestStoredTypesGiveWhatTheirValuesDo(t *testing.T) {
	folder := seeded.Set(t, "testdata", "miniature").Tensors
	for kind, scale := range map[ggml.Type]float32{ggml.Q8_0: 1, ggml.F8E4M3: 1.0 / 8} {
		random := rand.NewChaCha8([32]byte{})
		stored := setOf(single(t, folder, "transformer.", "transformer."), withPrefix(folder, "text_encoder.layers.", "text_encoder.layers."))
		plain := setOf(stored.Tensors)
		for name, w := range plain.Tensors {
			if len(w.Shape) != 2 {
				continue
			}
			pad := strings.HasSuffix(name, "pad_token")
			stored.Tensors[name] = ggml.Weight(name, kind, randomBytes(random, kind, w.Len()), w.Shape...)
			values := testgraph.Values(stored.Tensors[name])
			if pad {
				stored.Tensors[name].Shape = w.Shape[1:]
			} else if scale != 1 {
				stored.Tensors[name].Quant = &ggml.Quant{Scales: ggml.Const([]float32{scale}, 1, 1), BlockRows: w.Dim(0), BlockCols: w.Dim(1)}
				for i := range values {
					values[i] *= scale
				}
			}
			plain.Tensors[name] = ggml.Const(values, w.Shape...)
		}
		results := [2][]float32{}
		for i, set := range []*weights.Set{stored, plain} {
			rest := setOf(folder)
			nn.Discard(rest.Tensors, "transformer.")
			results[i] = oneStep(t, loadAll(t, setOf(rest.Tensors, set.Tensors)), 4, 4, "a cat")
		}
		testgraph.Near(t, kind.String(), results[0], results[1], 1e-5)
	}
}

func TestLongPromptIsCut(t *testing.T) {
	got := loadAll(t, seeded.Set(t, "testdata", "miniature")).Tokenize("a" + strings.Repeat(" cat", 599))
	if len(got.IDs) != 512 || got.Dropped != 3+600+5-512 {
		t.Errorf("%d ids are kept and %d dropped", len(got.IDs), got.Dropped)
	}
}

func TestPresetFollowsTheScheduleOrTheName(t *testing.T) {
	for path, want := range map[string]string{
		"z_image_turbo_bf16.safetensors": "turbo", "Z-Image-Turbo-Q4_K_M.gguf": "turbo", "zImageDatabase_v2.safetensors": "turbo",
		"z_image_bf16.safetensors": "base", "z-image-Q8_0.gguf": "base", "Z_Image_Base_fp8.safetensors": "base",
		"Z-Image/transformer": "base", "turbo-base-merge.gguf": "turbo",
	} {
		if got := testenv.Must(presets(&weights.Set{Path: path}))(t)[0].Name; got != want {
			t.Errorf("%s gets the preset %s", path, got)
		}
	}
	for shift, want := range map[float64]string{3: "turbo", 4.5: "turbo", 6: "base"} {
		set := &weights.Set{Path: "Z-Image", Meta: map[string]any{"scheduler/scheduler_config.json": fmt.Sprintf(`{"shift": %v}`, shift)}}
		if got := testenv.Must(presets(set))(t)[0]; got.Name != want || got.Shift != shift {
			t.Errorf("a shift of %v gives %+v", shift, got)
		}
	}
}
