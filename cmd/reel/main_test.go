package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// asProgram, in the environment, makes the test binary run as reel.
const asProgram = "REEL_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	_ = os.Setenv("REEL_CONFIG", "none") // the tester's own settings must change nothing
	m.Run()
}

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
		{"|--video-frames|9", "output.mp4", "(1 MB); install ffmpeg for a small one"},
		{"|--video-frames|9|-s|-1", "output-2.mp4", "It knows only: a {red|green"},
		{"|--video-frames|1", "output.png", "using 64x32"},
		{"|-o|a/b.JPG|-s|010", "a/b.JPG", "one frame, seed 10"},
		{"|-o|tone.wav|--preset|dev", "tone.wav", "preset: dev (as asked), 1 step of"},
		{"|-o|frame_%04d.png", "frame_0024.png", "preset: distilled (from the model's files)"},
	} {
		stdout, stderr, code := reel(t.Context(), quickJob+c.flags)
		_, err := os.Stat(c.file)
		if err != nil || code != 0 || stdout != "" || !strings.Contains(stderr, c.says) || strings.Contains(stderr, "\r") {
			t.Errorf("%s: %v, exit code %d, stdout %q, stderr:\n%s", c.flags, err, code, stdout, stderr)
		}
	}
}

func TestMistakesStopTheRunWithARemedy(t *testing.T) {
	vae, _ := filepath.Abs("../../assets/demo/video_vae.safetensors")
	source, _ := filepath.Abs("main.go")
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		line, says string
		code       int
	}{
		{"generate|a cat|--steps|4", "goes in quotes after -p", 2},
		{"generate", "say what to make with -p", 2},
		{"make", "not a command", 2},
		{"--quiet|generate|-p|x", "the command goes before its flags", 2},
		{quickJob + "|--duration|5s", "for flag --duration: it must be a number", 2},
		{quickJob + "|--hires=maybe", "for --hires: ", 2},
		{quickJob + "|--seed", "needs an argument: --seed", 2},
		{quickJob + "|-W|-wide", `"-wide" for flag -W: `, 2},
		{"decode|" + source, "holds no latents; name a .latents file", 2},
		{quickJob + "|--stpes|4", "see reel generate --help", 2},
		{quickJob + "|--video-frames|0", "--video-frames is 0", 2},
		{quickJob + "|--llm|", "--llm is empty", 2},
		{quickJob + "|--stg-blocks|one", "list whole numbers", 2},
		{quickJob + "|--precision|half", "use auto, f32, bf16, int8 or fp8", 2},
		{quickJob + "|--precision|fp8", "cpu cannot compute in fp8", 2},
		{quickJob + "|--int8-attention", "cpu has no 8-bit attention", 2},
		{quickJob + "|--int8-attention|--precision|f32", "cannot go with the precision f32", 2},
		{"bench|--backend|cpu|--int8-attention", "cpu has no 8-bit attention", 2},
		{quickJob + "|--max-buffer|4096", "use 1 MiB or more", 2},
		{quickJob + "|--max-vram|lots", "such as 512MiB", 2},
		{quickJob + "|--max-ram|100 mb", "in the host's memory it needs 513 MiB", 5},
		{quickJob + "|-W|2048|-H|2048|--max-vram|.05", "frames would fit", 5},
		{"bench|--case|everything", "use one of: step,", 2},
		{quickJob + "|--diffusion-model|" + vae, "holds the VAE, not the diffusion model; pass it with --vae", 3},
		{quickJob + "|--vae|" + vae, "pass one with --diffusion-model", 3},
		{quickJob + "|-m|absent.safetensors", "absent.safetensors: file does not exist; check the path", 3},
		{quickJob + "|-o|clip.flv", "cannot write clip.flv: end the name with .mp4", 4},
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
	_, stderr, code := reel(ctx, quickJob)
	if code != 130 {
		t.Errorf("an interrupted run has the exit code %d: %s", code, stderr)
	}
	if left, _ := os.ReadDir("."); len(left) != 0 {
		t.Errorf("failed runs left %v", left)
	}
}

func TestDevicesAndTokenize(t *testing.T) {
	stdout, _ := mustRun(t, "devices")
	if !strings.Contains(stdout, "cuda") || !strings.Contains(stdout, "\ncpu ") {
		t.Errorf("devices: %s", stdout)
	}
	for _, file := range []string{"tokenizer.json", "vocabulary.gguf"} {
		line := "tokenize|--llm|../../models/encoders/tokenizer/testdata/" + file + "|-p|"
		stdout, _ = mustRun(t, line+" <eos><pad> ")
		if stdout != "2 1 0\n" {
			t.Errorf("%s: %q", file, stdout)
		}
		stdout, _ = mustRun(t, line+strings.Repeat("<eos>", 2000))
		if len(strings.Fields(stdout)) != 1024 {
			t.Errorf("%s: a long prompt has %d ids", file, len(strings.Fields(stdout)))
		}
	}
}

func TestPlainProgressTellsTheTimeLeft(t *testing.T) {
	var out strings.Builder
	var clock time.Time
	display := newProgress(&out)
	display.now = func() time.Time {
		clock = clock.Add(2 * time.Second)
		return clock
	}
	for _, at := range []pipeline.Progress{{Loading: true}, {Steps: 2}, {Steps: 2, Step: 1, Fraction: 0.5}, {Steps: 2, Step: 2, Fraction: 1}} {
		at.Stage = pipeline.StageDenoise
		display.show(at)
	}
	want := "denoise: step 1/2 took 2.00 s, 2.00 s left\ndenoise: step 2/2 took 2.00 s\ndenoise: done in 6.00 s (loading 2.00 s)\n"
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{
		"7": 7 << 30, "7.5": 15 << 29, "1MiB": 1 << 20, "1 mb": 1 << 20, " 2G ": 2 << 30, "512k": 512 << 10, "4096B": 4096,
		"-1": -1 << 30, "7,5": 0, "0.1b": 0, "1e3": 0, "GiB": 0, "": 0,
	} {
		job := jobs.Job{}
		err := job.Set("max-vram", text)
		if job.Config().MaxVRAM != want || (err == nil) != (want != 0) {
			t.Errorf("%q gives %v, %v", text, job, err)
		}
	}
}

func TestDryRunAndProfile(t *testing.T) {
	t.Chdir(t.TempDir())
	stdout, stderr, code := reel(t.Context(), quickJob+"|--dry-run")
	left, _ := os.ReadDir(".")
	if code != 0 || strings.Count(stdout, "\n") != 5 || !strings.Contains(stdout, "\ndecode video ") || len(left) > 0 {
		t.Errorf("exit code %d, files %v:\n%s%s", code, left, stdout, stderr)
	}
	stdout, stderr, code = reel(t.Context(), quickJob+"|--profile|-o|a.png")
	if code != 0 || !strings.Contains(stdout, "\n  attention ") || !strings.Contains(stdout, "TFLOP/s") {
		t.Errorf("exit code %d:\n%s%s", code, stdout, stderr)
	}
}

func TestBenchCountsTheRealShapes(t *testing.T) {
	testenv.Long(t)
	stdout, stderr, _ := reel(t.Context(), "bench|--backend|cpu|--case|block|--tokens|4|--json")
	var line benchLine
	err := json.Unmarshal([]byte(stdout), &line)
	// With so few tokens, projecting the prompt embeddings to keys and values is most of a block's work.
	const projections = 2 * 2 * 1024 * (4096*4096 + 2048*2048)
	flops := line.TFLOPs * line.Seconds * 1e12
	if err != nil || flops < projections || flops > 1.1*projections {
		t.Errorf("%g operations: %s%s", flops, stdout, stderr)
	}
}
