package main

import (
	"bytes"
	"image"
	"image/color"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
)

func mustRun(t *testing.T, line string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, code := reel(t.Context(), line)
	if code != 0 {
		t.Fatalf("%s: exit code %d: %s", line, code, stderr)
	}
	return stdout, stderr
}

func writeFile(t *testing.T, path string, data []byte) {
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
}

// writeSquare saves an image like those that the demo was trained on: a box on a dark background.
func writeSquare(t *testing.T, path string, box image.Rectangle, fill color.RGBA) {
	still := image.NewRGBA(image.Rect(0, 0, side, side))
	for i := range side * side {
		pixel := color.RGBA{20, 20, 28, 255}
		if image.Pt(i%side, i/side).In(box) {
			pixel = fill
		}
		still.SetRGBA(i%side, i/side, pixel)
	}
	var file bytes.Buffer
	if err := png.Encode(&file, still); err != nil {
		t.Fatal(err)
	}
	writeFile(t, path, file.Bytes())
}

func TestImageToVideoAndItsContinuation(t *testing.T) {
	ffmpeg := testenv.Program(t, "ffmpeg")
	t.Chdir(t.TempDir())
	box := image.Rect(20, 150, 84, 214)
	writeSquare(t, "still.png", box, color.RGBA{40, 200, 60, 255})
	shapes := func(path string) (all []shape) {
		pixels, _ := testenv.DecodeMedia(t, ffmpeg, path)
		for frame := range slices.Chunk(pixels, 3*side*side) {
			seen := measureFrame(frame)
			if seen.color != "green" {
				t.Errorf("%s: frame %d is %+v", path, len(all), seen)
			}
			all = append(all, seen)
		}
		return all
	}
	near := func(a, b image.Rectangle) bool { return a.In(b.Inset(-8)) && b.In(a.Inset(-8)) }

	mustRun(t, "generate|--backend|cpu|-i|still.png|-p|a green square moving right with a low tone|-o|a.mp4")
	first := shapes("a.mp4")
	if !near(first[0].box, box) || direction(first[0].box, first[24].box) != "moving right" {
		t.Errorf("it goes from %v to %v", first[0].box, first[24].box)
	}
	mustRun(t, "generate|--backend|cpu|--continue|a.mp4|--continue-frames|1|-p|a green square rising with a low tone|-o|b.mp4")
	second := shapes("b.mp4")
	if !near(second[0].box, first[24].box) || direction(second[0].box, second[24].box) != "rising" {
		t.Errorf("it goes on from %v to %v", second[0].box, second[24].box)
	}
}

func TestTheVideoCommandsOfSDCLIsManualRun(t *testing.T) {
	testenv.Program(t, "ffmpeg")
	demo := testenv.Must(filepath.Abs("../../assets/demo"))(t) + "/"
	folder := t.TempDir()
	seeded.Write(t, filepath.Join(folder, "x2-1.1.safetensors"), seeded.Set(t, "../../pipeline/testdata", "upscaler").Tensors, "")
	t.Chdir(folder)
	writeSquare(t, "a.png", image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	common := "-M|vid_gen|--diffusion-model|" + demo + "demo-distilled.gguf|--vae|" + demo + "video_vae.safetensors|--audio-vae|" + demo +
		"audio_vae.safetensors|--llm|" + demo + "gemma.gguf|--embeddings-connectors|" + demo + "projections.safetensors|-p|a (red) ball|" +
		"--cfg-scale|6.0|--sampling-method|euler|-v|--diffusion-fa|--offload-to-cpu|--video-frames|9|--steps|2|-W|32|-H|30|-o|out.webm|" +
		"--backend|te=cuda0,diffusion=CPU|--max-vram|0|--clip-skip|-1|"
	for flags, says := range map[string]string{
		"-n|worst quality|--fps|24":        "32x32, 9 frames at 24 fps",
		"-i|a.png":                         "encode: done",
		"--init-img|a.png|--end-img|a.png": "encode: done",
		"-i|a.png|--hires|--hires-steps|4|--hires-upscalers-dir|.|--hires-upscaler|x2-1.1": "refine: step 4/4",
	} {
		_, stderr := mustRun(t, common+flags)
		err := os.Remove("out.webm")
		if err != nil || !strings.Contains(stderr, says) {
			t.Errorf("%s: %v\n%s", flags, err, stderr)
		}
	}
}

func TestWhatReelLacksIsRefusedByName(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, says := range map[string]string{
		"--ip-adapter|x":           "sd-cli's --ip-adapter cannot be used: reel has no IP-Adapter",
		"--high-noise-eta|0.5":     "--high-noise-eta cannot be used",
		"-M|upscale":               `no mode "upscale"`,
		"--sampling-method|tcd":    `"tcd" is not one that reel has`,
		"--cache-mode|spectrum":    "--step-cache",
		"--hires-steps|4":          "--hires-steps has no effect without --hires",
		"--keyframe|a.png":         "write it as in middle.png:60",
		"-i|absent.png":            "absent.png",
		"--preview|big":            "use vae, tae, proj or none",
		"--prompt-file|prompt.txt": "are both given",
	} {
		wantFailure(t, "-p|a|--backend|cpu|"+flags, 2, says)
	}
}

func TestAResultIsMadeAgainFromItsFile(t *testing.T) {
	t.Chdir(t.TempDir())
	keyframe := "a: b.png"
	if runtime.GOOS == "windows" { // where only a drive has a colon
		keyframe = filepath.Join(t.TempDir(), "a b.png")
	}
	writeSquare(t, keyframe, image.Rect(0, 0, 99, 99), color.RGBA{255, 0, 0, 255})
	writeFile(t, "prompt.txt", []byte("\xff\xfea\x00\r\x00\n\x00\xe8\x96\r\x00\n\x00")) // as Windows saves "Unicode"
	mustRun(t, "generate|--backend|cpu|--prompt-file|prompt.txt|-W|64|--video-frames|9|--fps|23.976|--keyframe|"+keyframe+":-2:0.5|--image-crf|0|"+
		"--sigmas|[1, 0.5]|--sampling-method|Euler_A|--eta|0.5|--rng|cpu|--stg-scale|0.5|--audio-stg-scale|0|-s|9007199254740992|-b|2|"+
		"--preview|proj|-o|a.avi")
	mustRun(t, "generate|--backend|cpu|--from|a_1.avi|-o|again.avi")
	mustRun(t, "generate|--backend|cpu|--from|a_1.avi|-s|9007199254740992|-o|first.avi")
	same := func(a, b string) bool { return bytes.Equal(contentOf(t, a), contentOf(t, b)) }
	if !same("again.avi", "a_1.avi") || !same("first.avi", "a_0.avi") || same("a_0.avi", "a_1.avi") {
		t.Error("the videos differ")
	}
	stdout, _ := mustRun(t, "inspect|a_1.avi|--json")
	if !strings.Contains(stdout, `"a\n雨"`) || !strings.Contains(stdout, "Seed: 9007199254740993,") {
		t.Error(stdout)
	}
	wantFailure(t, "generate|--from|preview.png", 2, "has no settings")
}

func TestBashCompletes(t *testing.T) {
	script, _ := mustRun(t, "completion|bash")
	bash := testenv.Program(t, "bash")
	for line, want := range map[string]string{
		"gen": "generate", "generate --hires-l": "--hires-lora", "-M vid_gen --sampling-method eu": "euler euler_a euler_cfg_pp euler_a_cfg_pp", "generate -i ca": "",
	} {
		call := "COMP_WORDS=(reel " + line + `); COMP_CWORD=$((${#COMP_WORDS[@]}-1)); _reel; printf %s "${COMPREPLY[*]}"`
		got, err := exec.CommandContext(t.Context(), bash, "-c", script+call).Output()
		if err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v", line, got, err)
		}
	}
}
