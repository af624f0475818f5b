package main

import (
	"image"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/pipeline"
)

// largestDifference compares the color channels of two image files, in steps of 1/255.
func largestDifference(t *testing.T, pathA, pathB string) int {
	t.Helper()
	a := testenv.Must(pipeline.ReadPicture(pathA))(t)
	b := testenv.Must(pipeline.ReadPicture(pathB))(t)
	if a.Bounds() != b.Bounds() {
		t.Fatalf("%s covers %v, and %s %v", pathA, a.Bounds(), pathB, b.Bounds())
	}
	channels := func(m image.Image, x, y int) [3]int {
		r, g, b, _ := m.At(x, y).RGBA()
		return [3]int{int(r >> 8), int(g >> 8), int(b >> 8)}
	}
	largest := 0
	for y := range a.Bounds().Dy() {
		for x := range a.Bounds().Dx() {
			p, q := channels(a, x, y), channels(b, x, y)
			for c := range p {
				largest = max(largest, p[c]-q[c], q[c]-p[c])
			}
		}
	}
	return largest
}

// The README in testdata/v1 has the commands that wrote these files.
func TestOutputsWithVersion1SettingsOpenAndAreMadeAgain(t *testing.T) {
	folder := t.TempDir()
	if err := os.CopyFS(folder, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(folder)
	common := "width=32 height=32 steps=1 seed=7 precision=f32 preset=distilled rng=cuda sampling-method=euler stg-blocks=3 " +
		"cfg-scale=1 stg-scale=0 modality-scale=1 guidance-rescale=0 " +
		"audio-cfg-scale=1 audio-stg-scale=0 audio-modality-scale=1 audio-guidance-rescale=0 "
	for _, c := range []struct{ files, prompt, flags, again string }{
		{"image.png image.jpg image.webp image.gif", "a red ball", "negative-prompt=雨 video-frames=1 fps=24", "again.png"},
		{"video.mp4 video.webm video.avi video.wav", "a red ball", "negative-prompt=雨 video-frames=9 fps=240", "again.avi"},
		{"inputs.png", "a red square <lora:style:0.25>", "video-frames=1 fps=24 init-img=photos/red.png strength=0.5 image-crf=0 " +
			"lora=loras/style.safetensors:0.5 lora-model-dir=loras", "again.png"},
	} {
		want := map[string][]string{"prompt": {c.prompt}}
		for pair := range strings.FieldsSeq(common + c.flags) {
			name, value, _ := strings.Cut(pair, "=")
			want[name] = []string{value}
		}
		files := strings.Fields(c.files)
		for _, file := range files {
			got := testenv.Must(pipeline.ReadSettings(file))(t).Flags
			if want["negative-prompt"] == nil { // the preset's long list
				want["negative-prompt"] = got["negative-prompt"]
			}
			if !maps.EqualFunc(got, want, slices.Equal) {
				t.Errorf("%s has %q", file, got)
			}
			mustRun(t, "generate|--backend|cpu|--from|"+file+"|-o|"+c.again)
			again := testenv.Must(pipeline.ReadSettings(c.again))(t).Flags
			for _, name := range []string{"prompt", "negative-prompt", "seed", "video-frames", "fps", "strength"} {
				if !slices.Equal(again[name], want[name]) {
					t.Errorf("%s is made again with %s = %q", file, name, again[name])
				}
			}
			// Sums in another order may round a pixel the other way.
			if filepath.Ext(c.again) == ".png" && largestDifference(t, c.again, files[0]) > 1 {
				t.Errorf("%s is made again with other pixels", file)
			}
		}
	}
}
