package tokenizer

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights"
)

type meta = map[string]any

func TestBuiltInVocabulariesMatchTransformers(t *testing.T) {
	var cases []struct {
		Prompt     string
		CLIP, Qwen []int32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/bpe.json"))(t), &cases); err != nil || len(cases) == 0 {
		t.Fatal(len(cases), err)
	}
	clip, qwen := testenv.Must(CLIP(&weights.Set{}, ""))(t), testenv.Must(Qwen(&weights.Set{}, ""))(t)
	for _, c := range cases {
		for b, want := range map[*BPE][]int32{clip: c.CLIP, qwen: c.Qwen} {
			if got := b.Encode(c.Prompt); !slices.Equal(got, want) {
				t.Errorf("%s: %q gives %v, not %v", b.dialect.name, c.Prompt, got, want)
			}
		}
	}
	if clip.ID("<|startoftext|>") != 49406 || qwen.ID("</think>") != 151668 || clip.ID("<think>") != -1 {
		t.Error("the special tokens have other ids")
	}
}

// A search for the best merge that took quadratic time would not finish these.
func TestOneLongWord(t *testing.T) {
	qwen := testenv.Must(Qwen(&weights.Set{}, ""))(t)
	for _, unit := range []string{"aaaaaaaa", strings.Repeat(" ", 128)} { // the longest tokens of their kinds
		count := 1 << 18 / len(unit)
		if got := qwen.Encode(strings.Repeat(unit, count)); !slices.Equal(got, slices.Repeat(qwen.Encode(unit), count)) {
			t.Errorf("%d times %q gives %d ids", count, unit, len(got))
		}
	}
}

// smallQwen is one vocabulary in every format. A byte's id is its value, unlike in the built-in one.
func smallQwen(t testing.TB) map[string]meta {
	var tokens []string
	for _, letter := range byteLetters() {
		tokens = append(tokens, string(letter))
	}
	tokens = append(tokens, "ab", "bc", "Ġa")
	ids := map[string]int{}
	for id, token := range tokens {
		ids[token] = id
	}
	text := func(value any) string { return string(testenv.Must(json.Marshal(value))(t)) }
	whole := func(merges any) meta {
		added := []meta{{"id": 260, "content": "<|im_start|>"}, {"id": 261, "content": "<|im_end|>"}, {"id": 0, "content": "!"}}
		return meta{"t/tokenizer.json": text(meta{"added_tokens": added, "model": meta{"vocab": ids, "merges": merges}})}
	}
	merges := []string{"b c", "a b", "Ġ a"}
	return map[string]meta{
		"older JSON": whole(merges),
		"newer JSON": whole([][]string{{"b", "c"}, {"a", "b"}, {"Ġ", "a"}}),
		"two files":  {"t/vocab.json": text(ids), "t/merges.txt": "#version: 0.2\r\nb c\r\na b\r\nĠ a\r\n"},
		"GGUF": {
			"tokenizer.ggml.tokens": append(tokens, "<|endoftext|>", "<|im_start|>", "<|im_end|>"), "tokenizer.ggml.merges": merges,
			"tokenizer.ggml.token_type": append(slices.Repeat([]float64{1}, len(tokens)), kindControl, kindControl, kindUserDefined),
		},
	}
}

func TestEveryFormatOfAVocabulary(t *testing.T) {
	for name, files := range smallQwen(t) {
		b := testenv.Must(Qwen(&weights.Set{Meta: files}, "t/"))(t)
		if got := b.Encode("ab abc!<|im_end|>"); !slices.Equal(got, []int32{256, 258, 257, '!', 261}) {
			t.Errorf("%s gives %v", name, got)
		}
		if _, err := CLIP(&weights.Set{Meta: files}, "t/"); err == nil || !strings.Contains(err.Error(), "not CLIP's") {
			t.Errorf("%s, taken as CLIP's: %v", name, err)
		}
	}
}

func FuzzBPE(f *testing.F) {
	f.Add(smallQwen(f)["newer JSON"]["t/tokenizer.json"].(string), "ab  \xff abc\n<|im_end|>")
	f.Fuzz(func(t *testing.T, file, prompt string) {
		for _, load := range []func(*weights.Set, string) (*BPE, error){CLIP, Qwen} {
			if b, err := load(&weights.Set{Meta: meta{"tokenizer.json": file}}, ""); err == nil {
				if ids := b.Encode(prompt); len(ids) > 3*len(prompt) {
					t.Errorf("%d ids for %d bytes", len(ids), len(prompt))
				}
			}
		}
	})
}
