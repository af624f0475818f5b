package options_test

import (
	"image"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/pipeline"
)

const expert models.Part = "second expert"

// Two families declare the same part, as two releases of one model would.
func init() {
	spec := models.Spec{Parts: []models.PartSpec{{Part: expert, Flag: "expert-model", Help: "second expert `file`"}}}
	families.Register(models.Family{Name: "Experts 1", Spec: spec}, models.Family{Name: "Experts 2", Spec: spec})
}

// sampleFor is a value of the type that package jobs assigns for an option.
func sampleFor(t *testing.T, o options.Option) any {
	switch o.File {
	case options.ImageFile:
		return image.NewGray(image.Rect(0, 0, 1, 1))
	case options.KeyframeFile:
		return pipeline.Keyframe{Frame: 3}
	case options.AudioFile:
		return &pipeline.Sound{Channels: 2}
	case options.VideoFile:
		return &pipeline.Clip{FPS: 2}
	case options.FootageFile:
		return &pipeline.Video{}
	case options.LoRAFile:
		return pipeline.LoRA{Path: "a"}
	}
	text := map[options.Kind]string{
		options.Text: "a", options.List: "a", options.Int: "3", options.Number: "0.5", options.Size: "3B", options.Bool: "true",
		options.Ints: "1,2", options.Numbers: "1,0.5", options.Span: "0.5:2",
	}[o.Kind]
	value, err := o.Decode(text)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestEveryFieldExistsAndKeepsItsValue(t *testing.T) {
	for _, o := range options.All() {
		if o.Field == "" {
			continue
		}
		t.Run(o.Name, func(t *testing.T) {
			request := &pipeline.Request{}
			if o.With == "hires" {
				request.Hires = &pipeline.Hires{}
			}
			targets := []any{request, &pipeline.Config{}, &pipeline.Files{}}
			at := slices.IndexFunc(targets, o.Fills)
			if at < 0 {
				t.Fatalf("there is no field %s", o.Field)
			}
			target := targets[at]
			if got := o.Values(target); got != nil {
				t.Errorf("the empty field has %v", got)
			}
			want := sampleFor(t, o)
			o.Assign(target, want)
			got := o.Values(target)
			if len(got) != 1 || options.Spell(got[0]) != options.Spell(want) {
				t.Errorf("%s was given %v, and has %v", o.Field, want, got)
			}
		})
	}
}

func TestEveryEntryIsWhole(t *testing.T) {
	roots := map[options.Scope]string{
		options.Result: "Request.", options.Command: "Request.", options.Output: "Files.", options.Model: "Config.", options.Device: "Config.",
	}
	filledBy := map[string]string{}
	flags := map[string]bool{}
	for _, o := range options.All() {
		for _, flag := range append([]string{o.Name}, o.Aliases...) {
			if flags[flag] {
				t.Errorf("two options have the flag %s", flag)
			}
			flags[flag] = true
		}
		for _, other := range append([]string{o.With, o.Fallback}, o.ReplacedBy...) {
			if other != options.Named(other).Name {
				t.Errorf("%s refers to %s, which is no option", o.Name, other)
			}
		}
		if o.Field != "" && !strings.HasPrefix(o.Field, roots[o.Scope]) {
			t.Errorf("%s fills %s, which its scope does not reach", o.Name, o.Field)
		}
		if namesValue := strings.Count(o.Help, "`") == 2; o.Help == "" || namesValue == (o.Kind == options.Bool) {
			t.Errorf("the help of %s must have one word in backticks, unless it is a Bool: %q", o.Name, o.Help)
		}
		if o.Field == "" || o.File == options.PromptFile {
			continue
		}
		field := o.Field + string(o.Part)
		if filledBy[field] != "" {
			t.Errorf("%s and %s both fill %s", o.Name, filledBy[field], o.Field)
		}
		filledBy[field] = o.Name
	}
}

func TestAFamilysOwnPartBecomesAnOption(t *testing.T) {
	o := options.ForPart(pipeline.Part(expert))
	if o.Name != "expert-model" || !slices.Equal(o.Families(), []string{"Experts 1", "Experts 2"}) {
		t.Fatalf("the option is %+v, of %v", o, o.Families())
	}
	var config pipeline.Config
	o.Assign(&config, "b.gguf")
	if want := map[pipeline.Part]string{"second expert": "b.gguf"}; !reflect.DeepEqual(config.OtherParts, want) {
		t.Errorf("the other parts are %v", config.OtherParts)
	}
	if parts := options.ModelParts(); parts[0] != "" || !slices.Contains(parts, expert) || slices.Contains(parts, models.Upscaler) {
		t.Errorf("the model's parts are %q", parts)
	}
}

func TestAnOptionThatNoFamilyTakesIsLacking(t *testing.T) {
	o := options.Option{Needs: []models.Feature{models.Role("depth map")}}
	if o.Supported() || o.Lacking() != "reel has no model that takes any depth map" {
		t.Errorf("supported: %v; %s", o.Supported(), o.Lacking())
	}
}

func TestNeutralGuidanceIsStoredOnlyForAModelThatTakesIt(t *testing.T) {
	neutral := pipeline.Guidance{CFG: new(1.0), STG: new(0.0)}
	request := pipeline.Request{Prompt: "a", Seed: 7, Sigmas: []float64{1, 0.5}, Guidance: neutral, AudioGuidance: neutral}
	config := pipeline.Config{Model: "a.gguf", Backend: "cpu", Precision: pipeline.PrecisionF32}
	want := map[string][]string{"sigmas": {"1,0.5"}, "cfg-scale": {"1"}, "precision": {"f32"}}
	var spec models.Spec
	check := func() {
		t.Helper()
		if got := options.Stored(spec, request, config); !reflect.DeepEqual(got, want) {
			t.Errorf("for %+v it stores %v", spec, got)
		}
	}
	check()

	spec.Guidance = []models.GuidanceKind{models.STG}
	want["stg-scale"] = []string{"0"}
	check()

	spec.Streams = []models.StreamKind{models.Video, models.Audio}
	want["audio-cfg-scale"] = []string{"1"}
	want["audio-stg-scale"] = []string{"0"}
	check()
}

func TestHints(t *testing.T) {
	for name, want := range map[string]string{
		"promt": "prompt", "negative promt": "negative-prompt", "guidance_scale": "cfg-scale", "Sampler": "sampling-method", "W": "width", "client": "",
	} {
		if want != "" {
			want = " (did you mean " + want + "?)"
		}
		if got := options.Hint(name); got != want {
			t.Errorf("%s gets %q", name, got)
		}
	}
}

func TestSpansAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"1.5:3": "1.5:3", " 1,5 : 3,0 ": "1.5:3", "1.5s-3s": "1.5:3", "1.5–3": "1.5:3", ":3": "0:3", "2:": "2:", ".5:1": "0.5:1",
		"3": "", "3:1": "", "0:0": "", "-1:2": "", "01:03:00": "", "a:b": "",
	} {
		got, err := options.Named("retake").Parse(text)
		if (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q is %q, with %v", text, got, err)
		}
	}
}

func FuzzSpan(f *testing.F) {
	f.Add("1,5s - 3")
	f.Fuzz(func(t *testing.T, text string) {
		o := options.Named("retake")
		if spelled, err := o.Parse(text); err == nil {
			if again, err := o.Parse(spelled); err != nil || again != spelled {
				t.Errorf("%q is %q, and that is %q, with %v", text, spelled, again, err)
			}
		}
	})
}
