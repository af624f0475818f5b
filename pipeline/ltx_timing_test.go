package pipeline

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
)

// durationHeadFile has the miniature's head under the original names, with a shift of its log seconds.
func durationHeadFile(t *testing.T, shift float32) string {
	const pooler = "duration_head.attention_pooler."
	all, head := seeded.Set(t, ltxData, "2.5").Tensors, map[string]*ggml.Tensor{}
	for name, tensor := range all {
		layer, kind, _ := strings.Cut(strings.TrimPrefix(name, pooler), ".")
		switch {
		case !strings.HasPrefix(name, "duration_head.") || layer == "to_k" || layer == "to_v":
		case layer == "to_q":
			values := slices.Concat(testgraph.Values(tensor), testgraph.Values(all[pooler+"to_k."+kind]), testgraph.Values(all[pooler+"to_v."+kind]))
			head[pooler+"cross_attn.in_proj_"+kind] = ggml.Const(values, append([]int{3 * tensor.Dim(0)}, tensor.Shape[1:]...)...)
		case name == "duration_head.mlp_out.bias":
			head[name] = ggml.Const([]float32{testgraph.Values(tensor)[0] + shift}, 1)
		default:
			head[strings.Replace(name, "to_out", "cross_attn.out_proj", 1)] = tensor
		}
	}
	return seeded.Write(t, filepath.Join(t.TempDir(), "head.safetensors"), head, "")
}

func TestDurationHeadMatchesDiffusers(t *testing.T) {
	var cases []struct {
		Shift  float32
		FPS    float64
		Frames int
	}
	if err := json.Unmarshal([]byte(contentOf(t, ltxData+"2.5-durations.json")), &cases); err != nil || len(cases) == 0 {
		t.Fatal(err)
	}
	config, request := Config{Model: ltxFolder(t, "2.5"), Backend: "cpu", Precision: "f32"}, ltxRequest()
	request.AutoDuration, request.Frames = true, 0
	for _, c := range cases {
		config.OtherParts = nil
		if c.Shift != 0 {
			config.OtherParts = map[Part]string{"duration head": durationHeadFile(t, c.Shift)}
		}
		request.FPS = c.FPS
		if got := testenv.Must(open(t, config).ResolveDuration(t.Context(), request))(t); got.Frames != c.Frames || got.AutoDuration {
			t.Errorf("%+v gives %d frames", c, got.Frames)
		}
	}

	// The last case asks for too much, and the result stores what it got.
	p, path := open(t, config), filepath.Join(t.TempDir(), "fox.gif")
	request.Frames, request.Sigmas, request.NoSound = 17, []float64{1}, true
	if err := p.GenerateFile(t.Context(), request, path); err != nil {
		t.Fatal(err)
	}
	if flags := testenv.Must(ReadSettings(path))(t).Flags; flags["video-frames"][0] != "17" || flags["auto-duration"] != nil {
		t.Errorf("the settings are %v", flags)
	}
	request.Frames, request.FPS, config.OtherParts = 0, 8, nil
	if clip := testenv.Must(open(t, config).Generate(t.Context(), request))(t); len(clip.Frames) != 9 {
		t.Errorf("a second has %d frames", len(clip.Frames))
	}
	request.Audio = &Sound{SampleRate: 16000, Channels: 1, Samples: make([]float32, 100)}
	_, err := p.Resolve(request)
	wantError(t, err, ErrRequest, "leave out --auto-duration")
}

func TestTemporalUpscalingMatchesDiffusers(t *testing.T) {
	write := func(folder, name string) string {
		return seeded.Write(t, filepath.Join(t.TempDir(), name+".safetensors"), seeded.Set(t, folder, name).Tensors, "")
	}
	config, request := Config{Model: ltxFolder(t, "2.5")}, ltxRequest()
	request.TemporalUpscale, request.Frames = true, 17
	_, err := openExact(t, config, "cpu").Resolve(request)
	if missing, ok := errors.AsType[*PartError](err); !ok || missing.Part != "temporal upscaler" {
		t.Errorf("without the file: %v", err)
	}
	config.OtherParts = map[Part]string{"temporal upscaler": write(ltxData, "temporal_upscaler")}
	p := openExact(t, config, "cpu")
	checkLatent(t, p, request, "2.5-temporal")

	// After a hires stage, with inputs, and with a length whose half has a frame to spare.
	request.Width, request.Height, request.Frames, request.Sigmas = 32, 32, 25, []float64{1}
	request.EndImage, request.ImageCRF, request.Hires = pattern(0), new(0), &Hires{Upscaler: write("testdata", "upscaler"), Steps: 1}
	clip := testenv.Must(p.Generate(t.Context(), request))(t)
	if len(clip.Frames) != 25 || clip.FPS != 48 || clip.Frames[0].Bounds().Dx() != 64 || len(clip.Sound.Samples) != 25*1000*2 {
		t.Errorf("there are %d frames at %v fps, and %d samples", len(clip.Frames), clip.FPS, len(clip.Sound.Samples))
	}
	if usual := testenv.Must(p.Resolve(Request{TemporalUpscale: true}))(t); usual.Frames != 241 {
		t.Errorf("by default there are %d frames", usual.Frames)
	}
	for want, refused := range map[string]Request{
		"in one window": {Duration: 30}, "an image has no frame rate": {Frames: 1}, "takes no video to continue": {Continue: clip, Width: 64, Height: 64},
	} {
		refused.TemporalUpscale = true
		_, err := p.Resolve(refused)
		wantError(t, err, ErrRequest, want)
	}
}
