package pipeline

import (
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// The first release wrote these files. Beside each is the last frame that it decoded from it. Never regenerate them.
func TestLatentsOfTheFirstReleaseDecodeWhole(t *testing.T) {
	demo := open(t, Config{Backend: "cpu", Precision: PrecisionF32})
	sd := open(t, Config{Model: sdMiniature(t, "sd1"), Backend: "cpu", Precision: PrecisionF32})
	for _, c := range []struct {
		name, prompt    string
		pipeline        *Pipeline
		frames, samples int
		fps             float64
	}{
		{"video", "a red ball rising with a low tone", demo, 9, 36000, 24},
		{"input-audio", "a red ball rising with a low tone", demo, 9, 720, 100},
		{"image", "a lovely cat", sd, 1, 0, 24},
	} {
		t.Run(c.name, func(t *testing.T) {
			stem := "testdata/latents-v1/" + c.name
			latents := testenv.Must(ReadLatents(stem + ".latents"))(t)
			flags := latents.Settings().Flags
			if !reflect.DeepEqual(flags["prompt"], []string{c.prompt}) || !reflect.DeepEqual(flags["seed"], []string{"3"}) {
				t.Errorf("the settings are %v", flags)
			}
			video := testenv.Must(c.pipeline.Decode(t.Context(), Request{}, latents))(t)
			if len(video.Frames) != c.frames || video.FPS != c.fps || !strings.HasPrefix(video.Parameters, c.prompt) {
				t.Fatalf("%d frames at %v fps, with the parameters %q", len(video.Frames), video.FPS, video.Parameters)
			}
			if quality := psnr(t, video.Frames[c.frames-1], readPNG(t, stem+".png")); quality < 50 {
				t.Errorf("the last frame has a PSNR of %.1f dB", quality)
			}
			if c.samples > 0 && len(video.Sound.Samples) != c.samples {
				t.Errorf("the audio has %d samples, not %d", len(video.Sound.Samples), c.samples)
			}
			if c.name == "input-audio" && !reflect.DeepEqual(video.Sound, hum(0.09)) {
				t.Error("the audio is not the input")
			}
		})
	}
}
