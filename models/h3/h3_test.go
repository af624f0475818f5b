package h3

import (
	"slices"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/weights"
)

// The comparisons with diffusers are in package pipeline.

func TestTokensBeyondQwensGetTheMakersIDs(t *testing.T) {
	tokenizer := testenv.Must(qwenvl.Tokenizer(&weights.Set{}))(t)
	got := tokenize(tokenizer, "<d>a</d><|caption_end|>").IDs
	if want := []int32{151669, 64, 151670, 151675}; !slices.Equal(got, want) {
		t.Errorf("the ids are %v, not %v", got, want)
	}
}

// The sigmas are those that the turbo LoRAs' makers publish.
func TestTurboLoRAsBringTheirRecipe(t *testing.T) {
	m := &model{audioShift: 3}
	for name, want := range map[string][2]float64{
		"minimax_h3_fl2v_turbo_4step_v0.1": {4, 12}, "minimax_h3_fl2v_turbo_8step_v1.0_comfyui_bf16": {8, 12},
		"minimax_h3_fl2v_turbo_4step_v1.0_768p_bf16": {4, 6},
	} {
		got := m.PresetWith(&weights.Set{Path: name + ".safetensors"})
		if got == nil || [2]float64{float64(got.Steps), got.Shift} != want {
			t.Errorf("%s gets %+v", name, got)
		}
	}
	if got := m.PresetWith(&weights.Set{Path: "watercolor_8step.safetensors"}); got != nil {
		t.Errorf("a style gets %+v", got)
	}
	video := testenv.Must(schedulerOf(models.Params{Preset: turboPreset("4step")})(4))(t)
	sigmas := [][]float64{video, m.audioSigmas(video, 12)}
	for s, want := range [][]float64{{1, 0.9730, 0.9231, 0.8, 0}, {1, 0.9, 0.75, 0.5, 0}} {
		if !slices.EqualFunc(sigmas[s], want, func(a, b float64) bool { return max(a-b, b-a) < 5e-5 }) {
			t.Errorf("the sigmas are %v, not %v", sigmas[s], want)
		}
	}
}

func TestFirstTurboLoRAHasItsUnrecordedAlpha(t *testing.T) {
	file := seeded.Set(t, "testdata", "diffusers-lora")
	for path, want := range map[string]float64{"minimax_h3_fl2v_turbo_4step_v0.1.safetensors": 8, "style.safetensors": 0} {
		file.Path = path
		if got := testenv.Must(alphaOf(file))(t); got != want {
			t.Errorf("%s has the alpha %v", path, got)
		}
	}
}

func TestTaskFollowsTheName(t *testing.T) {
	for path, want := range map[string]task{
		"minimax_h3_fl2va_pruned-Q4_K_M.gguf": fromFrames, "MiniMax-H3/FL2VA/transformer": fromFrames, "merge.safetensors": unknownTask,
		"minimax_h3_ref2va_bf16.safetensors": fromReferences, "MiniMax-H3/transformer_ref": fromReferences,
	} {
		if got := taskOf(&weights.Set{Path: path}, ""); got != want {
			t.Errorf("%s has the task %d", path, got)
		}
	}
}
