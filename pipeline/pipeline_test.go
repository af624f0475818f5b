package pipeline

import (
	"context"
	"errors"
	"image"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

func small() Request {
	return Request{Prompt: "a blue ball rising with a low tone", Width: 64, Height: 64, Frames: 9, Steps: 2, Seed: 3}
}

func wantError(t *testing.T, err, kind error, texts ...string) {
	t.Helper()
	if !errors.Is(err, kind) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		t.Errorf("want %q with %q, got %v", kind, texts, err)
	}
}

func TestStagesSinglyGiveTheSameClip(t *testing.T) {
	p, ctx, request := open(t, Config{Backend: "cpu"}), t.Context(), small()
	want := testenv.Must(p.Generate(ctx, request))(t)

	encoding := testenv.Must(p.EncodePrompt(ctx, request))(t)
	latents := testenv.Must(p.Denoise(ctx, request, encoding))(t)
	got := &Clip{FPS: 24, Parameters: want.Parameters, inputs: want.inputs, Sound: testenv.Must(p.DecodeAudio(ctx, Request{}, latents))(t)}
	kept := testenv.Must(p.DecodeVideo(ctx, Request{OnFrame: func(i int, frame image.Image) error {
		got.Frames = slices.Insert(got.Frames, i, frame)
		return nil
	}}, latents))(t)
	if !reflect.DeepEqual(got, want) || len(got.Frames) != 9 || kept != nil {
		t.Error("the results differ")
	}

	request.Seed++
	if other := testenv.Must(p.Denoise(ctx, request, encoding))(t); reflect.DeepEqual(other, latents) {
		t.Error("another seed gives the same latents")
	}
	request.Guidance.CFG = new(2.0)
	_, err := p.Denoise(ctx, request, encoding)
	wantError(t, err, ErrRequest, "no negative prompt")
	_, err = p.DecodeVideo(ctx, request, &Latents{})
	wantError(t, err, ErrRequest)
}

func TestProgressRisesThroughEveryStage(t *testing.T) {
	var ended []Stage
	last, request := Progress{Fraction: 1}, small()
	request.Progress = func(now Progress) {
		if now.Loading != (last.Fraction == 1) || (!now.Loading && (now.Stage != last.Stage || now.Fraction < last.Fraction)) {
			t.Errorf("%+v follows %+v", now, last)
		}
		if last = now; now.Fraction == 1 {
			ended = append(ended, now.Stage)
		}
	}
	testenv.Must(open(t, Config{Backend: "cpu"}).Generate(t.Context(), request))(t)
	if !slices.Equal(ended, []Stage{StageText, StageDenoise, StageAudio, StageVideo}) {
		t.Errorf("the stages were %q", ended)
	}
}

func TestCancelCallbackErrorAndClose(t *testing.T) {
	p, request := open(t, Config{Backend: "cpu"}), small()
	ctx, cancel := context.WithCancel(t.Context())
	request.Progress = func(at Progress) {
		if ctx.Err() != nil {
			t.Errorf("%+v after the cancellation", at)
		}
		if at.Step == 1 {
			cancel()
		}
	}
	_, err := p.Generate(ctx, request)
	wantError(t, err, context.Canceled)

	request = small()
	request.OnFrame = func(int, image.Image) error { return os.ErrInvalid }
	_, err = p.Generate(t.Context(), request)
	wantError(t, err, os.ErrInvalid)

	var clips [2]*Clip
	var calls sync.WaitGroup
	for i := range clips {
		calls.Go(func() { clips[i], _ = p.Generate(t.Context(), small()) })
	}
	if calls.Wait(); clips[0] == nil || !reflect.DeepEqual(clips[0], clips[1]) {
		t.Error("concurrent calls disturb each other")
	}
	if err := p.Close(); err != nil {
		t.Fatal(err)
	}
	_, err = p.Generate(t.Context(), small())
	wantError(t, err, ErrClosed)
}

func TestResolveRoundsOnceWithANotice(t *testing.T) {
	var notices []string
	config := demoOnDisk()
	config.Notice = func(text string) { notices = append(notices, text) }
	p := open(t, config)
	got := testenv.Must(p.Resolve(Request{Width: 1280, Height: 720, Frames: 30}))(t)
	testenv.Must(p.Resolve(got))(t)
	if got.Width != 1280 || got.Height != 736 || got.Frames != 25 || got.Preset != "distilled" || got.Steps != 8 ||
		len(notices) != 1 || !strings.Contains(notices[0], "1280x736") {
		t.Errorf("got %+v with %q", got, notices)
	}
	dev := testenv.Must(p.Resolve(Request{Preset: "Dev"}))(t)
	if dev.Steps != 30 || *dev.Guidance.CFG != 3 || *dev.AudioGuidance.CFG != 7 || dev.Width != 768 || dev.Frames != 121 {
		t.Errorf("got %+v", dev)
	}
}

func TestBadRequests(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	for want, request := range map[string]Request{
		"use sides":        {Width: -5},
		"1 to 1048577":     {Frames: 1 << 40},
		"2^33":             {Width: 8192, Height: 8192, Frames: 4000},
		"frame rate":       {FPS: math.NaN()},
		"steps":            {Steps: -1},
		"distilled, dev":   {Preset: "fast"},
		"has blocks 0 to":  {STGBlocks: []int{28}},
		"guidance scale":   {AudioGuidance: Guidance{CFG: new(math.Inf(1))}},
		"rescale":          {Guidance: Guidance{Rescale: new(2.0)}},
		"UTF-8":            {Prompt: "caf\xe9"},
		"is not noise for": {NoiseFile: "testdata/dev.safetensors"},
	} {
		request.Progress = func(Progress) { t.Errorf("%s: work began", want) }
		_, err := p.Generate(t.Context(), request)
		wantError(t, err, ErrRequest, want)
	}
}

func TestBadFilesAreRefusedOnOpening(t *testing.T) {
	good := demoOnDisk()
	half, data := filepath.Join(t.TempDir(), "half.gguf"), testenv.Must(os.ReadFile(good.DiffusionModel))(t)
	if err := os.WriteFile(half, data[:len(data)/2], 0o644); err != nil {
		t.Fatal(err)
	}
	forOtherGemma := rewrite(t, map[string]string{good.TextProjection: ""}, func(w *ggml.Tensor) {
		if len(w.Shape) == 2 {
			w.Shape, w.Data = []int{w.Shape[0], w.Shape[1] / 2}, w.Data[:len(w.Data)/2]
		}
	})
	for want, change := range map[string]func(*Config){
		"absent.gguf: file does not exist":                  func(c *Config) { c.TextEncoder = "absent.gguf" },
		half + ": the file is cut off":                      func(c *Config) { c.DiffusionModel = half },
		good.AudioVAE + " holds the audio VAE, not the VAE": func(c *Config) { c.VAE = c.AudioVAE },
		"holds no diffusion model":                          func(c *Config) { c.DiffusionModel = "testdata/dev.safetensors" },
		"text encoder was not given":                        func(c *Config) { c.TextEncoder = "" },
		forOtherGemma + " does not fit the other files":     func(c *Config) { c.TextProjection = forOtherGemma },
	} {
		config := good
		change(&config)
		_, err := Open(t.Context(), config)
		wantError(t, err, ErrModel, want)
	}
}

func TestUnusedTensorsAndAMissingAudioVAEAreReported(t *testing.T) {
	config, notices := demoOnDisk(), ""
	config.VAE = rewrite(t, map[string]string{config.VAE: "", config.TextProjection: "stray."}, func(*ggml.Tensor) {})
	config.AudioVAE, config.Notice = "", func(text string) { notices += text }
	clip := testenv.Must(open(t, config).Generate(t.Context(), small()))(t)
	if clip.Sound != nil || !strings.Contains(notices, "4 of its tensors are not used") || !strings.Contains(notices, "no sound") {
		t.Errorf("the notices are %q", notices)
	}
}

func TestNaNNamesItsStage(t *testing.T) {
	config := demoOnDisk()
	for _, c := range []struct {
		stage  Stage
		path   *string
		tensor string
	}{ // each damage shows in spite of those before
		{StageAudio, &config.AudioVAE, "vocoder.vocoder.conv_pre.bias"},
		{StageVideo, &config.VAE, "decoder.conv_out.conv.bias"},
		{StageDenoise, &config.DiffusionModel, "transformer_blocks.0.attn1.to_k.bias"},
		{StageText, &config.TextProjection, "text_embedding_projection.audio_aggregate_embed.bias"},
	} {
		*c.path = rewrite(t, map[string]string{*c.path: ""}, func(w *ggml.Tensor) {
			if w.Name == c.tensor {
				ggml.F32.Encode(w.Data, []float32{float32(math.NaN())})
			}
		})
		request := small()
		request.Preset = "distilled"
		folder := t.TempDir()
		err := open(t, config).GenerateFile(t.Context(), request, filepath.Join(folder, "clip.mp4"))
		kind, files := ErrNotFinite, 0
		if c.stage == StageAudio {
			kind, files = ErrSoundLost, 1
		}
		wantError(t, err, kind, "the "+string(c.stage)+" stage")
		_, unfinished := errors.AsType[*UnfinishedError](err)
		if left, _ := os.ReadDir(folder); len(left) != files || unfinished != (c.stage == StageVideo) {
			t.Errorf("the %s stage left %v, and its latents: %v", c.stage, left, unfinished)
		}
	}
}
