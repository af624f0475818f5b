package pipeline

import (
	"image"
	"image/color"
	"image/draw"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func maskOf(size image.Point, area image.Rectangle) image.Image {
	m := image.NewGray(image.Rectangle{Max: size})
	draw.Draw(m, area, image.White, image.Point{}, draw.Src)
	return m
}

// changedArea is the bounding box of the pixels that differ.
func changedArea(t *testing.T, got, source image.Image) (area image.Rectangle) {
	t.Helper()
	if got.Bounds() != source.Bounds() {
		t.Fatalf("the result covers %v, and its source %v", got.Bounds(), source.Bounds())
	}
	for y := range source.Bounds().Dy() {
		for x := range source.Bounds().Dx() {
			if color.RGBAModel.Convert(got.At(x, y)) != color.RGBAModel.Convert(source.At(x, y)) {
				area = area.Union(image.Rect(x, y, x+1, y+1))
			}
		}
	}
	return area
}

func TestInpaintingChangesTheTouchedCellsAndNoOtherPixel(t *testing.T) {
	_, zImage := zImageFiles(t)
	for family, config := range map[string]Config{"sd": {Model: sdMiniature(t, "sd1")}, "z-image": zImage} {
		config.Backend = "cpu"
		p := open(t, config)
		for _, c := range []struct {
			size         image.Point
			marked, want image.Rectangle
		}{
			{image.Pt(48, 32), image.Rect(15, 9, 17, 10), image.Rect(8, 8, 24, 16)},
			{image.Pt(37, 21), image.Rect(30, 20, 37, 21), image.Rect(24, 16, 37, 21)}, // no multiple of a cell
		} {
			source := gradient(c.size.X, c.size.Y)
			r := Request{Prompt: "a cat", Steps: 2, Width: c.size.X, Height: c.size.Y, Image: source, Mask: maskOf(c.size, c.marked)}
			if got := changedArea(t, inpaintedEveryWay(t, p, r), source); got != c.want {
				t.Errorf("%s: a mask on %v of %v changes %v", family, c.marked, c.size, got)
			}
		}
	}
}

// inpaintedEveryWay wants the same image from each of the library's routes.
func inpaintedEveryWay(t *testing.T, p *Pipeline, r Request) image.Image {
	t.Helper()
	ctx, folder := t.Context(), t.TempDir()
	want := testenv.Must(p.Generate(ctx, r))(t).Frames[0]
	latentsPath := filepath.Join(folder, "kept.latents")
	resolved := testenv.Must(p.Resolve(r))(t)
	if err := testenv.Must(p.Denoise(ctx, resolved, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t).Save(latentsPath); err != nil {
		t.Fatal(err)
	}
	latents := testenv.Must(ReadLatents(latentsPath))(t)
	if got := testenv.Must(p.DecodeVideo(ctx, Request{}, latents))(t)[0]; !reflect.DeepEqual(got, want) {
		t.Error("saved latents give another image")
	}
	decoded := filepath.Join(folder, "decoded.png")
	if err := p.DecodeFile(ctx, Request{}, latents, decoded); err != nil {
		t.Fatal(err)
	}
	generated := testenv.Must(p.GenerateFiles(ctx, r, Files{Path: filepath.Join(folder, "out.png"), Count: 2}))(t)
	for _, path := range []string{decoded, generated[0]} {
		if !changedArea(t, readPNG(t, path), want).Empty() {
			t.Errorf("%s is another image", filepath.Base(path))
		}
	}
	return want
}

func TestInpaintingFarFromTheModelsSizeKeepsTheImagesOwn(t *testing.T) {
	testenv.Long(t) // it runs at the model's usual size
	p := open(t, Config{Model: sdMiniature(t, "sd2"), Backend: "cpu"})
	usual := testenv.Must(p.Resolve(Request{}))(t)
	size := image.Pt(3*usual.Width+1, 2*usual.Height+3)
	source, marked := gradient(size.X, size.Y), image.Rect(50, 40, 52, 60)
	r := Request{Prompt: "a cat", Steps: 1, Guidance: Guidance{CFG: new(1.0)}, Image: source, Mask: maskOf(size, marked)}
	if resolved := testenv.Must(p.Resolve(r))(t); resolved.Width > size.X/2 {
		t.Fatalf("the model works at %dx%d", resolved.Width, resolved.Height)
	}
	const cell = 20 // 8 pixels at the model's size
	if got := changedArea(t, inpaintedEveryWay(t, p, r), source); !marked.In(got) || !got.In(marked.Inset(-cell)) {
		t.Errorf("a mask on %v changes %v", marked, got)
	}

	r.Width, r.Height = 48, 32
	if got := testenv.Must(p.Generate(t.Context(), r))(t).Frames[0].Bounds().Size(); got != image.Pt(48, 32) {
		t.Errorf("asked for 48x32, it made %v", got)
	}
}
