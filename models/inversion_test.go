package models

import (
	"slices"
	"strings"
	"testing"
)

var inversionNames = []string{"bad-hands", "bad-hands-5", "<cat-toy>", "Éa", "neg v1.2", ""}

func TestMentions(t *testing.T) {
	for text, want := range map[string][]string{
		"Bad-Hands,bad-hands-5 bad-hands-55":         {"0 Bad-Hands", "1 bad-hands-5", "0 bad-hands"},
		"xbad-hands bad-hands_2 bad-handsé":          nil,
		"a<cat-toy>s, éA. (NEG v1.2:1.1)":            {"2 <cat-toy>", "3 éA", "4 NEG v1.2"},
		"embedding:bad-hands.pt, embedding:x":        {"0 embedding:bad-hands.pt"},
		`Embedding:sd\neg/bad-hands.safetensors a/b`: {`0 Embedding:sd\neg/bad-hands.safetensors`},
	} {
		var got []string
		for m := range Mentions(text, inversionNames) {
			got = append(got, string(rune('0'+m.Name))+" "+text[m.Start:m.End])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q has %q", text, got)
		}
	}
}

func FuzzMentions(f *testing.F) {
	f.Add("embedding:a/éa.pt <cat-toy>bad-hands")
	f.Fuzz(func(t *testing.T, text string) {
		end := 0
		for m := range Mentions(text, inversionNames) {
			if m.Start < end || !strings.Contains(strings.ToLower(text[m.Start:m.End]), strings.ToLower(inversionNames[m.Name])) {
				t.Errorf("%+v after %d", m, end)
			}
			end = m.End
		}
	})
}
