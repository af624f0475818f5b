package media

import (
	"image"
	"image/color"
	"path/filepath"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func translucent(width, height int) *image.NRGBA {
	m := image.NewNRGBA(image.Rect(0, 0, width, height))
	copy(m.Pix, slices.Repeat([]byte{200, 100, 0, 51}, width*height))
	return m
}

func TestTransparencyIsSavedOrLaidOverWhite(t *testing.T) {
	for name, want := range map[string]color.NRGBA{"a.png": {200, 100, 0, 51}, "a.jpg": {244, 224, 204, 255}, "a.webp": {200, 100, 0, 51}} {
		t.Run(name, func(t *testing.T) {
			if name == "a.webp" {
				testenv.Program(t, "ffmpeg")
			}
			path := filepath.Join(t.TempDir(), name)
			if err := testenv.Must(ParseOutput(path))(t).Save(t.Context(), VideoOf([]image.Image{translucent(16, 16)}, 1, nil)); err != nil {
				t.Fatal(err)
			}
			saved := testenv.Must(ReadImage(path))(t)
			got := color.NRGBAModel.Convert(saved.At(8, 8)).(color.NRGBA)
			near := func(a, b uint8) bool { return max(a, b)-min(a, b) <= 3 }
			if !near(got.R, want.R) || !near(got.G, want.G) || !near(got.B, want.B) || got.A != want.A {
				t.Errorf("got %v, not %v", got, want)
			}
		})
	}
}

func TestResizingTakesNoColorFromTransparentPixels(t *testing.T) {
	m := translucent(8, 2)
	for x := range 4 {
		m.SetNRGBA(x, 0, color.NRGBA{B: 255})
		m.SetNRGBA(x, 1, color.NRGBA{B: 255})
	}
	pixels := Resize(m, 2, 2, Resizing{Stretch: true, Alpha: true})
	left, right := pixels[:4], pixels[4:8]
	if left[3] > 0.05 || right[3] < 0.15 || right[0] < 0.78 || right[0] > 0.79 || right[2] != 0 {
		t.Errorf("the first row is %v and %v", left, right)
	}
}
