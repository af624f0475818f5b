package qwenimage

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/models/modeltest"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// setting reads what tools/qwen_image.py wrote. The pipeline's tests compare the results.
func setting[T any](t *testing.T, key string) (value T) {
	expected := seeded.Read(t, "testdata/expected.safetensors")
	if err := json.Unmarshal([]byte(expected.Text(key)), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// The counts are those of InvokeAI's dumps of the headers, without the scales, and the sizes the published files'.
func TestRealFilesAreAsPublishedAndBindWhole(t *testing.T) {
	sets20B, sets21 := testenv.Must(mmdit.Files(mmdit.AsQ4K, files20B...)(false))(t), testenv.Must(mmdit.Files(weights.SyntheticConvrot, files21...)(false))(t)
	for _, c := range []struct {
		set       *weights.Set
		tensors   int
		gigabytes string // in BF16
		name      string
		shape     []int
	}{
		{sets20B[0], 13 + 60*32, "40.86", "transformer_blocks.0.img_mod.1.weight", []int{18432, 3072}},
		{sets20B[1], 9 + 32*12 + 28*12, "16.58", "visual.patch_embed.proj.weight", []int{1280, 3, 2, 14, 14}},
		{sets21[0], 9 + 32*8, "14.23", "transformer_blocks.0.img_mlp.gate_up.weight", []int{24576, 4096}},
		{sets21[1], 750, "17.53", "model.language_model.layers.35.mlp.up_proj.weight", []int{12288, 4096}},
		{sets21[2], 238, "0.68", "decoder.upsamples.2.upsamples.3.time_conv.weight", []int{1152, 576, 1, 1, 1}},
	} {
		values := 0
		for _, tensor := range c.set.Tensors {
			values += tensor.Len()
		}
		size := fmt.Sprintf("%.2f", float64(2*values)/1e9)
		if own := c.set.Tensors[c.name]; len(c.set.Tensors) != c.tensors || size != c.gigabytes || own == nil || !slices.Equal(own.Shape, c.shape) {
			t.Errorf("%s has %d tensors in %s GB, and another %s", c.set.Path, len(c.set.Tensors), size, c.name)
		}
	}
	sets20B[0].Raw[cleanMarker] = weights.Raw{Type: "F32", Shape: []int{0}}
	for family, sets := range map[*models.Family][]*weights.Set{new(Family()): sets20B, new(Family21()): sets21} {
		m, unused, err := family.Load(map[models.Part]*weights.Set{models.Diffusion: sets[0], models.TextEncoder: sets[1], models.VAE: sets[2]})
		if left := slices.Concat(slices.Collect(maps.Values(unused))...); err != nil || len(left) > 0 {
			t.Fatalf("%s: %v, with %q unused", family.Name, err, left)
		}
		if !m.Spec().Has(models.RoleReference) {
			t.Errorf("%s takes no references", family.Name)
		}
	}
}

// Package families checks the model that makes images from text.
func TestEditKeepsTheContract(t *testing.T) {
	testenv.Long(t)
	files := testenv.Must(mmdit.Files(nil, files20B...)(true))(t)
	files[0].Path = "qwen_image_edit_2511_bf16.safetensors"
	modeltest.Check(t, Family(), files)
}

var blockNumber = regexp.MustCompile(`\.\d+\.`)

// asGGUF is the miniature's Qwen2.5-VL in llama.cpp's two files, under gguf-py's names.
func asGGUF(t *testing.T, tensors nn.Tensors) (text, vision *weights.Set) {
	text = &weights.Set{Tensors: nn.Tensors{}, Meta: map[string]any{
		"general.architecture": "qwen2vl", "qwen2vl.rope.freq_base": 100.0, "qwen2vl.rope.dimension_sections": []float64{2, 3, 3, 0},
	}}
	vision = &weights.Set{Tensors: nn.Tensors{}}
	names := setting[map[string]string](t, "gguf")
	put := func(name string, w *ggml.Tensor) {
		dot, number := strings.LastIndexByte(name, '.'), ".0."
		layer := name[:dot]
		if names[layer] == "" {
			number = blockNumber.FindString(layer)
			layer = strings.Replace(layer, number, ".0.", 1)
		}
		into := map[bool]*weights.Set{false: text, true: vision}[strings.HasPrefix(name, "visual.")]
		into.Tensors[strings.Replace(names[layer], ".0.", number, 1)+name[dot:]] = w
	}
	for name, w := range tensors {
		switch {
		case strings.Contains(name, "patch_embed"):
			for frame, own := range []string{"v.patch_embd.weight", "v.patch_embd.weight.1"} {
				vision.Tensors[own] = ggml.Const(testgraph.Run(t, w.Slice(2, frame, frame+1)), w.Dim(0), 3, 14, 14)
			}
		case strings.Contains(name, "qkv"):
			for i, letter := range []string{"q", "k", "v"} {
				put(strings.Replace(name, "qkv", letter, 1), weights.RowRange(w, i*w.Dim(0)/3, (i+1)*w.Dim(0)/3))
			}
		default:
			put(name, w)
		}
	}
	return text, vision
}

// The GGUF's tower has no settings, so it also shows that the defaults are transformers'.
func TestQwen25VLIsTheSameInLlamaCppsFiles(t *testing.T) {
	var configs map[string]json.RawMessage
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/edit-2511.json"))(t), &configs); err != nil {
		t.Fatal(err)
	}
	folder := seeded.Set(t, "testdata", "edit-2511")
	nn.Discard(folder.Tensors, "transformer.", "vae.")
	nn.Rename(folder.Tensors, "", strings.NewReplacer("text_encoder.model.visual.", "visual.", "text_encoder.", "", "language_model.", ""))
	folder.Meta["config.json"] = string(configs["text_encoder/config.json"])
	text, vision := asGGUF(t, folder.Tensors)
	if got := slices.Concat(detect20B(text), detect20B(vision), detect21(text), detect21(vision)); !slices.Equal(got, []models.Part{models.TextEncoder, qwenvl.VisionPart}) {
		t.Fatalf("the files hold %v", got)
	}
	want, _, err := qwenvl.Load25(folder)
	got, _, textErr := qwenvl.Load25(text)
	if err != nil || textErr != nil || got.LoadVision(vision) != nil || len(text.Tensors)+len(vision.Tensors) > 0 {
		t.Fatal(err, textErr, text.Unused(), vision.Unused())
	}
	ids, images := make([]int32, 24), []qwenvl.Image{{At: 2, Pixels: seeded.Tensor("pixels", 1, 64, 160, 3).Scale(80).Shift(0.5)}}
	testgraph.Near(t, "the states", testgraph.Run(t, got.Final(ids, images)), testgraph.Run(t, want.Final(ids, images)), 1e-6)
}

func TestReferencesHaveDiffusersSizes(t *testing.T) {
	m := &common{}
	if err := m.LoadQwenVAE(testenv.Must(mmdit.Files(nil, files21...)(true))(t)[2]); err != nil {
		t.Fatal(err)
	}
	for _, c := range append(setting[[][4]int](t, "sizes"), [4]int{9000, 1, longestSide, 32}) {
		if got := m.ReferenceSize(models.Size{Width: c[0], Height: c[1]}, 0); got.Width != c[2] || got.Height != c[3] {
			t.Errorf("got %+v for %v", got, c)
		}
	}
}

func TestPresetFollowsTheName(t *testing.T) {
	describe := func(p models.Preset) string {
		return fmt.Sprint(p.Name, " ", p.Steps, map[bool]string{true: "?"}[p.Guessed])
	}
	for name, want := range map[string]string{
		"qwen_image_2512_fp8_e4m3fn": "base 50", "Qwen_Image-Q4_K_M": "base 50", "qwen-image-Q8_0": "base 50", "Qwen-Image/transformer/.": "base 50",
		"Qwen_Image_Edit-Q8_0": "edit 50", "qwen_image_edit_2509_fp8_e4m3fn": "edit-2509 40", "qwen-image-edit-2511-Q4_K_M": "edit-2511 40",
		"qwen_image_edit_2511_fp8_e4m3fn_scaled_lightning_8steps_v1.0": "edit-2511-lightning 8",
		"qwen_image_2512_fp8_e4m3fn_scaled_comfyui_4steps_v1.0":        "base-lightning 4",
		"Qwen-Rapid-AIO-v23": "base 50?", "qwenImageEditRemix_v2": "base 50?", "qwen_image_distill_full_bf16": "base 50?",
	} {
		titles := models.Titles(&weights.Set{Path: name})
		if got := describe(presets20B(variantNamed(titles), titles)[0]); got != want {
			t.Errorf("%s gets %s", name, got)
		}
	}
	unknown := &model20B{common: common{presets: presets20B(unknownVariant, nil)}}
	for name, want := range map[string]string{
		"Qwen-Image-Edit-2511-Lightning-8steps-V1.0-bf16": "edit-2511-lightning 8", "Qwen-Image-Lightning-4steps-V2.0": "base-lightning 4",
		"lightning_4step": "base-lightning 4?", "qwen_lightning_storms": "", "qwen_4steps_of_a_recipe": "",
	} {
		if got := unknown.PresetWith(&weights.Set{Path: name}); (got == nil) != (want == "") || got != nil && describe(*got) != want {
			t.Errorf("the LoRA %s gives %+v", name, got)
		}
	}
	for set, want := range map[*weights.Set]string{
		{Path: "qwen_image_2.1_int8_convrot.safetensors"}: "base 40", {Path: "qwen_image_2.1_turbo_bf16.safetensors"}: "turbo 8",
		{Path: "qwen-image-2.1-Q4_K.gguf"}: "base 40", {Path: "NoctQ_V4_int8_convrot.safetensors"}: "base 40?",
		{Path: "NoctQ_de-turbo.safetensors"}: "base 40?",
		{Path: "a", Meta: map[string]any{weights.PipelineIndex: `{"sample_sigmas": [1, 0.7, 0.2]}`}}: "turbo 3",
	} {
		m := &model21{}
		if err := m.readPresets(set); err != nil || describe(m.presets[0]) != want {
			t.Errorf("%s gets %+v, %v", set.Path, m.presets, err)
		}
	}
}

func TestLoRAsOfFluxAreRefused(t *testing.T) {
	m := &model20B{}
	if err := m.loadTransformer(testenv.Must(mmdit.Files(nil, files20B...)(false))(t)[0]); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		layer  string
		blocks int
		fits   bool
	}{
		{"double_blocks.%d.processor.qkv1", 19, false}, {"lora_unet_double_blocks_%d_img_attn_qkv", 4, false},
		{"transformer.transformer_blocks.%d.ff.net.2", 4, false}, {"transformer.transformer_blocks.%d.attn.to_q", 19, false},
		{"transformer.transformer_blocks.%d.attn.to_q", 60, true}, {"lora_unet_transformer_blocks_%d_img_mlp_net_2", 4, true},
	} {
		lora := &weights.LoRA{Updates: map[string]weights.Update{}}
		for block := range c.blocks {
			lora.Updates[fmt.Sprintf(c.layer, block)] = weights.Update{}
		}
		if err := m.FitLoRA(nil, lora); (err == nil) != c.fits {
			t.Errorf("%s in %d blocks: %v", c.layer, c.blocks, err)
		}
	}
}

func TestLongPromptIsCut(t *testing.T) {
	vocabulary := testenv.Must(qwenvl.Tokenizer(&weights.Set{}))(t)
	got := describe.fill(vocabulary, nil, "a"+strings.Repeat(" cat", 1099))
	if len(got.IDs) != 34+1024 || got.Dropped != 1100+5-1024 {
		t.Errorf("%d ids are kept and %d dropped", len(got.IDs), got.Dropped)
	}
}
