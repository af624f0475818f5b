package pipeline

import (
	"path/filepath"
	"reflect"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func TestAResultFromAnEncodingHasTheSettingsThatMadeIt(t *testing.T) {
	p, ctx := open(t, Config{Model: sdMiniature(t, "sd1"), Backend: "cpu"}), t.Context()
	lora := sdLoRA(t, "sd1")
	tag := "<lora:" + filepath.Base(lora) + ":0.5>"
	plain := Request{Prompt: "a cat", NegativePrompt: new("dark"), ClipSkip: 2, Width: 16, Height: 16, Steps: 1, LoRAFolder: filepath.Dir(lora)}
	with := func(change func(*Request)) Request {
		r := plain
		change(&r)
		return r
	}
	tagged := with(func(r *Request) { r.Prompt += tag })
	adapted := with(func(r *Request) { r.LoRAs = []LoRA{{Path: lora}} })
	bare := Request{Width: 16, Height: 16, Steps: 1}
	for name, c := range map[string]struct {
		encoded, given, same Request
		encodesAgain         bool
	}{
		"another prompt":          {plain, with(func(r *Request) { r.Prompt = "a dog" }), plain, false},
		"another negative prompt": {plain, with(func(r *Request) { r.NegativePrompt = nil }), plain, false},
		"another CLIP skip":       {plain, with(func(r *Request) { r.ClipSkip = 1 }), plain, false},
		"no prompt":               {tagged, bare, tagged, false},
		"another prompt's tag":    {tagged, with(func(r *Request) { r.Prompt = tag + "a dog" }), tagged, false},
		"a LoRA more":             {plain, adapted, adapted, true},
		"a LoRA less":             {adapted, plain, plain, true},
	} {
		want := testenv.Must(p.Generate(ctx, c.same))(t)
		encoding := testenv.Must(p.EncodePrompt(ctx, c.encoded))(t)
		decoded := testenv.Must(p.Decode(ctx, Request{}, testenv.Must(p.Denoise(ctx, c.given, encoding))(t)))(t)
		encodedAgain := false
		c.given.Encoding = encoding
		c.given.Progress = func(at Progress) { encodedAgain = encodedAgain || at.Stage == StageText }
		for _, got := range []*Clip{decoded, testenv.Must(p.Generate(ctx, c.given))(t)} {
			if got.Parameters != want.Parameters || !reflect.DeepEqual(got.Frames, want.Frames) {
				t.Errorf("%s: the image or its settings differ:\n%s\n%s", name, got.Parameters, want.Parameters)
			}
		}
		if encodedAgain != c.encodesAgain {
			t.Errorf("%s: the text stage ran: %t", name, encodedAgain)
		}
	}
}

func TestSettingsSayThatTheH264PassWasSkipped(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	r := small()
	r.Image, r.Frames = pattern(0), 1
	video := testenv.Must(open(t, Config{Backend: "cpu"}).Generate(t.Context(), r))(t)
	if crf := parseSettings(video.Parameters).Flags["image-crf"]; !reflect.DeepEqual(crf, []string{"0"}) {
		t.Errorf("without ffmpeg the stored CRF is %v", crf)
	}
}
