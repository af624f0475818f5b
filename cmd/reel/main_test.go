package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/pipeline"
)

// reel runs a command line whose arguments are separated by |.
func reel(ctx context.Context, line string) (stdout, stderr string, exitCode int) {
	var out, log strings.Builder
	exitCode = run(ctx, strings.Split("reel|"+line, "|"), &out, &log)
	return out.String(), log.String(), exitCode
}

const quickJob = "generate|--backend|cpu|-W|60|-H|32|--steps|1|-p|a red ball"

func TestOutputsAndDefaultNames(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("PATH", "")
	for _, c := range []struct{ flags, file, says string }{
		{"|--video-frames|9", "output.mp4", "install ffmpeg for a small one"},
		{"|--video-frames|9|-s|-1", "output-2.mp4", "It knows only: a {red|green"},
		{"|--video-frames|1", "output.png", "using 64x32"},
		{"|-o|a/b.JPG|-s|010", "a/b.JPG", "one frame, seed 10"},
		{"|-o|tone.wav|--preset|dev", "tone.wav", "preset: dev (as asked)"},
		{"|-o|frame_%04d.png", "frame_0024.png", "preset: distilled (from the model's name)"},
	} {
		stdout, stderr, code := reel(t.Context(), quickJob+c.flags)
		if _, err := os.Stat(c.file); err != nil || code != 0 || stdout != "" || !strings.Contains(stderr, c.says) || strings.Contains(stderr, "\r") {
			t.Errorf("%s: %v, exit code %d, stdout %q, stderr:\n%s", c.flags, err, code, stdout, stderr)
		}
	}
}

func TestMistakesStopTheRunWithARemedy(t *testing.T) {
	vae, _ := filepath.Abs("../../assets/demo/video_vae.safetensors")
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		line, says string
		code       int
	}{
		{"generate|a cat|--steps|4", "goes in quotes after -p", 2},
		{"generate", "say what to make with -p", 2},
		{"make", "not a command", 2},
		{quickJob + "|--stpes|4", "see reel generate --help", 2},
		{quickJob + "|--video-frames|0", "--video-frames is 0", 2},
		{quickJob + "|--llm|", "--llm is empty", 2},
		{quickJob + "|--stg-blocks|one", "list block numbers", 2},
		{quickJob + "|--precision|half", "use auto or f32", 2},
		{quickJob + "|--diffusion-model|" + vae, "holds the VAE, not the diffusion model; pass it with --vae", 3},
		{quickJob + "|--vae|" + vae, "pass one with --diffusion-model", 3},
		{quickJob + "|-m|absent.safetensors", "absent.safetensors: file does not exist; check the path", 3},
		{quickJob + "|-o|clip.mov", "cannot write clip.mov: end the name with .mp4", 4},
		{quickJob + "|--trace|.", "cannot write .", 4},
		{"generate|-p|x|--backend|cuda99", "see reel devices", 6},
		{"check|--backend|tpu", `no device named "tpu"`, 6},
	} {
		_, stderr, code := reel(t.Context(), c.line)
		if code != c.code || !strings.Contains(stderr, c.says) || strings.Contains(stderr, "text:") {
			t.Errorf("%s: exit code %d, stderr:\n%s", c.line, code, stderr)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, stderr, code := reel(ctx, quickJob); code != 130 {
		t.Errorf("an interrupted run has the exit code %d: %s", code, stderr)
	}
	if left, _ := os.ReadDir("."); len(left) != 0 {
		t.Errorf("failed runs left %v", left)
	}
}

func TestDevicesAndTokenize(t *testing.T) {
	if stdout, _, code := reel(t.Context(), "devices"); code != 0 || !strings.Contains(stdout, "cuda") || !strings.Contains(stdout, "\ncpu ") {
		t.Errorf("devices: %s", stdout)
	}
	for _, file := range []string{"tokenizer.json", "vocabulary.gguf"} {
		line := "tokenize|--llm|../../models/tokenizer/testdata/" + file + "|-p|"
		if stdout, stderr, _ := reel(t.Context(), line+" <eos><pad> "); stdout != "2 1 0\n" {
			t.Errorf("%s: %q %s", file, stdout, stderr)
		}
		if stdout, _, _ := reel(t.Context(), line+strings.Repeat("<eos>", 2000)); len(strings.Fields(stdout)) != 1024 {
			t.Errorf("%s: a long prompt has %d ids", file, len(strings.Fields(stdout)))
		}
	}
}

func TestPlainProgressTellsTheTimeLeft(t *testing.T) {
	var out strings.Builder
	display, clock := newProgress(&out), time.Time{}
	display.now = func() time.Time { clock = clock.Add(2 * time.Second); return clock }
	for _, at := range []pipeline.Progress{{Loading: true}, {Steps: 2}, {Steps: 2, Step: 1, Fraction: 0.5}, {Steps: 2, Step: 2, Fraction: 1}} {
		at.Stage = pipeline.StageDenoise
		display.show(at)
	}
	want := "denoise: step 1/2 took 2.0 s, 2.0 s left\ndenoise: step 2/2 took 2.0 s\ndenoise: done in 6.0 s (loading 2.0 s)\n"
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}
