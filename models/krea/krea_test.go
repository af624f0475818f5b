package krea

import (
	"regexp"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/weights"
)

func realFiles(t *testing.T, oneBlock bool) []*weights.Set {
	return testenv.Must(Family().Benchmarks[0].Files(oneBlock))(t)
}

func loadFiles(sets []*weights.Set) (models.Model, error) {
	m, _, err := Family().Load(map[models.Part]*weights.Set{models.Diffusion: sets[0], models.TextEncoder: sets[1], models.VAE: sets[2]})
	return m, err
}

func TestContract(t *testing.T) { modeltest.Check(t, Family(), realFiles(t, true)) }

func estimate(m models.Model) *ggml.Tensor {
	phase := modeltest.FirstPhase(m, models.Size{Width: 32, Height: 48})
	return phase.Denoise(phase.NewStep(modeltest.PassOf(m, "a fox")))[0][0]
}

func TestAPassUsesExactlyTheTensorsOfTheRealFiles(t *testing.T) {
	notNeeded := regexp.MustCompile(`\.visual\.|layers\.35\.|language_model\.norm`)
	sets, used := realFiles(t, false), map[string]bool{}
	for _, buffer := range compiler.Compile(compiler.Target{Fuses: true}, estimate(testenv.Must(loadFiles(sets))(t))).Weights {
		used[buffer.Weight.Name] = true
	}
	for _, set := range sets[:2] {
		for name := range set.Tensors {
			if used[name] == notNeeded.MatchString(name) {
				t.Errorf("%s is used: %v", name, used[name])
			}
		}
	}
}

// Shapes come from the files, so the test above holds them only if another shape is refused.
func TestAnyOtherShapeIsRefused(t *testing.T) {
	testenv.Long(t)
	sets := realFiles(t, true)
	for name, tensor := range sets[0].Tensors {
		if strings.Contains(name, "blocks.1.") {
			continue
		}
		tensor.Shape[0]++
		m, err := loadFiles(sets)
		if err == nil {
			err = ggml.Build(func() { estimate(m) })
		}
		if err == nil {
			t.Errorf("%s is accepted as %v", name, tensor.Shape)
		}
		tensor.Shape[0]--
	}
}

func TestNamesChooseThePreset(t *testing.T) {
	sets := realFiles(t, true)
	for name, want := range map[string]string{
		"krea2_turbo_int8_convrot.safetensors": turbo, "Krea-2-Raw-Q8_0.gguf": raw, "raw.safetensors": raw, "drawing_v2.safetensors": "",
	} {
		sets[0].Path = name
		if p := testenv.Must(loadFiles(sets))(t).Presets()[0]; p.Guessed != (want == "") || !p.Guessed && p.Name != want {
			t.Errorf("%s has the preset %+v", name, p)
		}
	}
	m := testenv.Must(loadFiles(sets))(t)
	for name, steps := range map[string]int{"krea2_turbo_lora_rank_64_bf16": 8, "krea2_distill_4step": 4, "ink_krea2_turbo_lora": 0} {
		if p := m.PresetWith(&weights.Set{Path: name}); (p == nil) != (steps == 0) || p != nil && p.Steps != steps {
			t.Errorf("%s gives %+v", name, p)
		}
	}
}
