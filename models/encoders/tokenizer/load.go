package tokenizer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/reel/reel/weights"
)

// The kinds of piece in a SentencePiece model, and in a GGUF vocabulary.
const (
	kindUnknown     = 2
	kindControl     = 3
	kindUserDefined = 4
	kindUnused      = 5
)

// FromWeights reads the vocabulary that comes with a text encoder.
func FromWeights(set *weights.Set) (*SentencePiece, error) {
	// Single files have it as a tensor of bytes.
	text := cmp.Or(set.Text("tokenizer.json"), set.Text("tokenizer/tokenizer.json"), string(set.Raw["tokenizer_json"].Data))
	if text != "" {
		return fromJSON(text)
	}
	model := cmp.Or(string(set.Raw["spiece_model"].Data), set.Text("tokenizer.model"), set.Text("tokenizer/tokenizer.model"))
	if model != "" {
		return fromProto([]byte(model))
	}
	s, err := piecesOfGGUF(set)
	if err != nil {
		return nil, err
	}
	if s == nil {
		return nil, errors.New("it has no SentencePiece vocabulary; use Gemma as a GGUF, as ComfyUI's single file, or as a folder with its tokenizer.json")
	}
	return s.complete()
}

// piecesOfGGUF gives nil if the set has no vocabulary.
func piecesOfGGUF(set *weights.Set) (*SentencePiece, error) {
	tokens, _ := set.Meta["tokenizer.ggml.tokens"].([]string)
	scores, _ := set.Meta["tokenizer.ggml.scores"].([]float64)
	kinds, _ := set.Meta["tokenizer.ggml.token_type"].([]float64)
	if len(tokens) == 0 || len(scores) != len(tokens) || len(kinds) != len(tokens) {
		return nil, nil
	}
	if len(tokens) > maxTokens {
		return nil, errTooManyTokens
	}
	s := newSentencePiece(len(tokens))
	for id, text := range tokens {
		s.add(text, int32(id), float32(scores[id]), int(kinds[id]))
	}
	return s, nil
}

func (s *SentencePiece) add(text string, id int32, score float32, kind int) {
	switch kind {
	case kindUnused:
	case kindUnknown, kindControl, kindUserDefined:
		s.addSpecial(text, id)
	default:
		s.pieces[text] = piece{id, score}
	}
}

// addedToken is an entry of a tokenizer.json's added_tokens.
type addedToken struct {
	ID      int32
	Content string
}

// fromJSON reads a Hugging Face tokenizer.json. A converted SentencePiece vocabulary is in order of score, which
// makes its list of merges redundant.
func fromJSON(text string) (*SentencePiece, error) {
	var file struct {
		Added []addedToken `json:"added_tokens"`
		Model struct{ Vocab map[string]int32 }
	}
	if err := readJSON(text, &file); err != nil {
		return nil, fmt.Errorf("its tokenizer.json cannot be read (%w); use Gemma's", err)
	}
	s := newSentencePiece(len(file.Model.Vocab))
	for text, id := range file.Model.Vocab {
		s.pieces[text] = piece{id, -float32(id)}
	}
	for _, added := range file.Added {
		s.addSpecial(added.Content, added.ID)
	}
	return s.complete()
}
