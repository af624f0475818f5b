package tokenizer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/reel/reel/weights"
)

// maxPieceBytes bounds the work at each place of a prompt. SentencePiece's pieces have up to 16 characters.
const maxPieceBytes = 256

// UnigramFromWeights reads the vocabulary that comes with a T5.
func UnigramFromWeights(set *weights.Set) (*Unigram, error) {
	if text := cmp.Or(set.Text("tokenizer.json"), set.Text("tokenizer/tokenizer.json")); text != "" {
		return unigramFromJSON(text)
	}
	if model := set.Raw["spiece_model"].Data; model != nil {
		return unigramFromProto(model)
	}
	s, err := piecesOfGGUF(set)
	if err != nil {
		return nil, err
	}
	if s == nil {
		return nil, errors.New("it has no vocabulary; use the text encoder as a GGUF, as ComfyUI's single file, or as a folder with its tokenizer.json")
	}
	numbers, _ := set.Meta["tokenizer.ggml.precompiled_charsmap"].([]float64)
	rules := make([]byte, len(numbers))
	for i, number := range numbers {
		rules[i] = byte(number)
	}
	return newUnigram(s, rules, true)
}

func unigramFromProto(data []byte) (*Unigram, error) {
	const modelNormalizer, normalizerCharsMap = 3, 2
	s, err := piecesOfProto(data)
	if err != nil {
		return nil, err
	}
	field := func(message []byte, wanted protowire.Number) (found []byte) {
		fields(message, func(number protowire.Number, value []byte) bool {
			if number == wanted {
				found, _ = protowire.ConsumeBytes(value)
			}
			return true
		})
		return found
	}
	return newUnigram(s, field(field(data, modelNormalizer), normalizerCharsMap), true)
}

func unigramFromJSON(text string) (*Unigram, error) {
	type normalizer struct {
		CharsMap []byte `json:"precompiled_charsmap"`
	}
	var file struct {
		Added      []addedToken `json:"added_tokens"`
		Normalizer struct {
			normalizer
			Normalizers []normalizer
		}
		Model struct {
			Vocab        [][2]any // a piece and its score
			ByteFallback bool     `json:"byte_fallback"`
		}
	}
	if err := readJSON(text, &file); err != nil {
		return nil, fmt.Errorf("its tokenizer.json cannot be read (%w); use that of a T5", err)
	}
	s := newSentencePiece(len(file.Model.Vocab))
	for id, entry := range file.Model.Vocab {
		text, _ := entry[0].(string)
		score, _ := entry[1].(float64)
		s.pieces[text] = piece{int32(id), float32(score)}
	}
	for _, added := range file.Added {
		s.addSpecial(added.Content, added.ID)
	}
	rules := file.Normalizer.CharsMap
	for _, step := range file.Normalizer.Normalizers {
		if step.CharsMap != nil {
			rules = step.CharsMap
		}
	}
	return newUnigram(s, rules, file.Model.ByteFallback)
}

// newUnigram falls back on bytes if it may, and the vocabulary has a piece for each.
func newUnigram(s *SentencePiece, rules []byte, mayUseBytes bool) (*Unigram, error) {
	u := &Unigram{vocabulary: s, normalize: charsMap{}.apply}
	var hasUnknown, hasEnd bool
	u.unknown, hasUnknown = s.specials["<unk>"]
	u.end, hasEnd = s.specials["</s>"]
	if !hasUnknown || !hasEnd {
		return nil, errors.New("the vocabulary lacks <unk> or </s>, so it is not a T5's")
	}
	for b := range 256 {
		name := fmt.Sprintf("<0x%02X>", b)
		if p, ok := s.pieces[name]; ok && mayUseBytes {
			u.byteIDs = append(u.byteIDs, p.id)
			delete(s.pieces, name)
		}
	}
	if len(u.byteIDs) < 256 {
		u.byteIDs = nil
	}
	for text, p := range s.pieces {
		u.longest = max(u.longest, min(len(text), maxPieceBytes))
		u.unknownScore = min(u.unknownScore, float64(p.score)-unknownPenalty)
	}
	if len(rules) > 0 {
		if len(rules) < 4 || uint64(binary.LittleEndian.Uint32(rules)) > uint64(len(rules)-4) {
			return nil, errProto
		}
		own := append([]byte(nil), rules[4:]...) // the file's bytes are mapped
		size := binary.LittleEndian.Uint32(rules)
		u.normalize = charsMap{own[:size], own[size:]}.apply
	}
	return u, checkSpecials(s.specials)
}
