// Package tokenizer turns prompts into the ids that text encoders take.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package tokenizer

import (
	"container/heap"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const spaceMark = "\u2581"

// SentencePiece is a SentencePiece BPE vocabulary with byte fall-back, as Gemma has it.
type SentencePiece struct {
	pieces   map[string]piece // the pieces that merging can produce
	specials map[string]int32 // the special tokens, which are matched before merging
	lengths  [256][]int       // the lengths of the special tokens that start with each byte, in rising order
	bytes    [256]int32
	begin    int32
}

type piece struct {
	id    int32
	score float32
}

func newSentencePiece(size int) *SentencePiece {
	return &SentencePiece{pieces: make(map[string]piece, size), specials: map[string]int32{}}
}

func (s *SentencePiece) addSpecial(text string, id int32) {
	if text == "" {
		return
	}
	text = strings.ReplaceAll(text, " ", spaceMark) // converters spell runs of spaces either way
	s.specials[text] = id
	if at, found := slices.BinarySearch(s.lengths[text[0]], len(text)); !found {
		s.lengths[text[0]] = slices.Insert(s.lengths[text[0]], at, len(text))
	}
}

// complete separates the byte fallback pieces, which merging must not produce, and finds <bos>.
func (s *SentencePiece) complete() (*SentencePiece, error) {
	if err := checkSpecials(s.specials); err != nil {
		return nil, err
	}
	for b := range s.bytes {
		name := fmt.Sprintf("<0x%02X>", b)
		p, ok := s.pieces[name]
		if !ok {
			return nil, fmt.Errorf("the vocabulary lacks %s, so it is not Gemma's", name)
		}
		s.bytes[b] = p.id
		delete(s.pieces, name)
		delete(s.specials, name)
	}
	var ok bool
	s.begin, ok = s.specials["<bos>"]
	if !ok {
		return nil, fmt.Errorf("the vocabulary lacks <bos>, so it is not Gemma's")
	}
	return s, nil
}

// Encode returns <bos> and the ids of the text, without the white space at its ends.
func (s *SentencePiece) Encode(text string) []int32 {
	text = strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || (r >= 0x1c && r <= 0x1f) }) // as Python does
	text = strings.ReplaceAll(text, " ", spaceMark)
	ids := []int32{s.begin}
	plain := 0 // the start of the text after the last special token
	for at := 0; at < len(text); {
		id, length := s.specialAt(text[at:])
		if length == 0 {
			at++
			continue
		}
		ids = append(s.merge(ids, text[plain:at]), id)
		at += length
		plain = at
	}
	return s.merge(ids, text[plain:])
}

// specialAt returns the longest special token at the start of the text, or a length of 0.
func (s *SentencePiece) specialAt(text string) (id int32, length int) {
	for _, n := range slices.Backward(s.lengths[text[0]]) {
		if id, ok := s.specials[text[:min(n, len(text))]]; ok {
			return id, min(n, len(text))
		}
	}
	return 0, 0
}

// merge starts from single characters and keeps joining the neighbors whose union has the best score.
func (s *SentencePiece) merge(ids []int32, text string) []int32 {
	// A symbol is known by the byte at which it starts. end is 0 for one that has been joined to its left.
	end, before := make([]int, len(text)+1), make([]int, len(text)+1)
	for at := 0; at < len(text); at = end[at] {
		_, size := utf8.DecodeRuneInString(text[at:])
		end[at] = at + size
		before[at+size] = at
	}
	var queue candidates
	consider := func(left int) {
		if right := end[left]; right < len(text) {
			if p, ok := s.pieces[text[left:end[right]]]; ok {
				heap.Push(&queue, candidate{p.score, left, right, end[right]})
			}
		}
	}
	for at := 0; at < len(text); at = end[at] {
		consider(at)
	}
	for queue.Len() > 0 {
		c := heap.Pop(&queue).(candidate)
		if end[c.left] != c.right || end[c.right] != c.end {
			continue // one of the two has changed since
		}
		end[c.left] = c.end
		end[c.right] = 0
		before[c.end] = c.left
		consider(c.left)
		if c.left > 0 {
			consider(before[c.left])
		}
	}
	for at := 0; at < len(text); at = end[at] {
		if p, ok := s.pieces[text[at:end[at]]]; ok {
			ids = append(ids, p.id)
			continue
		}
		for _, b := range []byte(text[at:end[at]]) {
			ids = append(ids, s.bytes[b])
		}
	}
	return ids
}

type candidate struct {
	score            float32
	left, right, end int
}

// candidates is a heap with the best score on top, the leftmost on ties.
type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c candidates) Less(i, j int) bool {
	return c[i].score > c[j].score || (c[i].score == c[j].score && c[i].left < c[j].left)
}
func (c *candidates) Push(x any) { *c = append(*c, x.(candidate)) }
func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
