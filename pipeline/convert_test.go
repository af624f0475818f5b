package pipeline

import (
	"context"
	"image"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models/encoders/gemma"
)

const demoVAE = "../assets/demo/video_vae.safetensors"

func convertTo(t *testing.T, input, kind string) string {
	t.Helper()
	output := filepath.Join(t.TempDir(), filepath.Base(input)+".gguf")
	if err := Convert(t.Context(), Conversion{Input: input, Output: output, Type: kind}); err != nil {
		t.Fatal(err)
	}
	return output
}

func TestConvertedDemoStillMatchesDiffusers(t *testing.T) {
	demo := func(name string) string { return convertTo(t, "../assets/demo/"+name, "F32") }
	checkAgainstReference(t, "distilled", generating(t, open(t, Config{
		Backend: "cpu", Precision: "f32", DiffusionModel: demo("demo-distilled.gguf"), TextEncoder: demo("gemma.gguf"),
		TextProjection: demo("projections.safetensors"), VAE: demo("video_vae.safetensors"), AudioVAE: demo("audio_vae.safetensors"),
	})))
}

func TestEveryTypeGeneratesNearlyTheSame(t *testing.T) {
	latent := func(transformer string) []float32 {
		p := open(t, Config{
			Backend: "cpu", Precision: "f32", DiffusionModel: transformer, TextEncoder: "../assets/demo/gemma.gguf",
			TextProjection: "../assets/demo/projections.safetensors", VAE: demoVAE,
		})
		return testenv.Must(p.Denoise(t.Context(), small(), testenv.Must(p.EncodePrompt(t.Context(), small()))(t)))(t).streams[0]
	}
	const original = "../assets/demo/demo-distilled.gguf"
	want := latent(original)
	for kind, bits := range map[string]float64{"fp16": 11, "BF16": 8, " q6_k": 6, "Q5_K": 5, "q4-k": 4, "q4_0": 4} {
		path := convertTo(t, original, kind)
		got := latent(path)
		testgraph.Near(t, kind, got, want, math.Exp2(2-bits))
		if slices.Equal(got, want) {
			t.Errorf("%s changed nothing", kind)
		}
	}
}

func TestConvertedFolderKeepsItsConfigNormsAndVocabulary(t *testing.T) {
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("../models/encoders/gemma/testdata/folder")); err != nil {
		t.Fatal(err)
	}
	vocabulary := testenv.Must(os.ReadFile("../models/encoders/tokenizer/testdata/tokenizer.json"))(t)
	if err := os.WriteFile(filepath.Join(folder, "tokenizer.json"), vocabulary, 0o666); err != nil {
		t.Fatal(err)
	}
	path := convertTo(t, folder, "f32")
	want := readFile(t, "../models/encoders/gemma/testdata/states.safetensors").Tensors // from transformers
	states := testenv.Must(gemma.Load(readFile(t, path)))(t).States(ggml.Reinterpret[int32](want["ids"].Data))
	testgraph.Near(t, "states", testgraph.Run(t, states...), testgraph.Values(want["states"]), 1e-5)
	ids := testenv.Must(Tokenize(path, "a fox"))(t)
	wantIDs := testenv.Must(Tokenize(folder, "a fox"))(t)
	if !slices.Equal(ids, wantIDs) {
		t.Errorf("the ids are %v, not %v", ids, wantIDs)
	}
}

func TestConvertLosesNothingWhenItFails(t *testing.T) {
	input := convertTo(t, demoVAE, "f16")
	folder := filepath.Dir(input)
	before := testenv.Must(os.ReadFile(input))(t)
	shard := filepath.Join(t.TempDir(), "model.safetensors")
	if err := os.Link(input, shard); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		input, output, kind, says string
		err                       error
	}{
		{input, input, "f32", "is the input", ErrRequest},
		{shard, input, "f32", "is the input", ErrRequest},
		{filepath.Dir(shard), input, "f32", "is the input", ErrRequest},
		{demoVAE, input, "q3_K", "use one of f32, f16, bf16, q8_0, q6_K", ErrRequest},
		{demoVAE, folder + "/a.safetensors", "f16", "does not end in .gguf", ErrRequest},
		{demoVAE, input + "/a.gguf", "f16", "cannot write", ErrOutput},
		{"models.go", input, "f16", "not a GGUF or safetensors", ErrModel},
		{demoVAE, input, "f32", "", context.Canceled},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		wantError(t, Convert(ctx, Conversion{Input: c.input, Output: c.output, Type: c.kind, Progress: func(at Progress) {
			if at.Fraction > 0.5 {
				cancel()
			}
		}}), c.err, c.says)
		cancel()
	}
	if len(testenv.Must(os.ReadDir(folder))(t)) != 1 || !slices.Equal(before, testenv.Must(os.ReadFile(input))(t)) {
		t.Error("the folder changed")
	}
}

// The counts are gguf-py's.
func TestInspect(t *testing.T) {
	want := &ModelInfo{
		Format: "GGUF", Amount: Amount{608, 3247974, 3718064}, Roles: []Role{{PartDiffusionModel, []string{"LTX-2.3"}}},
		Types: []TypeAmount{{"Q8_0", Amount{242, 3123584, 3318808}}, {"F32", Amount{362, 75238, 300952}}, {"F16", Amount{4, 49152, 98304}}},
	}
	got := testenv.Must(Inspect("../assets/demo/demo-distilled.gguf"))(t)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	got = testenv.Must(Inspect("../models/encoders/gemma/testdata/folder"))(t)
	if got.Format != "Hugging Face folder" || got.Roles[0].Part != PartTextEncoder {
		t.Errorf("got %+v", got)
	}
}

func TestALoRAKeepsItsRanksAndAlpha(t *testing.T) {
	tensors := map[string]*ggml.Tensor{}
	for name, shape := range map[string][]int{
		"blocks.0.q.lora_A.weight": {2, 32}, "blocks.0.q.lora_B.weight": {8, 2}, "blocks.0.q.dora_scale": {8},
		"blocks.0.k.lora_A.weight": {4, 32}, "blocks.0.k.lora_B.weight": {8, 4},
	} {
		tensors[name] = seeded.Tensor(name, shape...)
	}
	input := seeded.Write(t, filepath.Join(t.TempDir(), "adapter_model.safetensors"), tensors, "")
	if err := os.WriteFile(filepath.Join(filepath.Dir(input), "adapter_config.json"), []byte(`{"lora_alpha": 12}`), 0o666); err != nil {
		t.Fatal(err)
	}
	path := convertTo(t, input, "q4_0")
	info := testenv.Must(Inspect(path))(t)
	if *info.LoRA != (LoRAInfo{2, 2, 4, 0}) || len(info.Types) != 1 {
		t.Errorf("got %+v and %+v", info, info.LoRA)
	}
	scale := testenv.Must(readFile(t, path).LoRA())(t).Updates["blocks.0.k"].Scale
	if scale != 3 {
		t.Errorf("the scale is %v", scale)
	}
}

// These networks read slices of their weights, which blocks of quantized values could make impossible.
func TestQuantizedImageModelsGenerateNearlyTheSame(t *testing.T) {
	folder, _ := zImageFiles(t)
	single := seeded.Write(t, filepath.Join(t.TempDir(), "xl.safetensors"), seeded.Set(t, "../models/sd/testdata", "sdxl").Tensors, "")
	for _, path := range []string{folder.Model, single} {
		generate := func(model string) image.Image {
			p := open(t, Config{Model: model, Backend: "cpu", Precision: PrecisionF32, Notice: failOnNotice(t)})
			request := Request{Prompt: "a cat", Width: 64, Height: 64, Steps: 2, Guidance: Guidance{CFG: new(1.0)}}
			return testenv.Must(p.Generate(t.Context(), request))(t).Frames[0]
		}
		quality := psnr(t, generate(convertTo(t, path, "q8_0")), generate(path))
		t.Logf("%.1f dB", quality)
		if quality < 35 || math.IsInf(quality, 1) {
			t.Errorf("%s at q8_0 is not close to the original, or is the same", path)
		}
	}
}
