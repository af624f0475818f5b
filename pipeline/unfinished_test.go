package pipeline

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
)

// canceledAfter gives a context that ends when a stage of the request has finished that many times.
func canceledAfter(t *testing.T, r *Request, stage Stage, times int) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	r.Progress = func(at Progress) {
		if at.Stage == stage && at.Fraction == 1 {
			times--
		}
		if times == 0 {
			cancel()
		}
	}
	return ctx
}

func keptAfterCancel(t *testing.T, err error) *UnfinishedError {
	t.Helper()
	unfinished, ok := errors.AsType[*UnfinishedError](err)
	if !ok || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, and latents with it: %t", err, ok)
	}
	return unfinished
}

func TestCancelingKeepsFinishedSampling(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	want := testenv.Must(p.Generate(t.Context(), small()))(t)
	hires := small()
	hires.Hires = fullVideoRequest(t)().Hires
	for _, c := range []struct {
		request Request
		after   Stage
	}{{small(), StageDenoise}, {small(), StageAudio}, {hires, StageDenoise}, {hires, StageUpscale}} {
		ctx := canceledAfter(t, &c.request, c.after, 1)
		_, err := p.Generate(ctx, c.request)
		got := testenv.Must(p.Decode(t.Context(), Request{}, keptAfterCancel(t, err).Latents[0]))(t)
		if !reflect.DeepEqual(got.Frames, want.Frames) || !reflect.DeepEqual(got.Sound, want.Sound) || got.Parameters != want.Parameters {
			t.Errorf("after the %s stage the kept latents give another video, with %q", c.after, got.Parameters)
		}
		if strings.Contains(err.Error(), "first stage's, at 64x64") != (c.request.Hires != nil) {
			t.Errorf("after the %s stage the error is %q", c.after, err)
		}
	}
}

func TestCancelingABatchKeepsItsFinishedItems(t *testing.T) {
	p, r := open(t, Config{Backend: "cpu"}), small()
	folder := t.TempDir()
	ctx := canceledAfter(t, &r, StageDenoise, 2)
	_, err := p.GenerateFiles(ctx, r, Files{Path: filepath.Join(folder, "out.avi"), Count: 3})
	kept := keptAfterCancel(t, err)
	if len(kept.Latents) != 2 {
		t.Fatalf("%d latents are kept", len(kept.Latents))
	}
	second := small()
	second.Seed++
	if !reflect.DeepEqual(kept.Latents[1].streams, denoised(t, p, second)) {
		t.Error("the second item's latents are not those of its seed")
	}
}

func TestANaNInTheAudioLatentKeepsTheVideo(t *testing.T) {
	config := demoOnDisk()
	config.DiffusionModel = rewrite(t, map[string]string{config.DiffusionModel: ""}, func(w *ggml.Tensor) {
		if w.Name == "audio_proj_out.bias" {
			ggml.F32.Encode(w.Data, []float32{float32(math.NaN())})
		}
	})
	p, ctx, r := open(t, config), t.Context(), small()
	folder := t.TempDir()
	r.Steps = 3 // so that the NaN could reach the video through the next step's attention
	want, err := p.Generate(ctx, r)
	wantError(t, err, ErrSoundLost, "denoise stage")
	if want == nil || len(want.Frames) != 9 || want.Sound != nil {
		t.Fatalf("got %+v", want)
	}

	path := filepath.Join(folder, "kept.latents")
	if err := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t).Save(path); err != nil {
		t.Fatal(err)
	}
	latents := testenv.Must(ReadLatents(path))(t)
	got, err := p.Decode(ctx, Request{}, latents)
	wantError(t, err, ErrSoundLost)
	if got == nil || !reflect.DeepEqual(got.Frames, want.Frames) {
		t.Error("saved latents give other frames")
	}
	wantError(t, errorOf(p.DecodeAudio(ctx, Request{}, latents)), ErrNotFinite)

	wantError(t, p.GenerateFile(ctx, r, filepath.Join(folder, "out.avi")), ErrSoundLost)
	testenv.Must(os.Stat(filepath.Join(folder, "out.avi")))(t)
	wantError(t, p.GenerateFile(ctx, r, filepath.Join(folder, "only.wav")), ErrNotFinite)

	r.Audio = hum(0.4) // which stands for the model's own
	if video := testenv.Must(p.Generate(ctx, r))(t); video.Sound == nil {
		t.Error("the input audio is lost")
	}
}
