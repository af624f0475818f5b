package pipeline

import (
	"context"
	"image"
	"io"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models/modeltest"
)

func sampled(t *testing.T, p *Pipeline, r Request) *Latents {
	t.Helper()
	if r.Encoding == nil {
		r.Encoding = testenv.Must(p.EncodePrompt(t.Context(), r))(t)
	}
	return testenv.Must(p.Denoise(t.Context(), r, r.Encoding))(t)
}

func wantCustom(t *testing.T, l *Latents, parts ...string) {
	t.Helper()
	settings := l.Settings()
	tellsOthers := strings.Contains(settings.Parameters, ", Custom: "+strings.Join(parts, " ")+", Reel: ")
	if !slices.Equal(settings.Flags["custom"], parts) || tellsOthers != (parts != nil) {
		t.Errorf("want the custom parts %q in %s", parts, settings.Parameters)
	}
}

func nearAll(t *testing.T, name string, got, want [][]float32) {
	t.Helper()
	for s := range want {
		testgraph.Near(t, name, got[s], want[s], 1e-5)
	}
}

// ownSampler is Euler's method. With resample it is LCM's, for a flow model.
func ownSampler(resample bool) func(SamplerStep) error {
	return func(step SamplerStep) error {
		from, to := step.Sigmas[step.Index], step.Sigmas[step.Index+1]
		x0, err := step.Denoise(step.Latents, from)
		if err != nil {
			return err
		}
		noise := step.Noise()
		for s, latent := range step.Latents {
			for i, x := range latent {
				latent[i] = x0[s][i] + float32(to[s]/from[s])*(x-x0[s][i])
				if resample {
					latent[i] = float32(1-to[s])*x0[s][i] + float32(to[s])*noise[s][i]
				}
			}
		}
		return nil
	}
}

func TestOwnSamplersEqualTheBuiltInOnes(t *testing.T) {
	demo, held := open(t, Config{Backend: "cpu", Precision: PrecisionF32}), small()
	held.Width, held.Image, held.EndImage, held.ImageCRF = 32, pattern(0), pattern(1), new(0)
	for name, c := range map[string]struct {
		p *Pipeline
		r Request
	}{
		"held frames": {demo, held},
		"experts":     {openFake(t, modeltest.TwoExperts), Request{}},
		"streams":     {openFake(t, modeltest.TwoStreams), Request{}},
	} {
		for _, c.r.Sampler = range []string{"euler", "lcm"} {
			want, own := sampled(t, c.p, c.r), c.r
			own.Sampler, own.CustomSampler = "heun", ownSampler(c.r.Sampler == "lcm")
			got := sampled(t, c.p, own)
			nearAll(t, name, got.streams, want.streams)
			wantCustom(t, got, "sampler")
			if !strings.Contains(got.parameters, "Sampler: Custom,") {
				t.Error(got.parameters)
			}
		}
	}
}

func TestOnStepSeesTheEulerSteps(t *testing.T) {
	p, r := openFake(t, modeltest.TwoExperts), Request{Sigmas: []float64{1, 0.9, 0.6, 0.3}, Sampler: "euler", Seed: 5}
	want := sampled(t, p, r)
	var steps []Step
	r.OnStep = func(step Step) error {
		steps = append(steps, step)
		return nil
	}
	if got := sampled(t, p, r); !reflect.DeepEqual(got, want) || len(steps) != 4 {
		t.Fatalf("watching %d steps changes the result or its settings", len(steps))
	}
	for i, step := range steps[1:] {
		before, x0 := steps[i], step.Denoised[0].Values
		sigma := append(r.Sigmas, 0)[i+2]
		if step.Step != i+2 || step.Steps != 4 || step.Seed != 5 || step.Stage != StageDenoise || step.Sigmas[0] != sigma {
			t.Errorf("%+v", step)
		}
		next := slices.Clone(before.Latents[0].Values)
		for k := range next {
			next[k] = x0[k] + float32(sigma/before.Sigmas[0])*(next[k]-x0[k])
		}
		testgraph.Near(t, "step", step.Latents[0].Values, next, 1e-6)
	}
	if !reflect.DeepEqual(steps[3].Latents, want.Streams()) {
		t.Error("the last step's latents are not the result")
	}
}

func TestOnStepChangesTheLatents(t *testing.T) {
	p := openFake(t, modeltest.SilentVideo)
	for _, strength := range []float64{0.5, 1} {
		r := Request{Sigmas: []float64{1, 0.5}, Sampler: "euler", Image: pattern(0), Strength: &strength}
		plain, other := sampled(t, p, r), r
		var halfway []float32
		other.Seed, other.OnStep = 1, func(step Step) error {
			if step.Step == 1 {
				halfway = step.Latents[0].Values
			}
			return nil
		}
		want := sampled(t, p, other)

		// With another seed's latents from halfway, a run ends as that seed's.
		r.OnStep = func(step Step) error {
			if step.Step == 1 {
				copy(step.Latents[0].Values, halfway)
			}
			return nil
		}
		got := sampled(t, p, r)
		nearAll(t, "latent", got.streams, want.streams)
		wantCustom(t, got, "latents")

		r.OnStep = func(step Step) error {
			clear(step.Latents[0].Values)
			return nil
		}
		cleared := make([]float32, len(halfway))
		if strength == 1 {
			copy(cleared[:len(cleared)/plain.layout[0].Grid[0]], plain.streams[0])
		}
		for i, value := range sampled(t, p, r).streams[0] {
			if math.Abs(float64(value-cleared[i])) > 1e-6 {
				t.Fatalf("at a strength of %v, value %d is %v, not %v", strength, i, value, cleared[i])
			}
		}
	}
}

func TestWrongHooksEndTheCall(t *testing.T) {
	p := openFake(t, modeltest.TwoStreams)
	denoising := func(change func(SamplerStep) ([][]float32, []float64)) Request {
		return Request{CustomSampler: func(step SamplerStep) error {
			_, _ = step.Denoise(change(step)) // the call must fail all the same
			return nil
		}}
	}
	var first *SamplerStep
	for want, r := range map[string]Request{
		"OnStep has put a NaN": {OnStep: func(s Step) error { s.Latents[1].Values[0] = float32(math.NaN()); return nil }},
		"OnStep has 0 values":  {OnStep: func(s Step) error { s.Latents[0].Values = nil; return nil }},
		"an infinity":          {CustomSampler: func(s SamplerStep) error { s.Latents[0][0] = float32(math.Inf(1)); return nil }},
		"has 1 latents":        denoising(func(s SamplerStep) ([][]float32, []float64) { return s.Latents[:1], s.Sigmas[0] }),
		"sigmas [0 0]":         denoising(func(s SamplerStep) ([][]float32, []float64) { return s.Latents, []float64{0, 0} }),
		"sigmas [1]":           denoising(func(s SamplerStep) ([][]float32, []float64) { return s.Latents, []float64{1} }),
		"after its step": {CustomSampler: func(s SamplerStep) error {
			if s.Index == 0 {
				first = &s
			}
			return errorOf(first.Denoise(s.Latents, s.Sigmas[s.Index]))
		}},
	} {
		wantError(t, errorOf(p.Generate(t.Context(), r)), ErrRequest, want)
	}
	wantError(t, errorOf(p.Generate(t.Context(), Request{OnStep: func(Step) error { return io.EOF }})), io.EOF)
	wantError(t, errorOf(p.Generate(t.Context(), Request{CustomSampler: func(SamplerStep) error { return io.EOF }})), io.EOF)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	canceling := denoising(func(s SamplerStep) ([][]float32, []float64) { cancel(); return s.Latents, s.Sigmas[0] })
	wantError(t, errorOf(p.Generate(ctx, canceling)), context.Canceled)
}

// Video to video and img2img are held to diffusers elsewhere.
func TestEncodedInitLatentsEqualAnInitVideoOrImage(t *testing.T) {
	check := func(t *testing.T, p *Pipeline, source *Clip, r Request) {
		t.Helper()
		fromPixels := r
		if len(source.Frames) == 1 {
			fromPixels.Image = source.Frames[0]
		} else if fromPixels.InitVideo = videoOf(t, source); source.Sound != nil {
			fromPixels.Regenerate = "both"
		}
		want := sampled(t, p, fromPixels)
		r.InitLatents = testenv.Must(p.Encode(t.Context(), r, videoOf(t, source)))(t)
		r.Width, r.Height, r.Frames = 0, 0, 0
		got := sampled(t, p, testenv.Must(p.Resolve(r))(t))
		nearAll(t, "latent", got.streams, want.streams)
		if got.content() != want.content() || got.size != want.size {
			t.Errorf("%v of %v are shown, not %v of %v", got.content(), got.size, want.content(), want.size)
		}
		wantCustom(t, got, "latents")
	}
	exact := func(t *testing.T, config Config) *Pipeline {
		config.Backend, config.Precision = "cpu", PrecisionF32
		return open(t, config)
	}
	check(t, exact(t, Config{}), footage(9, 25), Request{Prompt: "a red ball", Width: 50, Height: 30, Steps: 2, Strength: new(0.5)})
	image2image := sdRequest()
	image2image.Width, image2image.Height, image2image.Steps, image2image.Hires = 16, 16, 2, &Hires{Steps: 1}
	check(t, exact(t, Config{Model: sdMiniature(t, "sd1")}), &Clip{Frames: []image.Image{pattern(0)}}, image2image)
	t.Run("experts", func(t *testing.T) {
		testenv.Long(t)
		r := wanRequest(32, 4)
		r.Frames, r.Strength = 7, new(0.9)
		check(t, exact(t, Config{Model: wanFolder(t, "t2v")}), &Clip{Frames: footage(7, 16).Frames, FPS: 16}, r)
	})
	forImageTransformers(t, func(t *testing.T, config Config) {
		check(t, exact(t, config), &Clip{Frames: []image.Image{qwenPattern(48, 48, true)}}, Request{Prompt: "a fox", Width: 32, Height: 32, Steps: 2})
	})
}

func TestInitLatentsComeBackAtAStrengthOfZero(t *testing.T) {
	p := open(t, Config{Backend: "cpu"})
	blank := testenv.Must(p.NewLatents(Request{Width: 20, Height: 30, Frames: 47, FPS: 25, ExactSize: true}))(t)
	streams := blank.Streams()
	if len(streams) != 2 || !slices.Equal(streams[0].Shape, []int{7, 1, 1, 128}) {
		t.Fatalf("the video's latent is %v", streams[0].Shape)
	}
	for _, stream := range streams {
		for i := range stream.Values {
			stream.Values[i] = float32(i)
		}
	}
	path := filepath.Join(t.TempDir(), "own.latents")
	if err := testenv.Must(blank.WithStreams(streams))(t).Save(path); err != nil || slices.Max(blank.streams[0]) != 0 {
		t.Fatal(err, "or the original has changed")
	}
	own := testenv.Must(ReadLatents(path))(t)
	wantCustom(t, own, "latents")
	for _, window := range []int{0, 25} {
		got := sampled(t, p, Request{InitLatents: own, Strength: new(0.0), WindowFrames: window})
		if !reflect.DeepEqual(got.Streams(), streams) || got.content() != own.content() || got.frames != 47 {
			t.Errorf("in windows of %d frames, other latents come back, of %v", window, got.content())
		}
	}

	for want, r := range map[string]Request{
		"20x30x47":          {InitLatents: own, Width: 64},
		"at 25 frames":      {InitLatents: own, FPS: 24},
		"leave one out":     {InitLatents: own, InitVideo: videoOf(t, footage(1, 25))},
		"decide the length": {InitLatents: own, Duration: 1},
		"not of this model": {InitLatents: testenv.Must(openFake(t, modeltest.SilentVideo).NewLatents(Request{}))(t)},
	} {
		wantError(t, errorOf(p.Resolve(r)), ErrRequest, want)
	}
	wantError(t, errorOf(own.WithStreams(streams[:1])), ErrRequest, "have 2")
	wantError(t, errorOf(own.WithStreams([]Tensor{streams[1], streams[0]})), ErrRequest, "[7 1 1 128]")
	wantError(t, errorOf(own.WithStreams([]Tensor{{Shape: streams[0].Shape}, streams[1]})), ErrRequest, "0 values")
	wantError(t, errorOf(new(Latents).WithStreams(nil)), ErrRequest, "empty")
	wantError(t, errorOf(p.Encode(t.Context(), Request{}, nil)), ErrRequest, "empty")
	wantError(t, errorOf(p.Encode(t.Context(), Request{Frames: 5000}, videoOf(t, footage(1, 25)))), ErrRequest, "too many")
}

func TestChangedLatentsSaySo(t *testing.T) {
	p, r := open(t, Config{Backend: "cpu"}), small()
	r.Width, r.Steps, r.Audio = 32, 1, hum(0.3)
	plain := sampled(t, p, r)
	streams := plain.Streams()
	if !reflect.DeepEqual(testenv.Must(plain.WithStreams(streams))(t), plain) {
		t.Error("the same values give other latents")
	}
	clear(streams[1].Values)
	changed := testenv.Must(plain.WithStreams(streams))(t)
	wantCustom(t, plain)
	wantCustom(t, changed, "latents")
	clip := testenv.Must(p.Decode(t.Context(), Request{NoFrames: true}, changed))(t)
	if clip.Parameters != changed.parameters || clip.Sound.SampleRate == r.Audio.SampleRate {
		t.Errorf("the audio is at %d Hz, and the settings are %s", clip.Sound.SampleRate, clip.Parameters)
	}
}

// The audio of 56 frames is 93.3 tokens on each side.
func TestEncodedStereoKeepsItsSidesApart(t *testing.T) {
	testenv.Long(t)
	p := openExact(t, Config{Model: newH3Files(t).folder}, "cpu")
	mono := &Clip{Frames: slices.Repeat([]image.Image{pattern(0)}, 56), FPS: 24, Sound: hum(3)}
	latents := testenv.Must(p.Encode(t.Context(), Request{Width: 32, Height: 32}, videoOf(t, mono)))(t)
	audio := latents.Streams()[1]
	if !slices.Equal(audio.Shape[:2], []int{93, 2}) || slices.Max(audio.Values) == 0 {
		t.Fatalf("the audio of %v is not encoded", audio.Shape)
	}
	for sides := range slices.Chunk(audio.Values, 2*audio.Shape[2]) {
		testgraph.Near(t, "the right side", sides[audio.Shape[2]:], sides[:audio.Shape[2]], 1e-6)
	}
}

func TestOwnEmbeddingsStandForTheirPrompt(t *testing.T) {
	check := func(t *testing.T, config Config, r Request) {
		p := open(t, config)
		r.Prompt, r.Guidance.CFG = "a green square rising", new(2.0)
		want := sampled(t, p, r)
		prompt, negative := testenv.Must(p.EncodePrompt(t.Context(), r))(t).Embeddings()
		own := func(prompt, negative []Tensor) Request {
			r.Prompt, r.Encoding = "another", testenv.Must(p.NewEncoding(prompt, negative))(t)
			return r
		}
		got := sampled(t, p, own(prompt, negative))
		if !reflect.DeepEqual(got.streams, want.streams) || reflect.DeepEqual(sampled(t, p, own(negative, prompt)).streams, want.streams) {
			t.Error("the result does not follow the embeddings")
		}
		wantCustom(t, got, "embeddings")

		flat := slices.Clone(prompt)
		flat[0].Shape = []int{len(flat[0].Values)}
		wantError(t, errorOf(p.Generate(t.Context(), own(flat, negative))), ErrRequest, "this model takes")
		wantError(t, errorOf(p.Generate(t.Context(), own(prompt, append(negative, prompt[0])))), ErrRequest, "this model takes")
		wantError(t, errorOf(p.Generate(t.Context(), own(prompt, nil))), ErrRequest, "no negative prompt")
		for _, wrong := range [][]Tensor{nil, {{}}, {{[]int{-1, -1}, []float32{1}}}, {{[]int{1}, []float32{float32(math.NaN())}}}, {{slices.Repeat([]int{1}, 20), []float32{1}}}} {
			wantError(t, errorOf(p.NewEncoding(wrong, nil)), ErrRequest)
		}
	}
	forVideosAndImages(t, "cpu", func(t *testing.T, config Config, _ func() Request) {
		check(t, config, Request{Width: 32, Height: 32, Frames: 1, Steps: 1})
	})
	forImageTransformers(t, func(t *testing.T, config Config) {
		config.Backend = "cpu"
		check(t, config, Request{Width: 32, Height: 32, Steps: 1})
	})
}

// forImageTransformers has those with packed latents, with alpha, and with embeddings of any length.
func forImageTransformers(t *testing.T, test func(*testing.T, Config)) {
	t.Run("image transformers", func(t *testing.T) {
		testenv.Long(t)
		test(t, newFluxMiniature(t, "flux").folder(t))
		test(t, newFluxMiniature(t, "flux2").folder(t))
		test(t, Config{Model: newQwenMiniature(t, "2.1").folder})
		test(t, Config{Model: newKreaMiniature(t).folder(t)})
	})
}
