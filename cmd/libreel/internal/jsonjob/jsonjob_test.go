package jsonjob

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

const every = `{"Prompt": "雨 \"x\"", "seed": 9007199254740993, "VIDEO_FRAMES": "9", "hires": true, "lora": ["a:1", "b"],
	"sigmas": [1, 0.5], "negative prompt": "", "steps": null, "keyframe": []}`

func TestValuesOfEveryKind(t *testing.T) {
	for text, want := range map[string]jobs.Job{"": {}, "{}": {}, every: {
		"prompt": {`雨 "x"`}, "seed": {"9007199254740993"}, "video-frames": {"9"}, "hires": {"true"}, "lora": {"a:1", "b"},
		"sigmas": {"1,0.5"}, "negative-prompt": {""},
	}} {
		got, err := Parse(text, "f", options.Result)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %q, %v", text, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"a fox": "no JSON object", "[]": "no JSON object", "{} {}": "no JSON object", "{\"prompt\": \"caf\xe9\"}": "UTF-8",
		`{"promt": 1}`: "no option of f (did you mean prompt?)", `{"backend": "cpu"}`: "no option of f", `{"seed": 1, "Seed": 2}`: "twice",
		`{"prompt": ["a", "b"]}`: "no such array", `{"fps": [1, 2]}`: "no such array", `{"lora": [{}]}`: "no such array",
		`{"seed": 1.5}`: "seed is",
	} {
		_, err := Parse(text, "f", options.Result)
		if !errors.Is(err, pipeline.ErrRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(every)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse(text, "f", options.Result); err != nil && !errors.Is(err, pipeline.ErrRequest) {
			t.Error(err)
		}
	})
}
