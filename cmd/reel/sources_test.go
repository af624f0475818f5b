package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func contentOf(t *testing.T, path string) []byte { return testenv.Must(os.ReadFile(path))(t) }

func wantFailure(t *testing.T, line string, code int, says ...string) {
	t.Helper()
	_, stderr, got := reel(t.Context(), line)
	for _, text := range says {
		if got != code || !strings.Contains(stderr, text) {
			t.Errorf("%s: want exit code %d and %q, got %d: %s", line, code, text, got, stderr)
		}
	}
}

// privateJob moves to a folder in which the demo model, two LoRAs and the inputs have telling paths.
func privateJob(t *testing.T) (line string) {
	folder := t.TempDir()
	lora := contentOf(t, "testdata/v1/loras/style.safetensors")
	if err := os.CopyFS(filepath.Join(folder, "secret-models"), os.DirFS("../../assets/demo")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Chdir(folder)
	if err := os.MkdirAll("secret-loras/secret-sub", 0o777); err != nil {
		t.Fatal(err)
	}
	writeFile(t, "secret-loras/secret-sub/style.safetensors", lora)
	lora[len(lora)-2] ^= 1
	writeFile(t, "secret-loras/detail.safetensors", lora)
	writeSquare(t, "secret-first.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	writeSquare(t, "secret-middle.png", image.Rect(0, 0, 99, 99), color.RGBA{0, 255, 0, 255})
	song := pipeline.Clip{Sound: &pipeline.Sound{SampleRate: 16000, Channels: 1, Samples: make([]float32, 800)}}
	if err := song.Save("secret-song.wav"); err != nil {
		t.Fatal(err)
	}
	return "generate|--backend|cpu|-m|secret-models|-W|32|-H|32|--steps|1|--video-frames|9|--fps|200|--image-crf|0|" +
		"-p|a ball <lora:secret-sub/style:0.5> <lora:detail:1>|--lora-model-dir|secret-loras|--lora|secret-loras/detail:0.25|" +
		"-i|secret-first.png|--keyframe|secret-middle.png:4:0.5|--audio|secret-song.wav|"
}

func TestOutputsCarryNoPathsAndAreStillMadeAgain(t *testing.T) {
	job := privateJob(t)
	mustRun(t, job+"-o|a.avi|--trace|trace.safetensors")
	home := testenv.Must(os.Getwd())(t)
	inspected, _ := mustRun(t, "inspect|a.avi|--json")
	for _, data := range [][]byte{contentOf(t, "a.avi"), contentOf(t, "trace.safetensors"), []byte(inspected)} {
		if bytes.Contains(data, []byte("secret")) || bytes.Contains(data, []byte(filepath.Base(filepath.Dir(home)))) {
			t.Errorf("a path is in %.2000q", data)
		}
	}
	firstHash := fmt.Sprintf("%x", sha256.Sum256(contentOf(t, "secret-first.png")))
	for _, want := range []string{"demo-distilled.gguf", "style.safetensors", "detail.safetensors:0.25", firstHash} {
		if !strings.Contains(inspected, want) {
			t.Errorf("%s is not in %s", want, inspected)
		}
	}

	t.Chdir(t.TempDir())
	from := "generate|--backend|cpu|-o|again.avi|--from|" + filepath.Join(home, "a.avi")
	mustRun(t, from)
	if !bytes.Equal(contentOf(t, "again.avi"), contentOf(t, filepath.Join(home, "a.avi"))) {
		t.Error("the video that is made again differs")
	}
	mustRun(t, from+"|--dry-run|-p|a square <lora:secret-sub/style:1>")
	wantFailure(t, "generate|--backend|cpu|--from|again.avi|-o|./again.avi", 4, "would replace the input")

	writeSquare(t, filepath.Join(home, "secret-first.png"), image.Rect(0, 0, 9, 9), color.RGBA{255, 0, 0, 255})
	wantFailure(t, from, 2, "secret-first.png has changed", "give it with --init-img")
	style := filepath.Join(home, "secret-loras", "secret-sub", "style.safetensors")
	writeFile(t, style, contentOf(t, filepath.Join(home, "secret-loras", "detail.safetensors")))
	wantFailure(t, from+"|-i|"+filepath.Join(home, "secret-first.png"), 3, "style.safetensors has changed")

	t.Setenv("REEL_CACHE_DIR", t.TempDir()) // another machine
	wantFailure(t, from, 2, firstHash, "--init-img", "--keyframe", "--audio", "demo-distilled.gguf", "--diffusion-model", "--lora-model-dir")
	t.Chdir(home)
	writeFile(t, "secret-loras/style.safetensors", contentOf(t, style))
	mustRun(t, "generate|--backend|cpu|--dry-run|--from|a.avi|-m|secret-models|--lora-model-dir|secret-loras|--lora|secret-loras/detail|"+
		"-i|secret-first.png|--keyframe|secret-middle.png:4|--audio|secret-song.wav")
}

func TestKeptLatentsCarryNoPathsAndDecodeWithoutTheInputs(t *testing.T) {
	mustRun(t, privateJob(t)+"-o|whole.avi")
	settings := testenv.Must(pipeline.ReadSettings("whole.avi"))(t)
	latents := latentsFor(t, settings)
	err := latents.Save("a.latents")
	if err != nil || bytes.Contains(contentOf(t, "a.latents"), []byte("secret")) {
		t.Fatalf("the latents have a path, or %v", err)
	}
	wantFailure(t, "decode|--backend|cpu|a.latents|-o|secret-song.wav", 4, "would replace the input")
	if err := os.Remove("secret-first.png"); err != nil {
		t.Fatal(err)
	}
	mustRun(t, "decode|--backend|cpu|a.latents|-o|kept.avi")
	if !bytes.Equal(contentOf(t, "kept.avi"), contentOf(t, "whole.avi")) {
		t.Error("the decoded video differs")
	}
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	wantFailure(t, "decode|--backend|cpu|a.latents", 3, "demo-distilled.gguf", "--diffusion-model")
	_, stderr := mustRun(t, "decode|--backend|cpu|a.latents|-m|secret-models")
	if !strings.Contains(stderr, "wrote output.mp4") {
		t.Error(stderr)
	}
}

// latentsFor samples as a program would that takes the flags from a result's settings.
func latentsFor(t *testing.T, settings *pipeline.Settings) *pipeline.Latents {
	job := jobs.Job(settings.Flags)
	config := job.Config()
	config.Backend = "cpu"
	p := testenv.Must(pipeline.Open(t.Context(), config))(t)
	defer func() { _ = p.Close() }()
	r := testenv.Must(job.Request(t.Context(), jobs.InFolder("")))(t)
	return testenv.Must(p.Denoise(t.Context(), r, testenv.Must(p.EncodePrompt(t.Context(), r))(t)))(t)
}

func TestTheCommandsOwnInputsAreNotReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	writeFile(t, "prompt.txt", []byte("a red ball"))
	job := "generate|--backend|cpu|-W|32|-H|32|--steps|1|-o|a.png|"
	wantFailure(t, job+"--prompt-file|prompt.txt|--trace|prompt.txt", 4, "would replace the input")
	wantFailure(t, job+"-p|a|--negative-prompt-file|prompt.txt|--trace|prompt.txt", 4, "would replace the input")
	writeSquare(t, "in.png", image.Rect(0, 0, 9, 9), color.RGBA{255, 0, 0, 255})
	wantFailure(t, job+"-p|a|-i|in.png|--preview|vae|--preview-path|in.png", 4, "would replace the input")
}
