package pipeline

import (
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/input"
)

// attempt fails the test if the call panics, or if its error is not of exactly one documented kind.
func attempt(t *testing.T, name string, call func() error) (err error) {
	t.Helper()
	defer func() {
		if cause := recover(); cause != nil {
			t.Errorf("%s: panic: %v", name, cause)
		}
	}()
	err = call()
	kinds := slices.DeleteFunc([]error{
		ErrRequest, ErrModel, ErrOutput, ErrDevice, ErrOutOfMemory, ErrNotFinite, ErrSoundLost, ErrClosed,
		context.Canceled, context.DeadlineExceeded,
	}, func(kind error) bool { return !errors.Is(err, kind) })
	if err != nil && len(kinds) != 1 {
		t.Errorf("%s: %.200q is of the kinds %q", name, err, kinds)
	}
	return err
}

func errorOf[T any](_ T, err error) error { return err }

// forbidPrinting lasts until the test ends.
func forbidPrinting(t *testing.T) {
	file, stdout, stderr := testenv.Must(os.Create(filepath.Join(t.TempDir(), "printed")))(t), os.Stdout, os.Stderr
	os.Stdout, os.Stderr = file, file
	t.Cleanup(func() {
		os.Stdout, os.Stderr = stdout, stderr
		if printed, err := os.ReadFile(file.Name()); errors.Join(err, file.Close()) != nil || len(printed) > 0 {
			t.Errorf("printed %q (%v)", printed, err)
		}
	})
}

func brokenImages() []image.Image {
	square := image.Rect(0, 0, 8, 8)
	pastPalette := image.NewPaletted(square, color.Palette{color.Black})
	pastPalette.Pix[20] = 1
	return []image.Image{
		(*image.RGBA)(nil), &image.RGBA{}, &image.RGBA{Rect: square, Stride: 32, Pix: make([]byte, 100)}, &image.YCbCr{Rect: square},
		image.NewPaletted(square, nil), pastPalette, image.White, image.Rect(math.MinInt, 0, math.MaxInt, 1), struct{ image.Image }{},
	}
}

// eachOddValue gives one field after another, however deep, each odd value of its type, and then its own again.
func eachOddValue(v reflect.Value, path string, try func(name string)) {
	var odd []any
	switch v.Kind() {
	case reflect.Int, reflect.Int64:
		odd = []any{0, -1, math.MinInt64, math.MaxInt64, 1 << 32}
	case reflect.Float32, reflect.Float64:
		odd = []any{0, -1, math.NaN(), math.Inf(1), 1e30, 1e-300}
	case reflect.String:
		odd = []any{"", "\x00", "\xff", strings.Repeat("(", 300)}
	case reflect.Bool:
		odd = []any{!v.Bool()}
	case reflect.Interface:
		for _, photo := range brokenImages() {
			odd = append(odd, photo)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				eachOddValue(value, path+"."+field.Name, try)
			}
		}
	case reflect.Pointer:
		if v.Type().Elem().Kind() == reflect.Struct {
			odd = []any{reflect.New(v.Type().Elem()).Interface()}
		} else if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
			defer v.SetZero()
		}
		if !v.IsNil() {
			eachOddValue(v.Elem(), path, try)
		}
	case reflect.Slice:
		if odd = []any{reflect.MakeSlice(v.Type(), 0, 0).Interface()}; v.IsNil() {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			defer v.SetZero()
		}
		eachOddValue(v.Index(0), path+"[0]", try)
	}
	own := reflect.New(v.Type()).Elem()
	own.Set(v)
	for i, value := range odd {
		v.Set(reflect.ValueOf(value).Convert(v.Type()))
		try(fmt.Sprintf("%s with odd value %d", path, i))
		v.Set(own)
	}
}

// longOnImages leaves the second model of forVideosAndImages to CI.
func longOnImages(t *testing.T, config Config) {
	if config.Model != "" {
		testenv.Long(t)
	}
}

func TestOddValuesInEveryFieldOfARequest(t *testing.T) {
	forbidPrinting(t)
	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, full func() Request) {
		longOnImages(t, config)
		p, outcomes := open(t, config), map[bool]int{}
		var request, plain Request
		try := func(name string) {
			var resolved Request
			if err := attempt(t, name, func() (err error) { resolved, err = p.Resolve(request); return err }); err != nil {
				outcomes[false]++
				return
			}
			if reflect.DeepEqual(resolved, plain) {
				return
			}
			// What is left to the preset is large, and has been tried once its first step runs.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r := request
			r.Progress = func(at Progress) {
				if at.Stage == StageDenoise && (r.Width == 0 || r.Height == 0 || at.Step > 1) {
					cancel()
				}
			}
			err := attempt(t, name, func() error { return errorOf(p.Generate(ctx, r)) })
			if errors.Is(err, ErrNotFinite) || errors.Is(err, ErrSoundLost) || errors.Is(err, ErrDevice) {
				t.Errorf("%s: the request is not blamed: %v", name, err)
			}
			outcomes[err == nil]++
		}
		for field, value := range reflect.ValueOf(full()).Fields() {
			if !field.IsExported() {
				continue
			}
			r := full()
			request = Request{Width: r.Width, Height: r.Height, Frames: 1, FPS: r.FPS, ImageCRF: r.ImageCRF, Steps: 1, Guidance: r.Guidance}
			if strings.Contains("Keyframes Audio Continue", field.Name) {
				request.Frames, request.NoSound = r.Frames, true
			}
			plain = testenv.Must(p.Resolve(request))(t)
			if strings.Contains("Mask Strength ImageCRF", field.Name) {
				request.Image = gradient(8, 8)
			} else if field.Name == "Audio" {
				value = reflect.ValueOf(hum(0.1))
			}
			target := reflect.ValueOf(&request).Elem().FieldByIndex(field.Index)
			if field.Name != "Frames" && field.Name != "Steps" {
				target.Set(value)
			}
			eachOddValue(target, field.Name, try)
		}
		if outcomes[true] < 20 || outcomes[false] < 200 {
			t.Errorf("%d requests were served and %d refused", outcomes[true], outcomes[false])
		}
	})
}

func TestOddValuesInEveryFieldOfAConfigOrAClip(t *testing.T) {
	forbidPrinting(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("PATH", "") // ffmpeg is slow to start
	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, full func() Request) {
		longOnImages(t, config)
		request := Request{Width: 32, Height: 32, Frames: 1, Steps: 1}
		eachOddValue(reflect.ValueOf(&config).Elem(), "Config", func(name string) {
			_ = attempt(t, name, func() error {
				p, err := Open(t.Context(), config)
				if err == nil && config.MaxVRAM|config.MaxRAM|config.MaxBuffer != 0 {
					_, err = p.Generate(t.Context(), request)
				}
				return errors.Join(err, p.Close())
			})
		})
	})
	folder, clip := t.TempDir(), &Clip{Frames: []image.Image{gradient(16, 16)}, FPS: 8, Sound: hum(1)}
	eachOddValue(reflect.ValueOf(&clip).Elem(), "Clip", func(name string) {
		for _, file := range []string{"a.mp4", "a.avi", "a.png", "a.jpg", "a.wav"} {
			_ = attempt(t, name+" as "+file, func() error { return clip.Save(filepath.Join(folder, file)) })
		}
	})
	p, files := open(t, Config{Backend: "cpu"}), Files{Path: filepath.Join(folder, "%d.png")}
	eachOddValue(reflect.ValueOf(&files).Elem(), "Files", func(name string) {
		_ = attempt(t, name, func() error {
			return errorOf(p.GenerateFiles(t.Context(), Request{Width: 32, Height: 32, Frames: 1, Steps: 1}, files))
		})
	})
}

// everyCall has each method that takes a turn on the device.
func everyCall(ctx context.Context, p *Pipeline, encoding *Encoding, latents *Latents, path string) map[string]func() error {
	r := small()
	return map[string]func() error{
		"Generate":     func() error { return errorOf(p.Generate(ctx, r)) },
		"GenerateFile": func() error { return p.GenerateFile(ctx, r, path) },
		"Plan":         func() error { return errorOf(p.Plan(ctx, r)) },
		"EncodePrompt": func() error { return errorOf(p.EncodePrompt(ctx, r)) },
		"Encode": func() error {
			return errorOf(p.Encode(ctx, r, &Video{source: &input.Video{Size: image.Pt(32, 32), Frames: 1}}))
		},
		"Denoise":     func() error { return errorOf(p.Denoise(ctx, r, encoding)) },
		"Decode":      func() error { return errorOf(p.Decode(ctx, r, latents)) },
		"DecodeFile":  func() error { return p.DecodeFile(ctx, r, latents, path) },
		"DecodeAudio": func() error { return errorOf(p.DecodeAudio(ctx, r, latents)) },
		"DecodeVideo": func() error { return errorOf(p.DecodeVideo(ctx, r, latents)) },
	}
}

func TestNilZeroAndClosedValues(t *testing.T) {
	forbidPrinting(t)
	p, ctx, path := open(t, Config{Backend: "cpu"}), t.Context(), filepath.Join(t.TempDir(), "clip.avi")
	encoding := testenv.Must(p.EncodePrompt(ctx, small()))(t)
	latents := testenv.Must(p.Denoise(ctx, small(), encoding))(t)
	want := func(kind error, calls map[string]func() error) {
		t.Helper()
		for name, call := range calls {
			if err := attempt(t, name, call); !errors.Is(err, kind) {
				t.Errorf("%s: want %v, got %v", name, kind, err)
			}
		}
	}
	var none context.Context
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	want(context.Canceled, everyCall(cancelled, p, encoding, latents, path))
	want(ErrRequest, everyCall(none, p, encoding, latents, path))
	want(ErrRequest, map[string]func() error{
		"Open":  func() error { return errorOf(Open(none, Config{})) },
		"Pull":  func() error { return errorOf(Pull(none, Config{})) },
		"Bench": func() error { return errorOf(Bench(none, Config{}, BenchOptions{})) },
		"Check": func() error { return Check(none, Config{}, CheckOptions{}) },
		"Convert": func() error {
			return Convert(none, Conversion{Input: demoOnDisk().VAE, Output: path + ".gguf", Type: "f16"})
		},
		"CheckOutput":           func() error { return CheckOutput(none, path) },
		"SaveContext":           func() error { return (&Clip{Sound: hum(1)}).SaveContext(none, path+".wav") },
		"ReadSound":             func() error { return errorOf(ReadSound(none, demoOnDisk().VAE)) },
		"ReadClipEnd":           func() error { return errorOf(ReadClipEnd(none, demoOnDisk().VAE, 1)) },
		"nil clip":              func() error { return (*Clip)(nil).Save(path) },
		"nil trace":             func() error { return (*Trace)(nil).Save() },
		"nil encoding":          func() error { return errorOf(p.Denoise(ctx, small(), nil)) },
		"zero encoding":         func() error { return errorOf(p.Denoise(ctx, small(), &Encoding{})) },
		"nil latents":           func() error { return errorOf(p.DecodeAudio(ctx, small(), nil)) },
		"nil latents to a file": func() error { return p.DecodeFile(ctx, small(), nil, path) },
		"zero latents":          func() error { return errorOf(p.DecodeVideo(ctx, small(), &Latents{})) },
	})
	want(ErrOutput, map[string]func() error{"zero clip": func() error { return new(Clip).Save(path) }, "zero trace": new(Trace).Save})
	if ops := (*Profile)(nil).Ops(); ops != nil {
		t.Error(ops)
	}
	for _, closed := range []*Pipeline{p, nil, {}} {
		want(nil, map[string]func() error{"Close": func() error { closed.Device(); return errors.Join(closed.Close(), closed.Close()) }})
		want(ErrClosed, everyCall(ctx, closed, encoding, latents, path))
	}
	if left := testenv.Must(os.ReadDir(filepath.Dir(path)))(t); len(left) > 0 {
		t.Errorf("refused calls left %v", left)
	}
}

// onlyImage hides an image's type, and with that every shorter way to its pixels.
type onlyImage struct{ image.Image }

func TestAnImagesTypeAndOriginDoNotMatter(t *testing.T) {
	grey := image.NewGray(image.Rect(0, 0, 41, 27))
	draw.Draw(grey, grey.Rect, gradient(41, 27), image.Point{}, draw.Src)
	var levels color.Palette
	for level := range 256 {
		levels = append(levels, color.Gray{uint8(level)})
	}
	var pictures []image.Image
	at := grey.Rect.Add(image.Pt(-7, 1001))
	for _, m := range []draw.Image{
		image.NewRGBA(at), image.NewNRGBA64(at), image.NewGray16(at), image.NewCMYK(at), image.NewPaletted(at, levels),
		image.NewNRGBA(at.Inset(-5)).SubImage(at).(draw.Image),
	} {
		draw.Draw(m, at, grey, image.Point{}, draw.Src)
		pictures = append(pictures, m)
	}
	planes := image.NewYCbCr(grey.Rect.Add(image.Pt(3, 5)), image.YCbCrSubsampleRatio420)
	planes.Y, planes.Cb = grey.Pix, slices.Repeat([]byte{128}, len(planes.Cb))
	planes.Cr = planes.Cb
	pictures = append(pictures, planes, onlyImage{pictures[0]})

	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, full func() Request) {
		p := open(t, config)
		from := func(photo image.Image) []image.Image {
			r := Request{Image: photo, Width: 32, Frames: 1, Steps: 1, ImageCRF: full().ImageCRF}
			if p.spec.Has(models.RoleMask) {
				r.Mask = photo
			}
			return testenv.Must(p.Generate(t.Context(), r))(t).Frames
		}
		want := from(grey)
		if reflect.DeepEqual(from(gradient(41, 27)), want) {
			t.Error("the image has no effect")
		}
		for _, photo := range pictures {
			if !reflect.DeepEqual(from(photo), want) {
				t.Errorf("a %T at %v gives another result", photo, photo.Bounds())
			}
		}
	})
}

func TestARequestIsNotModifiedAndMayChangeAfterResolve(t *testing.T) {
	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, full func() Request) {
		p, ctx, given := open(t, config), t.Context(), full()
		given.Sigmas = given.Sigmas[:len(given.Sigmas)-1] // with room for the final 0
		want := testenv.Must(p.Generate(ctx, given))(t)
		resolved := testenv.Must(p.Resolve(testenv.Must(p.Resolve(given))(t)))(t)
		if got := testenv.Must(p.Generate(ctx, resolved))(t); !reflect.DeepEqual(got, want) {
			t.Error("the resolved request gives another result")
		}
		if want.Sound != nil {
			clear(want.Sound.Samples)
		}
		if given.Sigmas = given.Sigmas[:cap(given.Sigmas)]; !reflect.DeepEqual(given, full()) {
			t.Error("the request was modified")
		}

		change := func(r Request) Request {
			r.Prompt, r.Width, r.Seed, r.Sigmas, r.Hires, r.LoRAs = "a green square", 64, 9, []float64{0.8}, nil, nil
			return r
		}
		if !reflect.DeepEqual(testenv.Must(p.Generate(ctx, change(resolved)))(t), testenv.Must(p.Generate(ctx, change(given)))(t)) {
			t.Error("changes after Resolve have another effect than those before")
		}
		resolved.Width = -1
		wantError(t, errorOf(p.Generate(ctx, resolved)), ErrRequest)

		*resolved.NegativePrompt, *resolved.Guidance.Rescale = "changed", 0.25
		clear(resolved.STGBlocks)
		if !reflect.DeepEqual(testenv.Must(p.Resolve(Request{}))(t), testenv.Must(open(t, config).Resolve(Request{}))(t)) {
			t.Error("a resolved request shares memory with the model's presets")
		}
	})
}
