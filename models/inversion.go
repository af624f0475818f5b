package models

import (
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/weights"
)

// Inverter is a Model with the setting TextualInversion.
type Inverter interface {
	// ReadInversion's error says why the model cannot take the file.
	ReadInversion(*weights.Set) (Inversion, error)
	// TokenizeWith is Tokenize in which each mention of an inversion stands for its vectors.
	TokenizeWith(prompt string, inversions []Inversion) Tokens
}

// Inversion is a textual inversion: token embeddings that were trained for a word of their own.
type Inversion struct {
	Names   []string       // by which a prompt may mention it
	Vectors []*ggml.Tensor // [tokens, width] for each text encoder
}

// InversionName is the name that an inversion has by its file.
func InversionName(path string) string {
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

// InversionPrefix is what ComfyUI's prompts have before an inversion's name.
const InversionPrefix = "embedding:"

// Mention is where a text has one of some names.
type Mention struct{ Name, Start, End int }

// Mentions finds names as whole words in any letter case, the longest first. As in ComfyUI, a name may have
// InversionPrefix and folders before it, and its file's extension after it.
func Mentions(text string, names []string) iter.Seq[Mention] {
	byName, lengths := map[string]int{}, []int{}
	for i, name := range slices.Backward(names) {
		if name != "" {
			byName[strings.ToLower(name)], lengths = i, append(lengths, len(name))
		}
	}
	slices.Sort(lengths)
	lengths = slices.Compact(lengths)
	nameAt := func(at int) (Mention, bool) {
		for _, n := range slices.Backward(lengths) {
			if at+n > len(text) || splitsWord(text, at+n) {
				continue
			}
			if name, ok := byName[strings.ToLower(text[at:at+n])]; ok {
				return Mention{name, at, at + n}, true
			}
		}
		return Mention{}, false
	}
	return func(yield func(Mention) bool) {
		for at := 0; at < len(text); at++ {
			if !utf8.RuneStart(text[at]) || splitsWord(text, at) {
				continue
			}
			m, found := nameAt(at + prefixLength(text[at:]))
			if !found {
				continue
			}
			m.Start = at
			for _, extension := range []string{".safetensors", ".pt"} {
				if hasPrefixFold(text[m.End:], extension) && !splitsWord(text, m.End+len(extension)) {
					m.End += len(extension)
				}
			}
			if !yield(m) {
				return
			}
			at = m.End - 1
		}
	}
}

// prefixLength is that of any InversionPrefix at the start of a text, with the folders after it.
func prefixLength(text string) int {
	const longestPath = 256
	if !hasPrefixFold(text, InversionPrefix) {
		return 0
	}
	path := text[len(InversionPrefix):min(len(text), longestPath)]
	if end := strings.IndexAny(path, " ,\n"); end >= 0 {
		path = path[:end]
	}
	return len(InversionPrefix) + strings.LastIndexAny(path, `/\`) + 1
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

// splitsWord reports whether a position lies between two characters of one word.
func splitsWord(text string, at int) bool {
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' }
	return inWord(utf8.DecodeLastRuneInString(text[:at])) && inWord(utf8.DecodeRuneInString(text[at:]))
}
