package pipeline

import (
	"errors"
	"image"
	"image/color"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models"
)

// The inputs here are those of tools/demo/workflows.py, which wrote the expected values.

func pattern(number int) image.Image {
	m := image.NewRGBA(image.Rect(0, 0, 64, 64))
	for i := range 64 * 64 {
		v := 3*(i%64) + 5*(i/64) + 40*number
		m.SetRGBA(i%64, i/64, color.RGBA{uint8(v), uint8(v + 70), uint8(v + 140), 255})
	}
	return m
}

func sawTooth(samples int) *Sound {
	s := &Sound{SampleRate: 16000, Channels: 2}
	for i := range samples {
		s.Samples = append(s.Samples, float32(i%53)/53-0.5, float32(i%17)/17-0.5)
	}
	return s
}

// loraFactors are of rank 4, for a layer of the demo.
func loraFactors(t *testing.T, layer string) (down, up *ggml.Tensor) {
	shape := readFile(t, demoOnDisk().DiffusionModel).Tensors[layer+".weight"].Shape
	return seeded.Tensor(layer+".A", 4, shape[1]), seeded.Tensor(layer+".B", shape[0], 4)
}

func saved(t *testing.T, name string, tensors map[string]*ggml.Tensor) string {
	return seeded.Write(t, filepath.Join(t.TempDir(), name), tensors, "")
}

func workflows(t *testing.T) map[string]Request {
	upscaler, lora := saved(t, "x2.safetensors", seeded.Set(t, "testdata", "upscaler").Tensors), map[string]*ggml.Tensor{}
	for _, layer := range []string{"transformer_blocks.0.attn1.to_v", "transformer_blocks.5.ff.net.2"} {
		lora["diffusion_model."+layer+".lora_A.weight"], lora["diffusion_model."+layer+".lora_B.weight"] = loraFactors(t, layer)
	}
	before := &Clip{FPS: 25, Sound: sawTooth(9 * 16000 / 25)}
	for i := range 9 {
		before.Frames = append(before.Frames, pattern(i))
	}
	dev := Request{Width: 32, Height: 32, Frames: 9, Preset: "dev", Steps: 2, NegativePrompt: new(""), STGBlocks: []int{1}, Image: pattern(0)}
	trimmed, distilled := dev, dev
	trimmed.Hires = &Hires{Upscaler: upscaler, Steps: 3, Strength: new(0.75)}
	distilled.Hires = &Hires{Upscaler: upscaler, LoRAs: []LoRA{{saved(t, "distilled.safetensors", lora), new(0.5)}}}
	return map[string]Request{
		"keyframes": {
			Width: 64, Frames: 17, Sigmas: []float64{1, 0.6}, Strength: new(0.9),
			Image: pattern(0), Keyframes: []Keyframe{{pattern(1), 5, new(0.6)}}, EndImage: pattern(2),
		},
		"continued": {Width: 64, Frames: 17, Sigmas: []float64{1, 0.6, 0}, Continue: before},
		"trimmed":   trimmed, "distilled": distilled,
	}
}

func denoised(t *testing.T, p *Pipeline, r Request) [][]float32 {
	return testenv.Must(p.Denoise(t.Context(), r, testenv.Must(p.EncodePrompt(t.Context(), r))(t)))(t).streams
}

func TestWorkflowsMatchDiffusers(t *testing.T) {
	want, requests := readFile(t, "testdata/workflows.safetensors").Tensors, workflows(t)
	onQuickDevices(t, func(t *testing.T, device Device) {
		var notices string
		p := open(t, Config{Backend: device.Name, Precision: PrecisionF32, Notice: func(text string) { notices += text }})
		for name, r := range requests {
			if r.Hires != nil && strings.Contains(device.Description, "software") { // where four passes a step take long
				continue
			}
			r.Prompt, r.Seed, r.RNG, r.ImageCRF, notices = "a green square falling with a low tone", 5, "cpu", new(0), ""
			for s, stream := range denoised(t, p, r) {
				key := name + []string{".video", ".audio"}[s]
				testgraph.Near(t, key, stream, testgraph.Values(want[key]), 2e-4)
			}
			if strings.Contains(notices, "no distilled LoRA") != (name == "trimmed") {
				t.Errorf("%s has the notices %q", name, notices)
			}
		}
	})
}

func TestEverySamplerLeavesAHeldFrameAlone(t *testing.T) {
	p, r := open(t, Config{Backend: "cpu"}), small()
	r.Image, r.ImageCRF, r.Steps = pattern(0), new(0), 4
	const held = 2 * 2 * 128
	var results [][]float32
	for _, r.Sampler = range Samplers() {
		video := denoised(t, p, r)[models.VideoStream]
		if results = append(results, video); !slices.Equal(video[:held], results[0][:held]) {
			t.Errorf("%s changes the frame", r.Sampler)
		}
		// Without noise of its own, DDIM is Euler's method.
		if same := slices.Equal(video, results[0]); same != (r.Sampler == "euler" || r.Sampler == "ddim_trailing") {
			t.Errorf("%s is the same as euler: %v", r.Sampler, same)
		}
	}
}

func TestGivenSoundIsTheClipsSound(t *testing.T) {
	p, r := open(t, Config{Backend: "cpu"}), small()
	r.Audio, r.Frames, r.FPS = &Sound{SampleRate: 44100, Channels: 1, Samples: sawTooth(11025).Samples}, 0, 23.976
	clip := testenv.Must(p.Generate(t.Context(), r))(t)
	const samples = 31269 // of 17 frames, the fewest that hold half a second
	want := &Sound{SampleRate: 44100, Channels: 1, Samples: append(r.Audio.Samples, make([]float32, samples-22050)...)}
	if len(clip.Frames) != 17 || !reflect.DeepEqual(clip.Sound, want) {
		t.Errorf("%d frames with %d samples", len(clip.Frames), len(clip.Sound.Samples))
	}
	song := filepath.Join(t.TempDir(), "song")
	if err := clip.Save(song + ".wav"); err != nil {
		t.Fatal(err)
	}
	r.Audio = testenv.Must(ReadSound(t.Context(), song+".wav"))(t)
	wantError(t, p.GenerateFile(t.Context(), r, song+"_%d.png"), ErrOutput, "would replace the input")
}

func TestSizeFollowsAnInputImage(t *testing.T) {
	p := open(t, demoOnDisk())
	for _, c := range []struct{ photo, asked, want image.Point }{
		{image.Pt(640, 640), image.Point{}, image.Pt(640, 640)},
		{image.Pt(3000, 4500), image.Point{}, image.Pt(512, 768)},
		{image.Pt(30, 20), image.Point{}, image.Pt(768, 512)},
		{image.Pt(1920, 1080), image.Pt(1280, 0), image.Pt(1280, 736)},
		{image.Pt(1, 8000), image.Pt(64, 96), image.Pt(64, 96)},
	} {
		got := testenv.Must(p.Resolve(Request{Image: image.Rectangle{Max: c.photo}, Width: c.asked.X, Height: c.asked.Y}))(t)
		if image.Pt(got.Width, got.Height) != c.want {
			t.Errorf("%+v gives %dx%d", c, got.Width, got.Height)
		}
	}
}

func TestPreviewsEndWithTheResult(t *testing.T) {
	onQuickDevices(t, func(t *testing.T, device Device) {
		p, r := open(t, Config{Backend: device.Name, Precision: PrecisionF32}), small()
		var previews []image.Image
		r.Steps, r.PreviewInterval, r.NoSound = 4, 2, true
		r.OnPreview = func(photo image.Image) error { previews = append(previews, photo); return nil }
		clip := testenv.Must(p.Generate(t.Context(), r))(t)
		if len(previews) != 2 || psnr(t, previews[1], clip.Frames[8]) < 50 {
			t.Errorf("%d previews", len(previews))
		}
		r.OnPreview = func(image.Image) error { return errors.ErrUnsupported }
		_, err := p.Generate(t.Context(), r)
		wantError(t, err, errors.ErrUnsupported)
	})
}

func TestBadWorkflowsAreRefusedBeforeAnyWork(t *testing.T) {
	p, photo := open(t, Config{Backend: "cpu"}), pattern(0)
	notUpscaler := &Hires{Upscaler: demoOnDisk().VAE}
	for want, r := range map[string]Request{
		"has frames 0 to 24":        {Keyframes: []Keyframe{{Image: photo, Frame: 25}}},
		"two images":                {EndImage: photo, Keyframes: []Keyframe{{Image: photo, Frame: 24}}},
		"nil or empty":              {Keyframes: []Keyframe{{Frame: 3}}},
		"the strength is 1.5":       {Image: photo, Strength: new(1.5)},
		"use 0 to 51":               {Image: photo, ImageCRF: new(60)},
		"takes no mask":             {Image: photo, Mask: photo},
		"are no sound":              {Audio: &Sound{}},
		"ask for a longer video":    {Frames: 9, Continue: &Clip{Frames: slices.Repeat([]image.Image{photo}, 9)}},
		"sigma 2 is 0.5":            {Sigmas: []float64{1, 0.5, 0.7, 0}},
		"from at most 1 to 0":       {Sigmas: []float64{14.6, 0}},
		`sampler "dpm2"`:            {Sampler: "dpm2"},
		`schedule "gits"`:           {Schedule: "gits"},
		`generator "std_default"`:   {RNG: "std_default"},
		"no CLIP":                   {ClipSkip: 2},
		"has the scale 2":           {Hires: &Hires{Scale: 1.5}},
		"upscaler was not given":    {Hires: &Hires{}},
		"is not the spatial x2":     {Hires: notUpscaler},
		"the size is 16384x":        {Width: 8192, Hires: notUpscaler},
		"no folder of LoRAs":        {Prompt: "a <lora:style:1>"},
		"is no number":              {Prompt: "a <lora:style:much>", LoRAFolder: "."},
		"style: file does not":      {Prompt: "a <lora:style:1>", LoRAFolder: "."},
		"holds no low-rank factors": {LoRAs: []LoRA{{Path: demoOnDisk().VAE}}},
		"negative prompt has a Lo":  {NegativePrompt: new("<lora:style:1>")},
	} {
		r.Progress = func(Progress) { t.Errorf("%s: work began", want) }
		if _, err := p.Generate(t.Context(), r); (!errors.Is(err, ErrRequest) && !errors.Is(err, ErrModel)) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
