package settings

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/testenv"
)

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
