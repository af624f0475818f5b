package tokenizer

import (
	"cmp"
	"compress/bzip2"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/weights"
)

// CLIP reads the vocabulary that a set has in a folder such as "tokenizer/", or in its GGUF keys. A set without
// one gets the vocabulary that all of OpenAI's and OpenCLIP's models share.
func CLIP(set *weights.Set, folder string) (*BPE, error) { return clip.load(set, folder, builtInCLIP) }

// Qwen is like CLIP, for the vocabulary of Qwen2 and Qwen3.
func Qwen(set *weights.Set, folder string) (*BPE, error) { return qwen.load(set, folder, builtInQwen) }

var builtInCLIP, builtInQwen = sync.OnceValues(clip.builtIn), sync.OnceValues(qwen.builtIn)

// vocabulary is what all the formats hold, with bytes spelled as by byteLetters.
type vocabulary struct {
	ids      map[string]int32
	merges   []string // two tokens with a space between them, in order of rank
	specials map[string]int32
}

func (d *dialect) load(set *weights.Set, folder string, builtIn func() (*BPE, error)) (b *BPE, err error) {
	v := vocabulary{specials: map[string]int32{}}
	tokenizerJSON := set.Text(folder + "tokenizer.json")
	tokens := set.Text(folder + "vocab.json")
	switch {
	case tokenizerJSON != "":
		err = v.readJSON(tokenizerJSON)
	case tokens != "":
		err = v.readPair(tokens, set.Text(folder+"merges.txt"))
	case set.Meta["tokenizer.ggml.tokens"] != nil:
		err = v.readGGUF(set)
	default:
		return builtIn()
	}
	if err == nil {
		b, err = d.build(v)
	}
	if err != nil {
		return nil, fmt.Errorf("its tokenizer is damaged or not %s's (%w)", d.name, err)
	}
	return b, nil
}

func (v *vocabulary) readPair(tokens, merges string) error {
	if max(strings.Count(merges, "\n"), strings.Count(merges, "\r")) > maxTokens {
		return errTooManyTokens
	}
	v.merges = mergeLines(merges)
	return readJSON(tokens, &v.ids)
}

func mergeLines(text string) []string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) > 0 && strings.Contains(lines[0], "#version") {
		return lines[1:]
	}
	return lines
}

func (v *vocabulary) readJSON(text string) error {
	var file struct {
		Added []addedToken `json:"added_tokens"`
		Model struct {
			Vocab  map[string]int32
			Merges []any // "a b" in older files, ["a", "b"] in newer ones
		}
	}
	if err := readJSON(text, &file); err != nil {
		return err
	}
	v.ids = file.Model.Vocab
	for _, merge := range file.Model.Merges {
		if pair, ok := merge.([]any); ok && len(pair) == 2 {
			merge = fmt.Sprint(pair[0], " ", pair[1])
		}
		v.merges = append(v.merges, fmt.Sprint(merge))
	}
	for _, added := range file.Added {
		v.specials[added.Content] = added.ID
	}
	return nil
}

func (v *vocabulary) readGGUF(set *weights.Set) error {
	tokens, _ := set.Meta["tokenizer.ggml.tokens"].([]string)
	if len(tokens) > maxTokens {
		return errTooManyTokens
	}
	kinds, _ := set.Meta["tokenizer.ggml.token_type"].([]float64)
	v.merges, _ = set.Meta["tokenizer.ggml.merges"].([]string)
	v.ids = make(map[string]int32, len(tokens))
	for id, token := range tokens {
		if id < len(kinds) && (kinds[id] == kindControl || kinds[id] == kindUserDefined) {
			v.specials[token] = int32(id)
		} else {
			v.ids[token] = int32(id)
		}
	}
	return nil
}

// builtInList unpacks one of the embedded vocabularies.
func builtInList(name string) (string, error) {
	file, err := assets.Vocabularies.Open("vocabularies/" + name + ".txt.bz2")
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // it was only read
	text, err := io.ReadAll(bzip2.NewReader(file))
	return string(text), err
}

// builtIn builds the vocabulary from an embedded list of merges. Ids go to the bytes in the order of their letters,
// then to the bytes that end a word, then to the merges.
func (d *dialect) builtIn() (*BPE, error) {
	text, err := builtInList(strings.ToLower(d.name))
	if err != nil {
		return nil, err
	}
	v := vocabulary{merges: mergeLines(text), specials: map[string]int32{}}
	v.ids = make(map[string]int32, len(v.merges)+512)
	letters := byteLetters()
	slices.Sort(letters[:])
	for _, suffix := range slices.Compact([]string{"", d.endOfWord}) {
		for _, letter := range letters {
			v.ids[string(letter)+suffix] = int32(len(v.ids))
		}
	}
	for _, merge := range v.merges {
		v.ids[strings.Replace(merge, " ", "", 1)] = int32(len(v.ids))
	}
	return d.build(v)
}

func (d *dialect) build(v vocabulary) (*BPE, error) {
	b := &BPE{dialect: d, merges: make(map[[2]int32]merged, len(v.merges))}
	var missing error
	id := func(token string) int32 {
		id, ok := v.ids[token]
		if !ok && missing == nil {
			missing = fmt.Errorf("it lacks the token %q", token)
		}
		return id
	}
	for i, letter := range byteLetters() {
		b.bytes[0][i] = id(string(letter))
		b.bytes[1][i] = id(string(letter) + d.endOfWord)
	}
	for rank, merge := range v.merges {
		left, right, _ := strings.Cut(merge, " ")
		b.merges[[2]int32{id(left), id(right)}] = merged{int32(rank), id(left + right)}
	}
	b.specials = d.specialsOf(v)
	for _, special := range d.needs {
		if b.ID(special) < 0 {
			id(special) // records that it is missing
		}
	}
	if missing == nil && len(v.merges) == 0 && len(v.ids) > 512+len(b.specials) {
		missing = fmt.Errorf("it has %d tokens and no merges", len(v.ids))
	}
	if err := cmp.Or(missing, checkSpecials(b.specials)); err != nil {
		return nil, err
	}
	patterns := slices.SortedFunc(maps.Keys(b.specials), func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for i, special := range patterns {
		patterns[i] = regexp.QuoteMeta(special)
	}
	var err error
	b.special, err = regexp.Compile(strings.Join(patterns, "|"))
	return b, err
}

// specialsOf returns the special tokens. If the vocabulary names none, the usual ones get the ids after its last.
func (d *dialect) specialsOf(v vocabulary) map[string]int32 {
	// OpenCLIP's folders list "!" because they pad with it. The model was trained with it as ordinary text.
	maps.DeleteFunc(v.specials, func(special string, _ int32) bool { return len(special) < 2 })
	for _, special := range d.specials {
		if id, ok := v.ids[special]; ok {
			v.specials[special] = id
		}
	}
	if len(v.specials) == 0 {
		for i, special := range d.specials {
			v.specials[special] = int32(len(v.ids) + i)
		}
	}
	return v.specials
}
