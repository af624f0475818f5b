package settings

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
)

// firstFormat is what files of the first release hold. It must never be edited.
const firstFormat = "a cat\nSteps: 8, Sampler: euler, CFG scale: 1, Seed: 7, Size: 64x64, Model: demo, RNG: cuda, Version: reel, Reel: " +
	`"{\"version\":1,\"flags\":{\"lora\":[\"~/a:0.5\",\"b:1\"],\"prompt\":[\"~/a cat\"],\"seed\":[\"7\"]}}"`

func TestTheFirstFormatIsRead(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	want := Flags{"lora": {filepath.Join(home, "a:0.5"), "b:1"}, "prompt": {"~/a cat"}, "seed": {"7"}}
	if got := Parse(firstFormat).Flags; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

// secondFormat is what files with version 2 of the settings hold. It must never be edited.
const secondFormat = "a cat\nSteps: 8, Version: reel, Reel: " + `"{\"version\":2,\"flags\":{\"lora\":[\"a.gguf:0.5\"],\"prompt\":[\"a cat\"],` +
	`\"keyframe\":[\":1\",\"sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad:3\"]},\"sources\":[` +
	`{\"flag\":\"lora\",\"name\":\"a.gguf\",\"hash\":\"sampled:00\"},` +
	`{\"flag\":\"keyframe\",\"index\":1,\"hash\":\"sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\"}]}"`

func TestTheSecondFormatIsRead(t *testing.T) {
	t.Setenv("REEL_CACHE_DIR", t.TempDir())
	t.Chdir(t.TempDir())
	if err := os.WriteFile("abc", []byte("abc"), 0o666); err != nil {
		t.Fatal(err)
	}
	const hash = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" // the example of FIPS 180
	if err := fileIndex.Store(hash, indexEntry{Paths: []string{"gone", "abc"}}); err != nil {
		t.Fatal(err)
	}
	s := Parse(secondFormat)
	s.Locate()
	if s.Flags["keyframe"][1] != "abc:3" || s.Sources[1].Err != nil || s.Flags.First("lora") != "a.gguf:0.5" {
		t.Errorf("%+v", s)
	}
	err := s.Sources[0].Err
	if !errors.Is(err, fault.ErrModel) || !strings.Contains(err.Error(), "a.gguf (sampled:00), which this machine does not know") {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Setenv("REEL_CACHE_DIR", f.TempDir())
	f.Add(firstFormat)
	f.Add(secondFormat)
	f.Fuzz(func(t *testing.T, text string) {
		infotext, stored := split(text)
		if !strings.HasPrefix(text, infotext) {
			t.Errorf("the infotext is %q", infotext)
		}
		stored.Locate()
		for _, source := range stored.Sources {
			if (source.Path == "") == (source.Err == nil) {
				t.Errorf("%+v is neither found nor missing", source)
			}
		}
	})
}

func TestParseLoRA(t *testing.T) {
	for text, want := range map[string]LoRA{
		`C:\loras\a.safetensors`: {`C:\loras\a.safetensors`, nil},
		`C:\a:-0.5`:              {`C:\a`, new(-0.5)},
		"a:b/c":                  {"a:b/c", nil},
		" a : 1,5 ":              {"a", new(1.5)},
	} {
		got := testenv.Must(ParseLoRA(text))(t)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}

func FuzzLoRATags(f *testing.F) {
	f.Add(`a <LoRA: C:\style : 0,5> cat <lora:b>`)
	f.Fuzz(func(t *testing.T, prompt string) {
		text, loras, err := CutTags(prompt, "folder")
		if errors.Is(err, fault.ErrRequest) {
			return
		}
		if err != nil || (text == prompt) != (len(loras) == 0) || len(loras) > strings.Count(prompt, "<") {
			t.Errorf("%q and %v are left: %v", text, loras, err)
		}
	})
}
