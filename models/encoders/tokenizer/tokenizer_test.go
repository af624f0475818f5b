package tokenizer

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/internal/seeded"
	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights"
)

func readVocabulary(t testing.TB, path string) *SentencePiece {
	return testenv.Must(fromJSON(string(testenv.Must(os.ReadFile(path))(t))))(t)
}

func checkCases(t *testing.T, s *SentencePiece, path string) {
	var cases []struct {
		Prompt string
		IDs    []int32
	}
	if err := json.Unmarshal(testenv.Must(os.ReadFile(path))(t), &cases); err != nil || len(cases) == 0 {
		t.Fatal(len(cases), err)
	}
	for _, c := range cases {
		for _, prompt := range []string{c.Prompt, "\u00a0\x1c \n" + c.Prompt + "\t\u3000"} {
			if got := s.Encode(prompt); !slices.Equal(got, c.IDs) {
				t.Errorf("%q gives %v, not %v", prompt, got, c.IDs)
			}
		}
	}
}

func TestMatchesSentencePiece(t *testing.T) {
	set := seeded.Read(t, "testdata/vocabulary.gguf")
	checkCases(t, testenv.Must(FromWeights(set))(t), "testdata/cases.json")
	checkCases(t, readVocabulary(t, "testdata/tokenizer.json"), "testdata/cases.json")
}

func TestModelFileMatchesSentencePiece(t *testing.T) {
	model := testenv.Must(os.ReadFile("testdata/tokenizer.model"))(t)
	for _, set := range []*weights.Set{
		{Raw: map[string]weights.Raw{"spiece_model": {Data: model}}}, {Meta: map[string]any{"tokenizer.model": string(model)}},
	} {
		checkCases(t, testenv.Must(FromWeights(set))(t), "testdata/cases.json")
	}
	if _, err := fromProto(model[:len(model)-1]); err == nil {
		t.Error("a model that is cut off was read")
	}
}

func FuzzFromProto(f *testing.F) {
	f.Add(testenv.Must(os.ReadFile("testdata/tokenizer.model"))(f))
	f.Fuzz(func(t *testing.T, model []byte) {
		if s, err := fromProto(model); err == nil && len(s.Encode("a")) != 2 {
			t.Errorf("one letter gives %v", s.Encode("a"))
		}
	})
}

func TestTypedControlPiecesAreMatchedWhole(t *testing.T) {
	if got := readVocabulary(t, "testdata/tokenizer.json").Encode("<eos><pad><unk><bos>"); !slices.Equal(got, []int32{2, 1, 0, 3, 2}) {
		t.Errorf("got %v", got)
	}
}

func FuzzEncode(f *testing.F) {
	f.Add(testenv.Must(os.ReadFile("testdata/tokenizer.json"))(f), "a  red\xff fox<b>")
	f.Fuzz(func(t *testing.T, vocabulary []byte, prompt string) {
		if s, err := fromJSON(string(vocabulary)); err == nil {
			if ids := s.Encode(prompt); len(ids) > 1+3*len(prompt) {
				t.Errorf("%d ids for %d bytes", len(ids), len(prompt))
			}
		}
	})
}
