package pipeline

import (
	"strconv"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
)

func FuzzSettingsKeepAnyPrompt(f *testing.F) {
	f.Add("a cat\nSteps: 8, Reel: " + strconv.Quote(`{"version":2,"flags":{"prompt":["a dog"]}}`))
	f.Add("Steps: 3, Seed: 1, Reel: \"\n\x00 <b>雨</b> \\")
	p := testenv.Must(Open(f.Context(), Config{Backend: "cpu"}))(f)
	f.Cleanup(func() { _ = p.Close() })
	f.Fuzz(func(t *testing.T, prompt string) {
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
