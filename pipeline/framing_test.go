package pipeline

import (
	"image"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func continuing(size image.Point) *Clip {
	return &Clip{Frames: []image.Image{image.Rectangle{Max: size}}, FPS: 24}
}

func TestAContinuationHasItsSourcesSize(t *testing.T) {
	p := open(t, demoOnDisk())
	for _, c := range []struct {
		source, asked image.Point
		hires         *Hires
		works, want   image.Point
	}{
		{source: image.Pt(1536, 1024), works: image.Pt(1536, 1024), want: image.Pt(1536, 1024)},
		{source: image.Pt(320, 192), works: image.Pt(320, 192), want: image.Pt(320, 192)},
		{source: image.Pt(1280, 720), works: image.Pt(1280, 736), want: image.Pt(1280, 720)},
		{source: image.Pt(853, 480), works: image.Pt(864, 480), want: image.Pt(854, 480)},
		{source: image.Pt(1536, 1024), hires: &Hires{}, works: image.Pt(768, 512), want: image.Pt(1536, 1024)},
		{source: image.Pt(1920, 1080), hires: &Hires{}, works: image.Pt(960, 544), want: image.Pt(1920, 1080)},
		{source: image.Pt(1920, 1080), asked: image.Pt(640, 0), works: image.Pt(640, 384), want: image.Pt(640, 384)},
		{source: image.Pt(1920, 1080), asked: image.Pt(640, 360), works: image.Pt(640, 384), want: image.Pt(640, 360)},
	} {
		r := Request{Continue: continuing(c.source), Width: c.asked.X, Height: c.asked.Y, Hires: c.hires}
		for _, how := range []string{"once", "twice", "from its settings"} {
			j := testenv.Must(p.resolve(r))(t)
			r = j.Request
			size := j.outputSize()
			if image.Pt(r.Width, r.Height) != c.works || image.Pt(size.Width, size.Height) != c.want {
				t.Errorf("%+v resolved %s works at %dx%d and gives %v", c, how, r.Width, r.Height, size)
			}
			if how == "twice" {
				stored := r.storedSides()
				r = Request{Continue: r.Continue, Width: stored.X, Height: stored.Y, Hires: c.hires}
			}
		}
	}
}

func TestAPaddedContinuationStartsWhereItsSourceEnded(t *testing.T) {
	p, ctx := open(t, Config{Backend: "cpu"}), t.Context()
	first := Request{Prompt: "a red ball moving left with a low tone", Frames: 1}
	whole := testenv.Must(p.Generate(ctx, first))(t).Frames[0].(*image.RGBA)
	source := whole.SubImage(image.Rect(0, 0, 230, 250))
	r := Request{Prompt: first.Prompt, Frames: 9, Steps: 1, Continue: &Clip{Frames: []image.Image{source}, FPS: 24}}
	path := filepath.Join(t.TempDir(), "kept.latents")
	if err := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t).Save(path); err != nil {
		t.Fatal(err)
	}
	frames := testenv.Must(p.DecodeVideo(ctx, Request{}, testenv.Must(ReadLatents(path))(t)))(t)
	if quality := psnr(t, frames[0], source); quality < 30 {
		t.Errorf("the first frame has a PSNR of %.1f dB", quality)
	}

	r.Continue, r.Hires = continuing(image.Pt(70, 36)), fullVideoRequest(t)().Hires
	out := filepath.Join(t.TempDir(), "f_%d.png")
	if err := p.GenerateFile(ctx, r, out); err != nil {
		t.Fatal(err)
	}
	if size := readPNG(t, strings.Replace(out, "%d", "8", 1)).Bounds().Size(); size != image.Pt(70, 36) {
		t.Errorf("in two stages, 70x36 is continued at %v", size)
	}
}

func TestTheDemoSaysWhenItWasNotTrainedAtASize(t *testing.T) {
	var notices string
	p := open(t, Config{Backend: "cpu", Notice: func(text string) { notices += text }})
	for _, c := range []struct {
		request Request
		says    bool
	}{
		{Request{}, false}, {Request{Frames: 49}, false}, {Request{Image: gradient(900, 900)}, false},
		{Request{Width: 768, Height: 512}, true}, {Request{Height: 64}, true}, {Request{Continue: continuing(image.Pt(448, 448))}, true},
	} {
		notices = ""
		r := testenv.Must(p.Resolve(c.request))(t)
		if strings.Contains(notices, "trained only at 256x256") != c.says {
			t.Errorf("at %dx%d the notices are %q", r.Width, r.Height, notices)
		}
	}
}
