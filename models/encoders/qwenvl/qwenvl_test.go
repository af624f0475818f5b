package qwenvl

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// expected reads what tools/qwen_vl.py wrote.
func expected(t *testing.T) *weights.Set {
	return seeded.Read(t, "testdata/expected.safetensors")
}

func setting[T any](t *testing.T, key string) (value T) {
	if err := json.Unmarshal([]byte(expected(t).Text(key)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// miniature has transformers' names after the replacements, and its config in a folder.
func miniature(t *testing.T, folder string, replacements ...string) *weights.Set {
	set := seeded.Set(t, "testdata", "miniature")
	nn.Rename(set.Tensors, "", strings.NewReplacer(replacements...))
	set.Meta[folder+"config.json"] = expected(t).Text("config")
	return set
}

// ggufPair is the miniature as llama.cpp stores it, under gguf-py's names.
func ggufPair(t *testing.T) (text, vision *weights.Set) {
	source := seeded.Set(t, "testdata", "miniature").Tensors
	text = &weights.Set{Tensors: nn.Tensors{}, Meta: map[string]any{
		"general.architecture": "qwen3vl", "qwen3vl.rope.freq_base": 50.0, "qwen3vl.rope.dimension_sections": []float64{5, 2, 1, 0},
	}}
	vision = &weights.Set{Tensors: nn.Tensors{}, Meta: map[string]any{"clip.vision.attention.head_count": 2.0}}
	for from, to := range setting[map[string]string](t, "gguf") {
		if strings.Contains(from, "visual") {
			vision.Tensors[to] = source[from]
		} else {
			text.Tensors[to] = source[from]
		}
	}
	kernel := vision.Tensors["v.patch_embd.weight"]
	for frame, name := range []string{"v.patch_embd.weight", "v.patch_embd.weight.1"} {
		vision.Tensors[name] = ggml.Const(testgraph.Oracle(kernel.Slice(2, frame, frame+1)), kernel.Dim(0), 3, 4, 4)
	}
	return text, vision
}

func load(t *testing.T, set *weights.Set) *Model {
	t.Helper()
	m, _, err := Load(set)
	if err != nil || len(set.Tensors) > 0 {
		t.Fatal(err, set.Unused())
	}
	return m
}

func pixels(name string, frames, height, width int) *ggml.Tensor {
	return seeded.Tensor(name, frames*height*width*3).Reshape(frames, height, width, 3).Scale(2).Shift(0.5)
}

func TestEveryLayoutMatchesTransformers(t *testing.T) {
	text, vision := ggufPair(t)
	fromGGUF := load(t, text)
	if err := fromGGUF.LoadVision(vision); err != nil || len(vision.Tensors) > 0 {
		t.Fatal(err, vision.Unused())
	}
	cut := miniature(t, "", "model.language_model.", "model.", "model.visual.", "visual.")
	nn.Discard(cut.Tensors, "model.norm.", "lm_head.")
	inFolder := miniature(t, "text_encoder/", "model.lang", "text_encoder.model.lang", "model.vis", "text_encoder.model.vis",
		"lm_head", "text_encoder.lm_head")
	want, ids := expected(t).Tensors, setting[[]int32](t, "ids")
	images := []Image{{2, pixels("wide", 1, 16, 40)}, {15, pixels("tall", 1, 24, 8)}, {20, pixels("pair", 2, 16, 16)}}
	for name, m := range map[string]*Model{
		"transformers": load(t, miniature(t, "")),
		"diffusers":    load(t, inFolder),
		"ComfyUI":      load(t, miniature(t, "", "model.language_model.", "model.")),
		"ComfyUI's H3": load(t, cut),
		"GGUF":         fromGGUF,
	} {
		testgraph.Near(t, name+", text", testgraph.Run(t, m.Hidden([]int32{5, 9, 1, 20, 7}, nil, 4)), testgraph.Values(want["text"]), 1e-5)
		for _, layers := range []int{2, 4} {
			key := fmt.Sprint("images.", layers)
			testgraph.Near(t, name+", "+key, testgraph.Run(t, m.Hidden(ids, images, layers)), testgraph.Values(want[key]), 1e-5)
		}
	}
}

func TestRealModelBindsWithoutSettings(t *testing.T) {
	set := testenv.Must(weights.FromManifest(os.DirFS("testdata"), "Qwen3-VL-32B"))(t)
	values := 0
	for _, tensor := range set.Tensors {
		values += tensor.Len()
	}
	if len(set.Tensors) != 1058 || 2*values != 66714780128 { // as in the published index
		t.Errorf("%d tensors have %d bytes", len(set.Tensors), 2*values)
	}
	m := load(t, set)
	if m.ropeTheta != 5e6 || fmt.Sprint(m.sections, m.tower.heads, m.tower.taps) != "[24 20 20] 16 [8 16 24]" {
		t.Error(m.ropeTheta, m.sections, m.tower.heads, m.tower.taps)
	}
	tokens := m.ImageTokens(1344, 768) + 10
	m.Hidden(make([]int32, tokens), []Image{{3, ggml.Input("", ggml.F32, 1, 768, 1344, 3)}}, 50).RequireShape(1018, 5120)
	for _, size := range setting[[][4]int](t, "sizes") {
		if w, h := m.ImageSize(size[0], size[1]); w != size[2] || h != size[3] {
			t.Errorf("got %dx%d for %v", w, h, size)
		}
	}
}

func TestItIsNeverTakenForQwen3(t *testing.T) {
	set := miniature(t, "", "model.language_model.", "model.")
	if !Detect(set) || qwen.Detect(set) {
		t.Error("with a tower, it is taken for Qwen3")
	}
	nn.Discard(set.Tensors, "model.visual.")
	if Detect(set) || !qwen.Detect(set) {
		t.Error("Qwen3 is taken for Qwen3-VL")
	}
}

func TestWrongUseIsNamed(t *testing.T) {
	text, vision := ggufPair(t)
	blind, seeing := load(t, text), load(t, miniature(t, ""))
	vision.Tensors["mm.2.bias"] = seeded.Tensor("", 48)
	hidden := func(m *Model, layers int, images ...Image) error {
		return ggml.Build(func() { m.Hidden(make([]int32, 4), images, layers) })
	}
	for want, err := range map[string]error{
		"Qwen3-VL of width 48":     blind.LoadVision(vision),
		"need the text encoder's":  hidden(blind, 1, Image{0, pixels("", 1, 8, 8)}),
		"4 layers, and 5":          hidden(blind, 5),
		"no room for an image":     hidden(seeing, 1, Image{1, pixels("", 1, 16, 16)}),
		"that are multiples of 8":  hidden(seeing, 1, Image{0, pixels("", 1, 12, 8)}),
		"holds no vision tower of": blind.LoadVision(text),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, not %q", err, want)
		}
	}
}
