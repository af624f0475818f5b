package tokenizer

import (
	"container/heap"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// BPE is a byte-level BPE vocabulary, as CLIP and Qwen have it.
type BPE struct {
	dialect  *dialect
	bytes    [2][256]int32 // the id of each byte: inside a word, and at its end
	merges   map[[2]int32]merged
	specials map[string]int32
	special  *regexp.Regexp // matches any special token
}

type merged struct{ rank, id int32 }

// dialect holds the pre-tokenizer and the normalizer of a kind of vocabulary. Its files omit them, or state them in a
// form that only their own library reads.
type dialect struct {
	name      string
	endOfWord string
	specials  []string // in the order of their ids, which follow those of the merges
	needs     []string // the specials that a vocabulary of this kind cannot lack
	normalize func(string) string
	// word matches at the start of a text. Group 1 is the word, and is unset where the match is to be skipped. Group 2
	// is a run of spaces, whose last space belongs to the next word.
	word *regexp.Regexp
}

// wordPattern compiles a pattern in which ␣ stands for Unicode's white space characters.
func wordPattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile(strings.ReplaceAll(pattern, "␣", `\t-\r\x{85}\p{Z}`))
}

var clip = &dialect{
	name: "CLIP", endOfWord: "</w>",
	specials: []string{"<|startoftext|>", "<|endoftext|>"}, needs: []string{"<|startoftext|>", "<|endoftext|>"},
	normalize: func(text string) string { // İ is the one letter whose lower case is two
		return strings.ToLower(strings.ReplaceAll(norm.NFC.String(text), "İ", "i\u0307"))
	},
	word: wordPattern(`^(?:('(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^␣\p{L}\p{N}]+)|[␣]+)`),
}

var qwen = &dialect{
	name: "Qwen",
	specials: strings.Fields(`<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|>
		<|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>
		<tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|>
		<tool_response> </tool_response> <think> </think>`),
	needs:     []string{"<|im_start|>", "<|im_end|>"},
	normalize: norm.NFC.String,
	word: wordPattern(`^((?i:'(?:[stmd]|re|ve|ll))|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^␣\p{L}\p{N}]+[\r\n]*|` +
		`[␣]*[\r\n]+|([␣]+))`),
}

// ID returns the id of a special token such as <|endoftext|>, or -1.
func (b *BPE) ID(special string) int32 {
	if id, ok := b.specials[special]; ok {
		return id
	}
	return -1
}

// Encode returns the ids of the text, without start or end tokens. A special token that is spelled out in it gets its
// own id.
func (b *BPE) Encode(text string) (ids []int32) {
	at := 0
	for _, found := range b.special.FindAllStringIndex(text, -1) {
		ids = b.appendPlain(ids, text[at:found[0]])
		ids = append(ids, b.specials[text[found[0]:found[1]]])
		at = found[1]
	}
	return b.appendPlain(ids, text[at:])
}

func (b *BPE) appendPlain(ids []int32, text string) []int32 {
	text = b.dialect.normalize(text)
	for text != "" {
		groups := b.dialect.word.FindStringSubmatchIndex(text)
		end := groups[1]
		isSpaces := len(groups) > 4 && groups[4] == 0
		if isSpaces && end < len(text) {
			if _, last := utf8.DecodeLastRuneInString(text[:end]); last < end {
				end -= last
			}
		}
		if groups[2] == 0 {
			ids = b.appendWord(ids, text[:end])
		}
		text = text[end:]
	}
	return ids
}

// appendWord starts from single bytes and keeps applying the merge of the lowest rank.
func (b *BPE) appendWord(ids []int32, word string) []int32 {
	// A symbol is known by the byte at which it starts. Its end is 0 once it has been joined to its left.
	type symbol struct {
		id          int32
		before, end int
	}
	symbols := make([]symbol, len(word)+1)
	for at := range len(word) {
		symbols[at] = symbol{b.bytes[(at+1)/len(word)][word[at]], at - 1, at + 1}
	}
	var queue candidates
	pair := func(left int) [2]int32 { return [2]int32{symbols[left].id, symbols[symbols[left].end].id} }
	offer := func(left int) {
		if left < 0 || symbols[left].end == len(word) {
			return
		}
		if m, ok := b.merges[pair(left)]; ok {
			right := symbols[left].end
			heap.Push(&queue, candidate{-float32(m.rank), left, right, symbols[right].end})
		}
	}
	for at := range len(word) {
		offer(at)
	}
	for len(queue) > 0 {
		c := heap.Pop(&queue).(candidate)
		if symbols[c.left].end != c.right || symbols[c.right].end != c.end {
			continue // one of the two has been merged since
		}
		symbols[c.left].id = b.merges[pair(c.left)].id
		symbols[c.left].end = c.end
		symbols[c.right].end = 0
		symbols[c.end].before = c.left
		offer(symbols[c.left].before)
		offer(c.left)
	}
	for at := 0; at < len(word); at = symbols[at].end {
		ids = append(ids, symbols[at].id)
	}
	return ids
}

// byteLetters gives the letter that stands for each byte in a vocabulary's files: a visible one stands for itself,
// and the others take the letters from U+0100 on.
func byteLetters() (letters [256]rune) {
	next := rune(0x100)
	for b := range rune(256) {
		letters[b] = b
		if b == ' ' || !unicode.IsPrint(b) {
			letters[b] = next
			next++
		}
	}
	return letters
}
