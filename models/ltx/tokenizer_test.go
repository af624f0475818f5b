package ltx

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

// Gemma's vocabulary is too large to keep here. The variables name its tokenizer.json, and a list of prompts with
// their ids.
func TestRealVocabulary(t *testing.T) {
	if os.Getenv("REEL_TOKENIZER") == "" {
		t.Skip("REEL_TOKENIZER is not set")
	}
	read := func(variable string) []byte { return testenv.Must(os.ReadFile(os.Getenv(variable)))(t) }
	var cases []struct {
		Prompt string
		IDs    []int32
	}
	if err := json.Unmarshal(read("REEL_TOKENIZER_CASES"), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	vocabulary := &weights.Set{Meta: map[string]any{"tokenizer.json": string(read("REEL_TOKENIZER"))}}
	m := &model{tokenizer: testenv.Must(tokenizer.FromWeights(vocabulary))(t)}
	for _, c := range cases {
		if ids := m.Tokenize(c.Prompt).IDs; !slices.Equal(ids, c.IDs) {
			t.Errorf("%q gives %v, not %v", c.Prompt, ids, c.IDs)
		}
	}
	t.Logf("%d prompts", len(cases))
}
