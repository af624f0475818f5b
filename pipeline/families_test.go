package pipeline

import (
	"context"
	"errors"
	"image"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/internal/testgraph"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/models/modeltest"
)

// These tests run families whose shapes no real one has.

func init() { families.Register(modeltest.Families()...) }

func openFake(t *testing.T, family string) *Pipeline {
	return open(t, Config{Model: modeltest.Write(t, family), Backend: "cpu", Precision: PrecisionF32})
}

// fakeEuler is the fakes' network, sin(x·mixᵀ + means + σ), under unguided Euler steps from the empty prompt.
// mixOf gives the weights for a sigma, and sigmas has each stream's schedule.
func fakeEuler(streams [][]float32, prompt []float32, mixOf func(sigma float64) []float32, sigmas [][]float64) [][]float32 {
	const channels = 4
	for step := range len(sigmas[0]) - 1 {
		shift, mix := slices.Clone(prompt[:channels]), mixOf(sigmas[0][step])
		for _, x := range streams {
			for i, v := range x {
				shift[i%channels] += v * channels / float32(len(x))
			}
		}
		for s, x := range streams {
			sigma, next, stepped := sigmas[s][step], sigmas[s][step+1], make([]float32, len(x))
			for i := range x {
				sum := float64(shift[i%channels]) + sigma
				for k := range channels {
					sum += float64(x[i-i%channels+k] * mix[i%channels*channels+k])
				}
				stepped[i] = float32(math.Sin(sum) + (float64(x[i])-math.Sin(sum))*next/sigma)
			}
			streams[s] = stepped
		}
	}
	return streams
}

func TestExpertsAndStreamsFollowTheirFormula(t *testing.T) {
	video := []float64{1, 0.9, 0.6, 0.3, 0}
	audio := []float64{1, 0.225 / 0.325, 0.15 / 0.55, 0.075 / 0.775, 0} // shifted by a quarter
	for family, sigmas := range map[string][][]float64{modeltest.TwoExperts: {video}, modeltest.TwoStreams: {video, audio}} {
		p := openFake(t, family)
		weight := func(file, name string) []float32 {
			return testgraph.Values(readFile(t, filepath.Join(p.config.Model, file)).Tensors[family+"."+name])
		}
		mixOf := func(sigma float64) []float32 {
			if family == modeltest.TwoExperts && sigma >= 0.875 {
				return weight("high_noise.safetensors", "network.mix")
			}
			return weight("fake.safetensors", "network.mix")
		}
		r := testenv.Must(p.Resolve(Request{Sigmas: video, Guidance: Guidance{CFG: new(1.0)}, AudioGuidance: Guidance{CFG: new(1.0)}}))(t)
		noise := map[string]*ggml.Tensor{}
		var start [][]float32
		for _, stream := range p.model.Streams(r.size()) {
			noise[stream.Name] = seeded.Tensor(stream.Name, stream.Tokens, stream.Channels)
			start = append(start, testgraph.Values(noise[stream.Name]))
		}
		r.NoiseFile = saved(t, "noise.safetensors", noise)
		latents := testenv.Must(p.Denoise(t.Context(), r, testenv.Must(p.EncodePrompt(t.Context(), r))(t)))(t)
		for s, want := range fakeEuler(start, weight("fake.safetensors", "text.table"), mixOf, sigmas) {
			testgraph.Near(t, family, latents.streams[s], want, 1e-5)
		}
	}
}

func TestExpertsAreOneStage(t *testing.T) {
	p := openFake(t, modeltest.TwoExperts)
	var steps []int
	r := Request{Image: pattern(0), Progress: func(now Progress) {
		if now.Steps != 0 && now.Steps != 4 || now.Fraction == 1 && now.Step != now.Steps {
			t.Errorf("%+v", now)
		}
		if now.Steps > 0 {
			steps = append(steps, now.Step)
		}
	}}
	testenv.Must(p.Generate(t.Context(), r))(t)
	if steps = slices.Compact(steps); !slices.Equal(steps, []int{0, 1, 2, 3, 4}) {
		t.Errorf("the steps were %v", steps)
	}

	// The first expert leaves noise, which is no result to keep.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Progress = func(now Progress) {
		if now.Step == 3 {
			cancel()
		}
	}
	_, err := p.Generate(ctx, r)
	if _, kept := errors.AsType[*UnfinishedError](err); kept || !errors.Is(err, context.Canceled) {
		t.Errorf("got %#v", err)
	}
}

func TestAnEncodingFollowsItsReferences(t *testing.T) {
	p := openFake(t, modeltest.Editor)
	with := func(references ...image.Image) Request {
		return Request{Prompt: "a cat", Width: 32, Height: 32, References: references}
	}
	requests := []Request{with(), with(pattern(0)), with(pattern(1)), with(pattern(1), gradient(24, 40))}
	encodings := testenv.Must(p.EncodePrompts(t.Context(), requests))(t)
	var results [][]image.Image
	for i, r := range requests {
		want := testenv.Must(p.Generate(t.Context(), r))(t).Frames
		if slices.ContainsFunc(results, func(other []image.Image) bool { return reflect.DeepEqual(other, want) }) {
			t.Errorf("the references of request %d change nothing", i)
		}
		results = append(results, want)
		for e, encoding := range encodings {
			r.Encoding = encoding
			if got := testenv.Must(p.Generate(t.Context(), r))(t).Frames; !reflect.DeepEqual(got, want) {
				t.Errorf("request %d differs with the encoding of request %d", i, e)
			}
		}
	}
}

func TestWhatASpecLacksIsRefused(t *testing.T) {
	silent, editor := openFake(t, modeltest.SilentVideo), openFake(t, modeltest.Editor)
	for want, r := range map[string]Request{
		"no last frame; leave that out, or use a model that does, such as LTX-2.3": {EndImage: pattern(0)},
		"no input audio":       {Audio: &Sound{SampleRate: 8000, Channels: 1, Samples: []float32{0}}},
		"no STG":               {Guidance: Guidance{STG: new(1.0)}},
		"no modality guidance": {Guidance: Guidance{Modality: new(2.0)}},
		"no reference image":   {References: []image.Image{pattern(0)}},
		"no hires stage":       {Hires: &Hires{}},
		"no image CRF":         {ImageCRF: new(20)},
		"no CLIP skip":         {ClipSkip: 2},
	} {
		_, err := silent.Resolve(r)
		wantError(t, err, ErrRequest, want)
	}
	_, err := editor.Resolve(Request{References: slices.Repeat([]image.Image{pattern(0)}, 4)})
	wantError(t, err, ErrRequest, "up to 3")
	if clip := testenv.Must(silent.Generate(t.Context(), Request{}))(t); clip.Sound != nil || len(clip.Frames) != 9 {
		t.Errorf("%d frames, and the audio %v", len(clip.Frames), clip.Sound)
	}
}

func TestOtherProgramsNamesForSamplers(t *testing.T) {
	p := openFake(t, modeltest.SilentVideo)
	for given, want := range map[[2]string][2]string{
		{"DPM++ 2M Karras", ""}:        {"dpm++2m", "karras"},
		{"dpmpp_2m", "normal"}:         {"dpm++2m", "discrete"},
		{"Euler a", "SGM Uniform"}:     {"euler_a", "sgm_uniform"},
		{"euler_ancestral", "Uniform"}: {"euler_a", "discrete"},
	} {
		r := testenv.Must(p.Resolve(Request{Sampler: given[0], Schedule: given[1]}))(t)
		if got := [2]string{r.Sampler, r.Schedule}; got != want {
			t.Errorf("%q is %q", given, got)
		}
	}
	_, err := p.Resolve(Request{Sampler: "DPM++ 2M Karras", Schedule: "simple"})
	wantError(t, err, ErrRequest, "leave one out")
	_, err = p.Resolve(Request{Sampler: "eular"})
	wantError(t, err, ErrRequest, "did you mean euler?")
}
