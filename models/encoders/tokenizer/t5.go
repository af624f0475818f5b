package tokenizer

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/weights"
)

// T5 reads the vocabulary that a set has in a folder such as "tokenizer_2/", or in its GGUF keys. A set without one gets
// the vocabulary that T5 and T5 v1.1 share.
func T5(set *weights.Set, folder string) (*Unigram, error) {
	switch text := set.Text(folder + "tokenizer.json"); {
	case text != "":
		return unigramFromJSON(text)
	case set.Meta["tokenizer.ggml.tokens"] != nil:
		return UnigramFromWeights(set)
	}
	return builtInT5()
}

// builtInT5 reads the format that assets/vocabularies/README.md describes.
var builtInT5 = sync.OnceValues(func() (*Unigram, error) {
	const specials, sentinels = 3, 100
	text, err := builtInList("t5")
	if err != nil {
		return nil, err
	}
	lines := strings.Split(text, "\n")
	count := len(lines) / 2
	s := newSentencePiece(count)
	var bits uint32
	for id, text := range lines[:count] {
		difference, err := strconv.ParseUint(lines[count+id], 10, 32)
		if err != nil {
			return nil, err
		}
		bits += uint32(difference)
		if id < specials {
			s.addSpecial(text, int32(id))
		} else {
			s.pieces[text] = piece{int32(id), math.Float32frombits(bits)}
		}
	}
	for i := range sentinels {
		s.addSpecial(fmt.Sprintf("<extra_id_%d>", i), int32(count+sentinels-1-i))
	}
	u, err := newUnigram(s, nil, false)
	if err == nil {
		u.normalize = nmtNFKC
	}
	return u, err
})

// nmtNFKC is the normalization of that name in SentencePiece, whose table is larger than the vocabulary. It is NFKC,
// with some characters made spaces and most control characters dropped. The fullwidth tilde stays as it is.
func nmtNFKC(text string) string {
	text = strings.Map(func(r rune) rune {
		switch {
		case strings.ContainsRune("\t\n\f\r\u200b\u200c\u200d\u200e\u200f\u2581\ufeff\ufffd", r):
			return ' '
		case r > 0 && r < ' ', r == 0x7f, r == 0x8f, r == 0x9f:
			return -1
		}
		return r
	}, text)
	parts := strings.Split(text, "\uff5e")
	for i, part := range parts {
		parts[i] = norm.NFKC.String(part)
	}
	return strings.Join(parts, "\uff5e")
}
