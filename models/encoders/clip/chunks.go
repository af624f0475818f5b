package clip

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

const (
	// ChunkLength is the number of tokens that an encoder takes at once, with the start and the end token.
	ChunkLength = 77
	maxChunks   = 12
)

// Vocabulary turns plain text into ids.
type Vocabulary struct {
	Encode     func(text string) []int32
	Start, End int32
}

// Tokenize gives one or more whole chunks, each padded with the end token.
func (v Vocabulary) Tokenize(prompt string) (tokens models.Tokens) {
	add := func(id int32, weight float32) {
		tokens.IDs = append(tokens.IDs, id)
		tokens.Weights = append(tokens.Weights, weight)
	}
	finishChunk := func() {
		for len(tokens.IDs)%ChunkLength != 0 {
			add(v.End, 1)
		}
	}
	for _, p := range parse(prompt) {
		if p.breaks {
			finishChunk()
		}
		for _, id := range v.Encode(p.text) {
			if len(tokens.IDs)%ChunkLength == ChunkLength-1 {
				finishChunk()
			}
			if len(tokens.IDs) == maxChunks*ChunkLength {
				tokens.Dropped++
				continue
			}
			if len(tokens.IDs)%ChunkLength == 0 {
				add(v.Start, 1)
			}
			add(id, p.weight)
		}
	}
	if len(tokens.IDs) == 0 {
		add(v.Start, 1)
	}
	finishChunk()
	return tokens
}

// EndOf is the position of a chunk's first end token.
func EndOf(chunk []int32) int { return slices.Index(chunk, chunk[len(chunk)-1]) }

// PadWithZeros pads a chunk as OpenCLIP was trained.
func PadWithZeros(chunk []int32) []int32 {
	padded := slices.Clone(chunk)
	clear(padded[EndOf(chunk)+1:])
	return padded
}

// Weigh applies prompt weighting: it scales each token's hidden state in a chunk [ChunkLength, width]. It does not
// restore the chunk's mean, as AUTOMATIC1111 does by default, because that divides by a sum that can be near 0 or of
// either sign.
func Weigh(states *ggml.Tensor, weights []float32) *ggml.Tensor {
	if !slices.ContainsFunc(weights, func(w float32) bool { return w != 1 }) {
		return states
	}
	return states.Mul(ggml.Const(weights, len(weights), 1))
}
