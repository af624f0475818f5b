package clip

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

func TestBracketsGiveWeights(t *testing.T) {
	type p = phrase
	for prompt, want := range map[string][]phrase{
		"":                        nil,
		"plain: text)] BREAKfast": {{text: "plain: text)] BREAKfast", weight: 1}},
		"a (b) [c]":               {p{"a ", 1, false}, p{"b", 1.1, false}, p{" ", 1, false}, p{"c", 1 / 1.1, false}},
		"((a)b:1.5)":              {p{"a", 1.65, false}, p{"b", 1.5, false}},
		"(a: 1,5 )(b:-.5)(c:0)":   {p{"a", 1.5, false}, p{"b", -0.5, false}, p{"c", 0, false}},
		"(a:1.2.3)":               {p{"a:1.2.3", 1.1, false}},
		"(un)(closed":             {p{"unclosed", 1.1, false}},
		"([a)b]":                  {p{"a", 1, false}, p{"b", 1 / 1.1, false}},
		`\(a\) \[\] \\ \x 1:2)`:   {p{`(a) [] \ \x 1:2)`, 1, false}},
		"(a BREAK b)":             {p{"a ", 1.1, false}, p{" b", 1.1, true}},
	} {
		if got := parse(prompt); !slices.EqualFunc(got, want, func(a, b phrase) bool {
			return a.text == b.text && a.breaks == b.breaks && math.Abs(float64(a.weight-b.weight)) < 1e-6
		}) {
			t.Errorf("%q gives %v, not %v", prompt, got, want)
		}
	}
}

const start, end = 1000, 1001

// words gives each word its length as its id.
var words = Vocabulary{Start: start, End: end, Encode: func(text string) (ids []int32) {
	for word := range strings.FieldsSeq(text) {
		ids = append(ids, int32(min(len(word), 999)))
	}
	return ids
}}

func TestPromptsFillWholeChunks(t *testing.T) {
	many := func(n int) string { return strings.Repeat("a ", n) }
	for prompt, want := range map[string]struct {
		lengths []int
		dropped int
	}{
		"":                        {[]int{0}, 0},
		"BREAK a BREAK":           {[]int{1}, 0},
		"a BREAK BREAK a a":       {[]int{1, 2}, 0},
		many(75):                  {[]int{75}, 0},
		many(76):                  {[]int{75, 1}, 0},
		many(75) + "BREAK a":      {[]int{75, 1}, 0},
		many(903) + "BREAK (a a)": {slices.Repeat([]int{75}, 12), 5},
	} {
		var ids []int32
		for _, n := range want.lengths {
			ids = slices.Concat(ids, []int32{start}, slices.Repeat([]int32{1}, n), slices.Repeat([]int32{end}, 76-n))
		}
		if got := words.Tokenize(prompt); !slices.Equal(got.IDs, ids) || got.Dropped != want.dropped {
			t.Errorf("%q gives %v and drops %d", prompt, got.IDs, got.Dropped)
		}
	}
}

func FuzzPrompt(f *testing.F) {
	f.Add(`a ((b:1.5) [c] \( BREAK d`)
	f.Add(strings.Repeat("(", 9000) + "a:" + strings.Repeat("9", 400) + ")b:0)")
	f.Fuzz(func(t *testing.T, prompt string) {
		tokens := words.Tokenize(prompt)
		if n := len(tokens.IDs); n == 0 || n%ChunkLength != 0 || n != len(tokens.Weights) {
			t.Fatalf("%d ids and %d weights", n, len(tokens.Weights))
		}
		for i, weight := range tokens.Weights {
			if !(math.Abs(float64(weight)) <= maxWeight*maxWeight) || (tokens.IDs[i] >= start && weight != 1) {
				t.Fatalf("token %d has the weight %v", tokens.IDs[i], weight)
			}
		}
	})
}

func TestAnInversionStaysInOneChunk(t *testing.T) {
	v := Vocabulary{Start: 1, End: 2, Encode: func(text string) []int32 { return slices.Repeat([]int32{3}, len(strings.Fields(text))) }}
	inversions := []models.Inversion{
		{Names: []string{"one"}, Vectors: []*ggml.Tensor{ggml.Const([]float32{7}, 1, 1)}},
		{Names: []string{"two"}, Vectors: []*ggml.Tensor{ggml.Const([]float32{8, 9}, 2, 1)}},
	}
	for words, at := range map[int]int{73: 74, 74: ChunkLength + 1} {
		tokens := v.TokenizeWith(strings.Repeat("a ", words)+"(two:2)", inversions)
		if !slices.Equal(tokens.IDs[at:][:3], []int32{-2, -3, 2}) || tokens.Weights[at+1] != 2 || tokens.Learned[0].Dim(0) != 3 {
			t.Errorf("after %d words the ids are %v", words, tokens.IDs)
		}
	}
}
