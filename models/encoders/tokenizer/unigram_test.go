package tokenizer

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/reel/reel/internal/testenv"
	"github.com/reel/reel/weights"
)

// tools/trained_encoders.py writes the vocabulary and the ids.
func TestUnigramMatchesSentencePiece(t *testing.T) {
	var cases map[string][]int32
	if err := json.Unmarshal(testenv.Must(os.ReadFile("testdata/unigram.json"))(t), &cases); err != nil {
		t.Fatal(err)
	}
	model := testenv.Must(os.ReadFile("testdata/unigram.model"))(t)
	u := testenv.Must(UnigramFromWeights(&weights.Set{Raw: map[string]weights.Raw{"spiece_model": {Data: model}}}))(t)
	for prompt, want := range cases {
		if got := u.Encode(prompt); !slices.Equal(got, want) {
			t.Errorf("%q gives %v, not %v", prompt, got, want)
		}
	}
}

func FuzzUnigram(f *testing.F) {
	f.Add(testenv.Must(os.ReadFile("testdata/unigram.model"))(f), "the\xff fox</s>")
	f.Add([]byte(`{"added_tokens":[{"id":0,"content":"<unk>"},{"id":1,"content":"</s>"}],"model":{"vocab":[["a",-1]]},
		"normalizer":{"precompiled_charsmap":"DAAAAACAAQBhDQAAAAAAgGIA"}}`), "ab a")
	f.Fuzz(func(t *testing.T, file []byte, prompt string) {
		u, err := unigramFromProto(file)
		if err != nil {
			if u, err = unigramFromJSON(string(file)); err != nil {
				return
			}
		}
		if ids := u.Encode(prompt); ids[len(ids)-1] != u.end || len(ids) > 1+4*maxReplaced*len(prompt) {
			t.Errorf("%q gives %v", prompt, ids)
		}
	})
}
