package tokenizer

import (
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of sentencepiece_model.proto that matter.
const (
	modelPiece = 1

	pieceText  = 1
	pieceScore = 2
	pieceKind  = 3
)

var errProto = errors.New("its SentencePiece model is damaged; download it again")

// fromProto reads SentencePiece's own format, that of a tokenizer.model.
func fromProto(data []byte) (*SentencePiece, error) {
	s, err := piecesOfProto(data)
	if err != nil {
		return nil, err
	}
	return s.complete()
}

func piecesOfProto(data []byte) (*SentencePiece, error) {
	count := 0
	fields(data, func(protowire.Number, []byte) bool {
		count++
		return count <= maxTokens
	})
	if count > maxTokens {
		return nil, errTooManyTokens
	}
	s := newSentencePiece(count)
	id := int32(0)
	valid := fields(data, func(number protowire.Number, value []byte) bool {
		if number != modelPiece {
			return true
		}
		var text []byte
		var score uint32
		var kind uint64
		message, _ := protowire.ConsumeBytes(value)
		valid := fields(message, func(number protowire.Number, value []byte) bool {
			length := 0
			switch number {
			case pieceText:
				text, length = protowire.ConsumeBytes(value)
			case pieceScore:
				score, length = protowire.ConsumeFixed32(value)
			case pieceKind:
				kind, length = protowire.ConsumeVarint(value)
			}
			return length >= 0
		})
		s.add(string(text), id, math.Float32frombits(score), int(kind))
		id++
		return valid
	})
	if !valid {
		return nil, errProto
	}
	return s, nil
}

// fields visits the encoded values of a message, and reports whether it and they were all well formed.
func fields(message []byte, visit func(protowire.Number, []byte) bool) bool {
	for len(message) > 0 {
		number, _, length := protowire.ConsumeField(message)
		_, _, tag := protowire.ConsumeTag(message)
		if length < 0 || !visit(number, message[tag:length]) {
			return false
		}
		message = message[length:]
	}
	return true
}
