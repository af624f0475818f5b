package pipeline

import (
	"image"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
)

// inEmptyFolder also gives the test a cache of its own.
func inEmptyFolder(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Chdir(t.TempDir())
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folderContents has the bytes of the files in the working folder.
func folderContents(t *testing.T) map[string]string {
	contents := map[string]string{}
	for _, entry := range testenv.Must(os.ReadDir("."))(t) {
		data, _ := os.ReadFile(entry.Name())
		contents[entry.Name()] = string(data)
	}
	return contents
}

func wantFiles(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(folderContents(t))), " "); got != want {
		t.Errorf("the folder has %s, want %s", got, want)
	}
}

// wantRefusal checks that a call fails and leaves the folder as it was.
func wantRefusal(t *testing.T, says string, call func() error) {
	t.Helper()
	before := folderContents(t)
	wantError(t, call(), ErrOutput, says)
	if !maps.Equal(folderContents(t), before) {
		t.Errorf("the files changed, although %q", says)
	}
}

func blankVideo(frames int) *Clip {
	return &Clip{Frames: slices.Repeat([]image.Image{image.NewRGBA(image.Rect(0, 0, 32, 32))}, frames), FPS: 24}
}

func tinyRequest(frames int) Request {
	return Request{Prompt: "a red ball", Width: 32, Height: 32, Frames: frames, FPS: 240, Steps: 1, ImageCRF: new(0)}
}

// beforeWork fails the test if the request gets as far as a stage.
func beforeWork(t *testing.T, r Request) Request {
	r.Progress = func(at Progress) { t.Errorf("the stage %s has begun", at.Stage) }
	return r
}

func TestNoOutputReplacesAnInputUnderAnySpelling(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	ctx := t.Context()
	inEmptyFolder(t)
	noError(t, blankVideo(1).Save("in_1.png"))
	noError(t, os.Link("in_1.png", "hard.png"))
	testenv.Link(t, "in_1.png", "soft.png")
	testenv.Link(t, ".", "here")
	input := testenv.Must(ReadPicture("soft.png"))(t)
	const says = "would replace the input"

	r := tinyRequest(1)
	r.Image = input
	for _, files := range []Files{
		{Path: "in_1.png"}, {Path: "hard.png"}, {Path: "soft.png"}, {Path: "here/in_1.png"}, {Path: "new/../in_1.png"},
		{Path: testenv.Must(filepath.Abs("in_1.png"))(t)}, {Path: "in.png", Count: 2}, {Path: "in_%d.png", First: 1},
	} {
		wantRefusal(t, says, func() error {
			_, err := p.GenerateFiles(ctx, beforeWork(t, r), files)
			return err
		})
	}
	for _, change := range []func(*Request){
		func(r *Request) { r.EndImage = input },
		func(r *Request) { r.Keyframes = []Keyframe{{Image: input, Frame: 4}} },
		func(r *Request) { r.NoiseFile = "in_1.png" },
		func(r *Request) { r.LoRAs = []LoRA{{Path: "in_1.png"}} },
		func(r *Request) { r.Prompt, r.LoRAFolder = "<lora:in_1.png:1>", "." },
		func(r *Request) { r.OtherInputs = []string{"in_1.png"} },
	} {
		r := beforeWork(t, tinyRequest(9))
		change(&r)
		wantRefusal(t, says, func() error { return p.GenerateFile(ctx, r, "in_%d.png") })
		r.Trace = testenv.Must(NewTrace("hard.png"))(t)
		wantRefusal(t, says, func() error { return p.GenerateFile(ctx, r, "out.avi") })
	}

	r.Trace = testenv.Must(NewTrace("hard.png"))(t)
	result := testenv.Must(p.Generate(ctx, r))(t)
	latents := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t)
	wantRefusal(t, says, r.Trace.Save)
	wantRefusal(t, says, func() error { return result.Save("hard.png") })
	wantRefusal(t, says, func() error { return latents.Save("hard.png") })
	wantRefusal(t, says, func() error { return p.DecodeFile(ctx, Request{}, latents, "hard.png") })
	wantRefusal(t, says, func() error { return p.CheckInputs(r, "other.png", "hard.png") })
	noError(t, latents.Save("latents.png"))
	wantRefusal(t, says, func() error {
		return p.DecodeFile(ctx, Request{}, testenv.Must(ReadLatents("latents.png"))(t), "latents.png")
	})

	r.Trace = testenv.Must(NewTrace("here/out.png"))(t)
	wantRefusal(t, "the trace would replace the result", func() error { return p.GenerateFile(ctx, r, "out.png") })
	r.Trace = nil
	testenv.Must(p.GenerateFiles(ctx, r, Files{Path: "in_1.png", Count: 2}))(t) // which writes in_1_0.png and in_1_1.png
}

func TestATraceReplacesNoFileOfTheModel(t *testing.T) {
	folder := sdMiniature(t, "lcm")
	p := open(t, Config{Backend: "cpu", Model: folder})
	inEmptyFolder(t)
	for _, name := range []string{"unet/diffusion_pytorch_model.safetensors", "unet/config.json", "model_index.json"} {
		r := beforeWork(t, Request{Width: 64, Height: 64, Trace: testenv.Must(NewTrace(filepath.Join(folder, name)))(t)})
		wantError(t, p.GenerateFile(t.Context(), r, "out.png"), ErrOutput, "would replace the input")
	}
}

func TestConvertReplacesNoShardOfItsInput(t *testing.T) {
	inEmptyFolder(t)
	for i, name := range []string{"m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"} {
		key := []string{"a.weight", "b.weight"}[i]
		seeded.Write(t, name, map[string]*ggml.Tensor{key: seeded.Tensor(key, 32, 32)}, "")
	}
	noError(t, os.Link("m-00002-of-00002.safetensors", "out.gguf"))
	wantRefusal(t, "would replace the input", func() error {
		return Convert(t.Context(), Conversion{Input: "m-00001-of-00002.safetensors", Output: "out.gguf", Type: "f16"})
	})
}

func TestNumberedResultsAndFramesAreKnownWithoutTheCache(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	inEmptyFolder(t)
	generate := func(frames int, files Files) func() error {
		return func() error {
			t.Setenv("REEL_CACHE_DIR", t.TempDir())
			_, err := p.GenerateFiles(t.Context(), tinyRequest(frames), files)
			return err
		}
	}
	noError(t, generate(17, Files{Path: "f%d.png"})())
	wantRefusal(t, "did not write it as part of", generate(9, Files{Path: "f%d.png", First: 4}))
	noError(t, generate(9, Files{Path: "f%d.png"})())
	for range 2 {
		noError(t, generate(1, Files{Path: "n.png", Count: 2})())
	}
	wantFiles(t, "f.wav f0.png f1.png f2.png f3.png f4.png f5.png f6.png f7.png f8.png n_0.png n_1.png")

	noError(t, generate(1, Files{Path: "own_0.png"})())
	wantRefusal(t, "did not write it as part of", generate(1, Files{Path: "own.png", Count: 2}))
}

func TestAFileThatAppearsDuringTheJobIsKept(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	inEmptyFolder(t)
	r := tinyRequest(1)
	r.Progress = func(Progress) { noError(t, os.WriteFile("output.png", []byte("another program's"), 0o666)) }
	_, err := p.GenerateFiles(t.Context(), r, Files{Path: "output.png", NoReplace: true})
	wantError(t, err, ErrOutput, "did not write it")
	if got := folderContents(t); len(got) != 1 || got["output.png"] != "another program's" {
		t.Errorf("the folder has %q", got)
	}
}

func TestTheDefaultPreviewReplacesOnlyAPreview(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	inEmptyFolder(t)
	noError(t, blankVideo(1).Save("preview.png"))
	preview := func(r Request, want string) {
		t.Helper()
		save, path, err := p.PreviewFile(t.Context(), r, "")
		noError(t, err)
		noError(t, save(image.NewRGBA(image.Rect(0, 0, 8, 8))))
		if path != want {
			t.Errorf("the preview is %s, want %s", path, want)
		}
	}
	r := tinyRequest(9)
	preview(r, "preview-2.png")
	preview(r, "preview-2.png")
	r.Image = testenv.Must(ReadPicture("preview-2.png"))(t)
	preview(r, "preview-3.png")
	_, _, err := p.PreviewFile(t.Context(), r, "./preview-2.png")
	wantError(t, err, ErrOutput, "would replace the input")
}
