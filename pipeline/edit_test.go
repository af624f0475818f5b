package pipeline

import (
	"image"
	"image/color"
	"image/draw"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/pipeline/internal/output"
)

// The inputs here are those of tools/demo/editing.py, which wrote the expected values.

func footage(frames int, fps float64) *Clip {
	clip := &Clip{FPS: fps, Sound: sawTooth(frames*16000/int(fps) + 1)}
	for i := range frames {
		clip.Frames = append(clip.Frames, pattern(i))
	}
	return clip
}

func videoOf(t *testing.T, clip *Clip) *Video { return testenv.Must(clip.Video())(t) }

// movingMask has a dot at the top left in its first frame, and at the bottom right in its last but one.
func movingMask(frames int) *Clip {
	clip := &Clip{}
	for range frames {
		clip.Frames = append(clip.Frames, image.NewGray(image.Rect(0, 0, 64, 64)))
	}
	clip.Frames[0].(draw.Image).Set(3, 3, color.White)
	clip.Frames[frames-2].(draw.Image).Set(40, 40, color.White)
	return clip
}

func icLoRA(t *testing.T, metadata map[string]string) []LoRA {
	factors := func(layer string) (down, up *ggml.Tensor) { return loraFactors(t, layer) }
	return loraOf(t, metadata, factors, "transformer_blocks.0.attn1.to_v", "transformer_blocks.5.ff.net.2")
}

func loraOf(t *testing.T, metadata map[string]string, factors func(string) (down, up *ggml.Tensor), layers ...string) []LoRA {
	var tensors []*ggml.Tensor
	for _, layer := range layers {
		down, up := factors(layer)
		down.Name, up.Name = "diffusion_model."+layer+".lora_A.weight", "diffusion_model."+layer+".lora_B.weight"
		tensors = append(tensors, down, up)
	}
	path := filepath.Join(t.TempDir(), "union.safetensors")
	if err := output.SaveTensors(path, tensors, metadata, nil); err != nil {
		t.Fatal(err)
	}
	return []LoRA{{Path: path}}
}

func edits(t *testing.T) map[string]Request {
	short, twoSteps := videoOf(t, footage(17, 25)), []float64{1, 0.6}
	upscaler := saved(t, "x2.safetensors", seeded.Set(t, "testdata", "upscaler").Tensors)
	return map[string]Request{
		"restyled":  {InitVideo: short, Strength: new(0.5)},
		"retake":    {InitVideo: videoOf(t, footage(35, 25)), Retake: &Span{0.44, 1.08}, Sigmas: twoSteps},
		"inpainted": {InitVideo: short, MaskVideo: videoOf(t, movingMask(17)), Sigmas: twoSteps},
		"dubbed":    {InitVideo: short, Regenerate: "audio", Width: 64, Sigmas: twoSteps},
		"chained":   {Width: 64, Duration: 1.6, WindowFrames: 25, Image: pattern(0), EndImage: pattern(1), Sigmas: twoSteps},
		"upscaled":  {InitVideo: videoOf(t, footage(41, 24)), WindowFrames: 25, Hires: &Hires{Upscaler: upscaler, Sigmas: []float64{0.9}}},
		"controlled": {
			ControlVideo: videoOf(t, footage(9, 25)), Width: 100, Sigmas: twoSteps,
			LoRAs: icLoRA(t, map[string]string{"reference_downscale_factor": "2"}),
		},
	}
}

func TestEditsMatchDiffusers(t *testing.T) {
	want, requests := readFile(t, "testdata/editing.safetensors").Tensors, edits(t)
	onQuickDevices(t, func(t *testing.T, device Device) {
		p := open(t, Config{Backend: device.Name, Precision: PrecisionF32})
		for name, r := range requests {
			if name != "retake" && strings.Contains(device.Description, "software") && !testenv.Slow() { // each graph takes long there
				continue
			}
			r.Prompt, r.Seed, r.RNG, r.ImageCRF = "a green square falling with a low tone", 5, "cpu", new(0)
			for s, stream := range denoised(t, p, r) {
				key := name + []string{".video", ".audio"}[s]
				testgraph.Near(t, key, stream, testgraph.Values(want[key]), 2e-4)
			}
		}
	})
}

// tools/ltx_folders.py wrote the expected values.
func TestICLoRAOnAFolderMatchesDiffusers(t *testing.T) {
	folder, control, r := ltxFolder(t, "2.5"), footage(9, 24), ltxRequest()
	for i, frame := range control.Frames {
		control.Frames[i] = frame.(*image.RGBA).SubImage(image.Rect(0, 0, 32, 32))
	}
	factors := func(layer string) (down, up *ggml.Tensor) {
		return seeded.Tensor(layer+".A", 4, 32), seeded.Tensor(layer+".B", 32, 4)
	}
	r.ControlVideo = videoOf(t, control)
	r.LoRAs = loraOf(t, map[string]string{"reference_downscale_factor": "2"}, factors, "transformer_blocks.0.attn1.to_v")
	onQuickDevices(t, func(t *testing.T, device Device) {
		r.Trace = &Trace{}
		testenv.Must(openExact(t, Config{Model: folder}, device.Name).Generate(t.Context(), r))(t)
		checkTrace(t, r.Trace, ltxData+"2.5-control.safetensors")
	})
}

func samePixels(a, b image.Image, within image.Rectangle) bool {
	for y := within.Min.Y; y < within.Max.Y; y++ {
		for x := within.Min.X; x < within.Max.X; x++ {
			if color.RGBA64Model.Convert(a.At(x, y)) != color.RGBA64Model.Convert(b.At(x, y)) {
				return false
			}
		}
	}
	return true
}

// changedFrames lists those that differ from the source's in a rectangle.
func changedFrames(t *testing.T, result, source *Clip, within image.Rectangle) (changed []int) {
	t.Helper()
	if len(result.Frames) != len(source.Frames) || result.FPS != source.FPS || result.Frames[0].Bounds() != source.Frames[0].Bounds() {
		t.Fatalf("the result has %d frames of %v at %v fps", len(result.Frames), result.Frames[0].Bounds(), result.FPS)
	}
	for i, frame := range result.Frames {
		if !samePixels(frame, source.Frames[i], within) {
			changed = append(changed, i)
		}
	}
	return changed
}

func numbers(from, to int) (all []int) {
	for i := from; i < to; i++ {
		all = append(all, i)
	}
	return all
}

func TestRetakeChangesItsWindowOnly(t *testing.T) {
	p, source := open(t, Config{Backend: "cpu"}), footage(500, 25)
	for i, frame := range source.Frames { // a size that the model cannot make
		source.Frames[i] = frame.(*image.RGBA).SubImage(image.Rect(0, 0, 30, 26))
	}
	r := Request{Prompt: "a red ball", Steps: 1, InitVideo: videoOf(t, source), Retake: &Span{12, 12.4}, WindowFrames: 33, WindowOverlap: 9}
	result := testenv.Must(p.Generate(t.Context(), r))(t)
	if changed := changedFrames(t, result, source, source.Frames[0].Bounds()); !slices.Equal(changed, numbers(300, 310)) {
		t.Errorf("the frames %v have changed", changed)
	}
	const from, to, end = 2 * 12 * 16000, 2 * 12.4 * 16000, 2 * 20 * 16000
	got, want := result.Sound.Samples, source.Sound.Samples[:end]
	if !slices.Equal(got[:from], want[:from]) || !slices.Equal(got[to:], want[to:]) || slices.Equal(got[from:to], want[from:to]) {
		t.Error("the audio has changed outside the window, or not in it")
	}
	if jump := got[from] - want[from]; max(jump, -jump) > 0.01 {
		t.Errorf("the new audio starts with a step of %v", jump)
	}

	r.Regenerate = "video"
	if result := testenv.Must(p.Generate(t.Context(), r))(t); !slices.Equal(result.Sound.Samples, want) {
		t.Error("a retake of the video changes the audio")
	}
}

func TestMaskChangesItsCellsOnly(t *testing.T) {
	p, source := open(t, Config{Backend: "cpu"}), footage(14, 25)
	r := Request{Prompt: "a red ball", Steps: 1, NoSound: true, InitVideo: videoOf(t, source), MaskVideo: videoOf(t, movingMask(14))}
	result := testenv.Must(p.Generate(t.Context(), r))(t)
	for cell, want := range map[image.Point][]int{{0, 0}: {0}, {32, 0}: nil, {0, 32}: nil, {32, 32}: numbers(9, 14)} {
		if changed := changedFrames(t, result, source, image.Rect(0, 0, 32, 32).Add(cell)); !slices.Equal(changed, want) {
			t.Errorf("the cell at %v has changed in the frames %v", cell, changed)
		}
	}
	r.Mask, r.MaskVideo = movingMask(3).Frames[0], nil
	result = testenv.Must(p.Generate(t.Context(), r))(t)
	if len(changedFrames(t, result, source, image.Rect(0, 0, 32, 32))) != 14 || changedFrames(t, result, source, image.Rect(32, 0, 64, 64)) != nil {
		t.Error("a mask image does not select the same cell in every frame")
	}
}

func TestKeptPixelsKeepTheirDepth(t *testing.T) {
	frame := image.NewRGBA64(image.Rect(0, 0, 64, 64))
	draw.Draw(frame, frame.Rect, image.NewUniform(color.Gray16{0x1234}), image.Point{}, draw.Src)
	source := &Clip{FPS: 25, Frames: slices.Repeat([]image.Image{frame}, 9)}
	r := Request{Prompt: "a", Steps: 1, DeepColor: true, InitVideo: videoOf(t, source), Retake: &Span{Start: 0.04}, Mask: movingMask(3).Frames[0]}
	result := testenv.Must(open(t, Config{Backend: "cpu"}).Generate(t.Context(), r))(t)
	if !slices.Equal(changedFrames(t, result, source, frame.Rect), numbers(1, 9)) || changedFrames(t, result, source, image.Rect(32, 0, 64, 64)) != nil {
		t.Error("pixels outside the retake or the mask have changed")
	}
}

func TestSilentVideoGetsAudioAndStaysAsItIs(t *testing.T) {
	p, source := open(t, Config{Backend: "cpu"}), footage(12, 25)
	source.Sound = nil
	r := Request{Prompt: "a red ball with a low tone", Steps: 1, Width: 32, InitVideo: videoOf(t, source), Regenerate: "Audio"}
	result := testenv.Must(p.Generate(t.Context(), r))(t)
	if changedFrames(t, result, source, source.Frames[0].Bounds()) != nil || len(result.Sound.Samples) != 2*48000*12/25 || slices.Max(result.Sound.Samples) == 0 {
		t.Errorf("the frames have changed, or there are %d samples", len(result.Sound.Samples))
	}
}

func TestEditedLatentsFindTheirSourceAgain(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	p, ctx, folder := open(t, Config{Backend: "cpu"}), t.Context(), t.TempDir()
	pattern, kept := filepath.Join(folder, "in", "f_%02d.png"), filepath.Join(folder, "kept.latents")
	if err := footage(20, 25).Save(pattern); err != nil {
		t.Fatal(err)
	}
	r := Request{Prompt: "a red ball", Steps: 1, Width: 32, FPS: 25, Retake: &Span{Start: 0.4}, Mask: movingMask(3).Frames[0]}
	r.InitVideo = testenv.Must(ReadVideo(ctx, pattern))(t)
	latents := testenv.Must(p.Denoise(ctx, r, testenv.Must(p.EncodePrompt(ctx, r))(t)))(t)
	if err := latents.Save(kept); err != nil {
		t.Fatal(err)
	}
	want, read := testenv.Must(p.Decode(ctx, Request{}, latents))(t), testenv.Must(ReadLatents(kept))(t)
	if got := testenv.Must(p.Decode(ctx, Request{}, read))(t); !reflect.DeepEqual(got.Frames, want.Frames) || !reflect.DeepEqual(got.Sound, want.Sound) {
		t.Error("latents from a file give another result")
	}
	wantError(t, p.DecodeFile(ctx, Request{}, read, pattern), ErrOutput, "would replace the input")
	wantError(t, p.GenerateFile(ctx, r, pattern), ErrOutput, "would replace the input")

	if err := os.Remove(filepath.Join(folder, "in", "f_07.png")); err != nil {
		t.Fatal(err)
	}
	_, err := p.Decode(ctx, Request{}, read)
	wantError(t, err, ErrRequest, "keep a part of their init video")
	_, err = p.Generate(ctx, r)
	wantError(t, err, ErrRequest, "f_07.png has changed or gone")
}

func TestInputVideosAreFittedWithANotice(t *testing.T) {
	var notices string
	p, source := open(t, Config{Backend: "cpu", Notice: func(text string) { notices += text + "\n" }}), videoOf(t, footage(20, 25))
	of := func(width, height int) *Video {
		return videoOf(t, &Clip{FPS: 30, Frames: []image.Image{image.Rect(0, 0, width, height), image.Rect(0, 0, width, height)}})
	}
	halving := icLoRA(t, map[string]string{"reference_downscale_factor": "2"})
	for notice, c := range map[string]struct {
		Request
		width, height, frames int
	}{
		"has only 20 frames":                     {Request{InitVideo: source, Duration: 3}, 64, 64, 20},
		"first 10 of the init video's 20":        {Request{InitVideo: source, Frames: 10}, 64, 64, 10},
		"dropped or repeated for the result's 5": {Request{InitVideo: source, FPS: 50}, 64, 64, 40},
		"cropped to the result's 100x40":         {Request{InitVideo: source, Width: 100, Height: 40}, 128, 64, 20},
		"the init video has no audio":            {Request{InitVideo: of(1280, 720)}, 1280, 736, 2},
		"is 3840x2160; the model works at 1952":  {Request{InitVideo: of(3840, 2160), Retake: &Span{}}, 1952, 1088, 2},
		"mask ends after 3 of the result's 20":   {Request{InitVideo: source, MaskVideo: videoOf(t, movingMask(3))}, 64, 64, 20},
		"ends after 20 of the result's 50":       {Request{ControlVideo: source, Width: 96, Duration: 2, LoRAs: halving}, 128, 128, 50},
		"no LoRA says that it is an IC-LoRA":     {Request{ControlVideo: source, Width: 96, LoRAs: icLoRA(t, nil)}, 96, 96, 20},
		"may end with a jump":                    {Request{InitVideo: source, Retake: &Span{0.2, 0.3}}, 64, 64, 20},
		"7 windows of 233 frames":                {Request{Duration: 60}, 256, 256, 1441},
	} {
		notices = ""
		r := testenv.Must(p.Resolve(c.Request))(t)
		if r.Width != c.width || r.Height != c.height || r.Frames != c.frames || !strings.Contains(notices, notice) {
			t.Errorf("want %q; got %dx%dx%d with %q", notice, r.Width, r.Height, r.Frames, notices)
		}
		if again := testenv.Must(p.Resolve(r))(t); !reflect.DeepEqual(again, r) {
			t.Errorf("%s: resolving again changes the request", notice)
		}
	}
}

func TestBadEditsAreRefusedBeforeAnyWork(t *testing.T) {
	p, source := open(t, Config{Backend: "cpu"}), videoOf(t, footage(20, 25))
	scaled := func(factor string) []LoRA {
		return icLoRA(t, map[string]string{"reference_temporal_scale_factor": factor})
	}
	for want, r := range map[string]Request{
		"a Video is empty":            {InitVideo: &Video{}},
		"need an init video":          {Retake: &Span{0, 1}},
		"video to continue are both":  {InitVideo: source, Continue: footage(9, 25)},
		"within the video's 0.8 s":    {InitVideo: source, Retake: &Span{Start: 0.8}},
		"holds no frame":              {InitVideo: source, Retake: &Span{0.01, 0.02}},
		"outside the retake's frames": {InitVideo: source, Retake: &Span{Start: 0.4}, Image: pattern(0)},
		"upscale the result in a":     {InitVideo: source, Retake: &Span{}, Hires: &Hires{}},
		"use --regenerate audio":      {InitVideo: source, Strength: new(0.0)},
		"both given and to be":        {InitVideo: source, Regenerate: "both", Audio: sawTooth(99)},
		`regenerate "sound"`:          {InitVideo: source, Regenerate: "sound"},
		"has no effect":               {InitVideo: source, Regenerate: "audio", Mask: pattern(0)},
		"add one with --lora":         {ControlVideo: source},
		"need a control video":        {Canny: true},
		"needs a reference video":     {LoRAs: scaled("2")},
		"whole number from 1 to 8":    {ControlVideo: source, LoRAs: scaled("1.5")},
		"at another scale":            {ControlVideo: source, LoRAs: append(scaled("2"), scaled("1")...)},
		"the control strength is 2":   {ControlVideo: source, LoRAs: scaled("1"), ControlStrength: new(2.0)},
		"the duration is -1":          {Duration: -1},
		"the duration is 1e+09":       {Duration: 1e9},
		"9 are asked for too":         {Duration: 2, Frames: 9},
		"length of a window is 5":     {WindowFrames: 5},
		"overlap of windows is 25":    {WindowFrames: 25, WindowOverlap: 25},
		"serves one window":           {Duration: 30, NoiseFile: "noise.safetensors"},
	} {
		r.Progress = func(Progress) { t.Errorf("%s: work began", want) }
		if _, err := p.Generate(t.Context(), r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
