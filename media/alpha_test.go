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

func TestAlphaIsReadAlikeAtAnyDepthAndFromAPalette(t *testing.T) {
	bounds, colors := image.Rect(0, 0, 2, 1), color.Palette{color.NRGBA{51, 102, 204, 0}, color.NRGBA{255, 0, 51, 102}}
	deep := image.NewNRGBA64(bounds)
	deep.SetNRGBA64(0, 0, color.NRGBA64{0x3333, 0x6666, 0xcccc, 0})
	deep.SetNRGBA64(1, 0, color.NRGBA64{0xffff, 0, 0x3333, 0x6666})
	for _, m := range []image.Image{
		deep, &image.NRGBA{Pix: []byte{51, 102, 204, 0, 255, 0, 51, 102}, Stride: 8, Rect: bounds},
		&image.Paletted{Pix: []byte{0, 1}, Stride: 2, Rect: bounds, Palette: colors},
	} {
		if got := Resize(m, 2, 1, Resizing{Alpha: true}); !slices.Equal(got, []float32{0.2, 0.4, 0.8, 0, 1, 0, 0.2, 0.4}) {
			t.Errorf("%T gives %v", m, got)
		}
	}
}
