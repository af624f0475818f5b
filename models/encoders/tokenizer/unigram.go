package tokenizer

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// unknownPenalty is how far below the rarest piece SentencePiece scores a character that it lacks.
const unknownPenalty = 10

// Unigram is a SentencePiece unigram vocabulary, as T5 and UMT5 have it.
type Unigram struct {
	vocabulary   *SentencePiece
	longest      int // piece, in bytes
	unknownScore float64
	unknown, end int32
	byteIDs      []int32 // of the 256 fall-back pieces, or nil
	normalize    func(string) string
}

// Encode returns the ids of the text, and then that of </s>.
func (u *Unigram) Encode(text string) (ids []int32) {
	plain := 0 // the start of the text after the last special token
	for at := 0; at < len(text); {
		id, length := u.vocabulary.specialAt(text[at:])
		if length == 0 {
			at++
			continue
		}
		ids = append(u.appendWords(ids, text[plain:at]), id)
		at += length
		plain = at
	}
	return append(u.appendWords(ids, text[plain:]), u.end)
}

func (u *Unigram) appendWords(ids []int32, text string) []int32 {
	for word := range strings.FieldsSeq(u.normalize(text)) {
		ids = u.appendWord(ids, spaceMark+strings.TrimPrefix(word, spaceMark))
	}
	return ids
}

// appendWord finds the pieces with the highest total score, by the Viterbi algorithm.
func (u *Unigram) appendWord(ids []int32, word string) []int32 {
	type path struct {
		score float64
		start int // of its last piece
		id    int32
	}
	best := slices.Repeat([]path{{score: math.Inf(-1)}}, len(word)+1) // by the byte at which it ends
	best[0].score = 0
	extend := func(start, end int, id int32, score float64) {
		if score += best[start].score; score > best[end].score || math.IsInf(best[end].score, -1) {
			best[end] = path{score, start, id}
		}
	}
	for start := range word {
		_, size := utf8.DecodeRuneInString(word[start:])
		for end := start + size; end <= min(start+max(u.longest, size), len(word)); end++ {
			if p, ok := u.vocabulary.pieces[word[start:end]]; ok {
				extend(start, end, p.id, float64(p.score))
			} else if end == start+size {
				extend(start, end, u.unknown, u.unknownScore)
			}
		}
	}
	first := len(ids)
	for end := len(word); end > 0; end = best[end].start {
		switch last := best[end]; {
		case last.id == u.unknown && u.byteIDs != nil:
			for _, b := range slices.Backward([]byte(word[last.start:end])) {
				ids = append(ids, u.byteIDs[b])
			}
		case last.id != u.unknown || len(ids) == first || ids[len(ids)-1] != u.unknown: // a run of unknowns is one
			ids = append(ids, last.id)
		}
	}
	slices.Reverse(ids[first:])
	return ids
}

// charsMap is SentencePiece's precompiled normalization: a double-array trie, whose values are offsets of replacements
// that end in a zero byte. The zero value changes nothing.
type charsMap struct{ trie, replacements []byte }

// maxReplaced bounds both a rule's text and its replacement, in bytes. NFKC's longest has 33.
const maxReplaced = 64

func (c charsMap) apply(text string) string {
	var out strings.Builder
	for text != "" {
		replacement, length := c.longestRule(text)
		if length == 0 {
			_, length = utf8.DecodeRuneInString(text)
			replacement = []byte(text[:length])
		}
		out.Write(replacement)
		text = text[length:]
	}
	return out.String()
}

// longestRule gives a length of 0 if no rule starts the text.
func (c charsMap) longestRule(text string) (replacement []byte, length int) {
	const isValue, hasValue, isFar = 1 << 31, 1 << 8, 1 << 9
	unitAt := func(index uint32) uint32 {
		if index >= uint32(len(c.trie)/4) {
			return math.MaxUint32
		}
		return binary.LittleEndian.Uint32(c.trie[4*index:])
	}
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & isFar >> 6) }
	node := offset(unitAt(0))
	for i := range min(len(text), maxReplaced) {
		node ^= uint32(text[i])
		unit := unitAt(node)
		if text[i] == 0 || unit&(isValue|0xff) != uint32(text[i]) {
			break
		}
		node ^= offset(unit)
		if at := int(unitAt(node) &^ isValue); unit&hasValue != 0 && at < len(c.replacements) {
			replacement, _, _ = bytes.Cut(c.replacements[at:min(at+maxReplaced, len(c.replacements))], []byte{0})
			length = i + 1
		}
	}
	return replacement, length
}
