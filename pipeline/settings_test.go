package pipeline

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

// firstFormat is what files of the first release hold. It must never be edited.
const firstFormat = "a cat\nSteps: 8, Sampler: euler, CFG scale: 1, Seed: 7, Size: 64x64, Model: demo, RNG: cuda, Version: reel, Reel: " +
	`"{\"version\":1,\"flags\":{\"lora\":[\"~/a:0.5\",\"b:1\"],\"prompt\":[\"~/a cat\"],\"seed\":[\"7\"]}}"`

func TestTheFirstFormatIsRead(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	want := map[string][]string{"lora": {filepath.Join(home, "a:0.5"), "b:1"}, "prompt": {"~/a cat"}, "seed": {"7"}}
	if got := parseSettings(firstFormat).Flags; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzSettingsKeepAnyPrompt(f *testing.F) {
	f.Add(firstFormat)
	f.Add(secondFormat)
	f.Add("Steps: 3, Seed: 1, Reel: \"\n\x00 <b>雨</b> \\")
	p := testenv.Must(Open(f.Context(), Config{Backend: "cpu"}))(f)
	f.Cleanup(func() { _ = p.Close() })
	f.Fuzz(func(t *testing.T, prompt string) {
		parseSettings(prompt)
		j, err := p.resolve(Request{Prompt: prompt, LoRAFolder: "."})
		if err != nil || len(j.tagged) > 0 { // a tag loses its folder
			return
		}
		text := p.parameters(j, 0)
		if got := parseSettings(text).Flags["prompt"]; len(got) != 1 || got[0] != prompt || !strings.HasPrefix(text, prompt+"\nSteps: 8, ") {
			t.Errorf("%q comes back as %q", prompt, got)
		}
	})
}
