package main_test

import (
	"errors"
	"fmt"
	"image"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights"
)

func command(t *testing.T, folder, program string, args ...string) *exec.Cmd {
	c := exec.CommandContext(t.Context(), testenv.Program(t, program), args...)
	c.Dir = folder
	return c
}

func run(t *testing.T, folder, program string, args ...string) string {
	t.Helper()
	output, err := command(t, folder, program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", program, err, output)
	}
	return string(output)
}

// source is a file's full path. Listing its folder makes go test run again when that changes.
func source(t *testing.T, path string) string {
	testenv.Must(os.ReadDir(filepath.Dir(path)))(t)
	return testenv.Must(filepath.Abs(path))(t)
}

func TestLibrary(t *testing.T) {
	testenv.Long(t) // it compiles reel and Go's own library again
	if runtime.GOOS != "linux" {
		t.Skip("this needs Linux's tools")
	}
	testenv.Program(t, "gcc")
	source(t, "internal/jsonjob/jsonjob.go")
	built := t.TempDir()
	run(t, filepath.Join(source(t, "reel.h"), "../../.."), "make", "lib", "BUILD="+built)
	compile := func(t *testing.T, compiler, flags, path string) string {
		program := filepath.Join(t.TempDir(), "program")
		run(t, built, compiler, append(strings.Fields(flags+" -Wall -Wextra -pedantic -Werror -pthread -I. -L."),
			source(t, path), "-lreel", "-Wl,-rpath,"+built, "-o", program)...)
		return program
	}
	t.Run("C", func(t *testing.T) {
		program := compile(t, "gcc", "-std=c99", "testdata/host.c")
		for _, device := range pipeline.Devices() {
			t.Run(device.Name, func(t *testing.T) {
				testenv.SkipSoftwareVulkan(t, device.Name, device.Description)
				checkHost(t, program, device)
			})
		}
	})
	t.Run("C++", func(t *testing.T) {
		checkHost(t, compile(t, "g++", "-std=c++11 -x c++", "testdata/host.c"), pipeline.Device{Name: "cpu"})
	})
	t.Run("C example", func(t *testing.T) {
		folder := t.TempDir()
		said := run(t, folder, compile(t, "gcc", "-std=c99", "../../examples/c/generate.c"), smallJob, "ball.avi")
		wantSeed(t, filepath.Join(folder, "ball.avi"))
		if !strings.HasSuffix(said, "decode video is done\n") {
			t.Error(said)
		}
	})
	t.Run("Python example", func(t *testing.T) {
		folder := t.TempDir()
		run(t, folder, "python3", source(t, "../../examples/python/generate.py"), filepath.Join(built, "libreel.so"), "ball.avi", smallJob)
		wantSeed(t, filepath.Join(folder, "ball.avi"))
	})
}

const smallJob = `{"prompt": "a red ball", "width": 32, "height": 32, "video-frames": 9, "steps": 1, "seed": 7}`

func wantSeed(t *testing.T, path string) {
	if settings := testenv.Must(pipeline.ReadSettings(path))(t); !slices.Equal(settings.Flags["seed"], []string{"7"}) {
		t.Errorf("%s was made with %q", path, settings.Flags)
	}
}

func withDamagedAudioVAE(t *testing.T) string {
	demo := filepath.Dir(source(t, "../../assets/demo/audio_vae.safetensors"))
	path := filepath.Join(t.TempDir(), "damaged.safetensors")
	data := testenv.Must(os.ReadFile(filepath.Join(demo, "audio_vae.safetensors")))(t)
	copy(testenv.Must(weights.Parse(path, data))(t).Tensors["vocoder.vocoder.conv_pre.bias"].Data, "\xff\xff\xff\xff")
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf(`{"model": %q, "audio-vae": %q, "backend": "cpu"}`, demo, path)
}

// checkHost holds what testdata/host.c gets through the library to what a Go program gets on the CPU.
func checkHost(t *testing.T, program string, device pipeline.Device) {
	if device.Err != nil && strings.HasPrefix(device.Name, "cuda") {
		t.Skip(device.Err)
	} else if device.Err != nil {
		testenv.Missing(t, device.Err)
	}
	folder := t.TempDir()
	if said := run(t, folder, program, device.Name, withDamagedAudioVAE(t)); said != "" {
		t.Errorf("the library printed %q", said)
	}
	p := testenv.Must(pipeline.Open(t.Context(), pipeline.Config{Backend: "cpu", Precision: pipeline.PrecisionF32}))(t)
	want, err := p.Generate(t.Context(), pipeline.Request{Prompt: "a red ball, café", Width: 64, Height: 32, Frames: 9, FPS: 100, Steps: 2, Seed: 42})
	if err := errors.Join(err, p.Close()); err != nil {
		t.Fatal(err)
	}
	var pixels []byte
	for _, frame := range want.Frames {
		pixels = append(pixels, frame.(*image.RGBA).Pix...)
	}
	read := func(name string) []byte { return testenv.Must(os.ReadFile(filepath.Join(folder, name)))(t) }
	if !slices.EqualFunc(read("frames.rgba"), pixels, func(a, b byte) bool { return max(a, b)-min(a, b) <= 1 }) {
		t.Error("the frames differ by more than rounding")
	}
	testgraph.Near(t, "audio", ggml.Reinterpret[float32](read("audio.f32")), want.Sound.Samples, 2e-4)
	if left := fmt.Sprint(testenv.Must(os.ReadDir(folder))(t)); left != "[- audio.f32 - café.avi - frames.rgba]" {
		t.Errorf("the host left %s", left)
	}
}
