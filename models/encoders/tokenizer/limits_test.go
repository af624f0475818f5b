package tokenizer

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/reel/reel/weights"
)

func TestVocabulariesPastTheLimitsAreRefused(t *testing.T) {
	gemma := func(files meta) error { _, err := FromWeights(&weights.Set{Meta: files}); return err }
	qwen := func(files meta) error { _, err := Qwen(&weights.Set{Meta: files}, ""); return err }
	values := meta{"tokenizer.json": "[" + strings.Repeat("0,", maxJSONValues) + "0]"}
	numbers := make([]float64, maxTokens+1)
	listed := meta{"tokenizer.ggml.tokens": make([]string, maxTokens+1), "tokenizer.ggml.scores": numbers, "tokenizer.ggml.token_type": numbers}
	long := meta{"tokenizer.json": strings.Replace(smallQwen(t)["newer JSON"]["t/tokenizer.json"].(string), `"content":"!"`,
		`"content":"`+strings.Repeat("!", maxSpecialBytes+1)+`"`, 1)}
	for want, errs := range map[string][]error{
		"over 3000000 values": {gemma(values), qwen(values)},
		"over 256 bytes":      {gemma(long), qwen(long)},
		"over 1048576 tokens": {
			gemma(listed), qwen(listed), gemma(meta{"tokenizer.model": strings.Repeat("\x0a\x00", maxTokens+1)}),
			qwen(meta{"vocab.json": "{}", "merges.txt": strings.Repeat("a\n", maxTokens+1)}),
		},
	} {
		for i, err := range errs {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("case %d: want %q, got %v", i, want, err)
			}
		}
	}
}

// The same texts serve as vocab.json and merges.txt, and as the lists of a GGUF.
func FuzzListedVocabularies(f *testing.F) {
	files := smallQwen(f)["two files"]
	f.Add(files["t/vocab.json"].(string), files["t/merges.txt"].(string), []byte{1, 3, 4})
	f.Fuzz(func(t *testing.T, vocabulary, merges string, kinds []byte) {
		var ids map[string]uint16
		_ = json.Unmarshal([]byte(vocabulary), &ids) // whatever it has
		tokens, numbers := make([]string, len(ids)), make([]float64, len(ids))
		for token, id := range ids {
			tokens[int(id)%len(ids)] = max(token, tokens[int(id)%len(ids)])
		}
		for i := range min(len(kinds), len(ids)) {
			numbers[len(ids)-1-i] = float64(kinds[i])
		}
		for _, files := range []meta{{"vocab.json": vocabulary, "merges.txt": merges}, {
			"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": numbers, "tokenizer.ggml.scores": numbers,
			"tokenizer.ggml.merges": mergeLines(merges),
		}} {
			if b, err := Qwen(&weights.Set{Meta: files}, ""); err == nil && len(b.Encode("ab abc")) > 6 {
				t.Errorf("six bytes give %v", b.Encode("ab abc"))
			}
			if s, err := FromWeights(&weights.Set{Meta: files}); err == nil && len(s.Encode("a")) != 2 {
				t.Errorf("one letter gives %v", s.Encode("a"))
			}
		}
	})
}
