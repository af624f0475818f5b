package wan

import (
	"html"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/tokenizer"
)

const textTokens = 512

// tokenize keeps the last token, </s>, of a prompt that is too long.
func tokenize(t *tokenizer.Unigram, prompt string) models.Tokens {
	ids := t.Encode(cleaned(prompt))
	dropped := max(len(ids)-textTokens, 0)
	return models.Tokens{IDs: append(ids[:len(ids)-1-dropped], ids[len(ids)-1]), Dropped: dropped}
}

// cleaned does to a prompt what the ftfy library did to the training captions, short of repairing text that was decoded
// in the wrong encoding. It matters for Chinese above all, whose commas become ASCII.
func cleaned(prompt string) string {
	var out strings.Builder
	for _, r := range html.UnescapeString(html.UnescapeString(prompt)) {
		switch {
		case r == 0x2bc || r >= 0x2018 && r <= 0x201b:
			out.WriteByte('\'')
		case r >= 0x201c && r <= 0x201f:
			out.WriteByte('"')
		case r >= 0xff01 && r <= 0xffef, r >= 0xfb00 && r <= 0xfb06, r == 0x132, r == 0x133: // other widths, and ligatures
			out.WriteString(norm.NFKC.String(string(r)))
		case r < ' ' && !strings.ContainsRune("\t\n\f\r", r), r == 0x7f, r >= 0x206a && r <= 0x206f, r == 0xfeff, r >= 0xfff9 && r <= 0xfffc:
		default:
			out.WriteRune(r)
		}
	}
	return strings.Join(strings.Fields(norm.NFC.String(out.String())), " ")
}
