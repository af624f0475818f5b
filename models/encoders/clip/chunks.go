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
	// MaxVectors is the length of the longest textual inversion that a prompt has room for.
	MaxVectors = maxChunks * (ChunkLength - 2)
)

// Vocabulary turns plain text into ids.
type Vocabulary struct {
	Encode     func(text string) []int32
	Start, End int32
}

// Tokenize gives one or more whole chunks, each padded with the end token.
func (v Vocabulary) Tokenize(prompt string) models.Tokens { return v.TokenizeWith(prompt, nil) }

// TokenizeWith is that of models.Inverter. As in AUTOMATIC1111, an inversion that fits in a chunk is never split.
func (v Vocabulary) TokenizeWith(prompt string, inversions []models.Inversion) models.Tokens {
	c := chunker{Vocabulary: v}
	var names []string
	var ids [][]int32 // for each name
	rows := 0
	for _, inversion := range inversions {
		own := make([]int32, inversion.Vectors[0].Dim(0))
		for i := range own {
			rows++
			own[i] = int32(-rows)
		}
		names, ids = append(names, inversion.Names...), append(ids, slices.Repeat([][]int32{own}, len(inversion.Names))...)
	}
	for _, p := range parse(prompt) {
		if p.breaks {
			c.finishChunk()
		}
		at := 0
		for m := range models.Mentions(p.text, names) {
			c.add(v.Encode(p.text[at:m.Start]), p.weight)
			if n := len(ids[m.Name]); n <= ChunkLength-2 && len(c.IDs)%ChunkLength+n > ChunkLength-1 {
				c.finishChunk()
			}
			c.add(ids[m.Name], p.weight)
			at = m.End
		}
		c.add(v.Encode(p.text[at:]), p.weight)
	}
	if len(c.IDs) == 0 {
		c.put(v.Start, 1)
	}
	c.finishChunk()
	if slices.Min(c.IDs) < 0 {
		c.Learned = learnedTables(inversions)
	}
	return c.Tokens
}

func learnedTables(inversions []models.Inversion) (tables []*ggml.Tensor) {
	for encoder, first := range inversions[0].Vectors {
		var values []float32
		for _, inversion := range inversions {
			values = append(values, ggml.Reinterpret[float32](inversion.Vectors[encoder].Data)...)
		}
		tables = append(tables, ggml.Const(values, len(values)/first.Dim(1), first.Dim(1)))
	}
	return tables
}

// chunker lays ids out in chunks.
type chunker struct {
	Vocabulary
	models.Tokens
}

func (c *chunker) put(id int32, weight float32) {
	c.IDs = append(c.IDs, id)
	c.Weights = append(c.Weights, weight)
}

func (c *chunker) finishChunk() {
	for len(c.IDs)%ChunkLength != 0 {
		c.put(c.End, 1)
	}
}

func (c *chunker) add(ids []int32, weight float32) {
	for i, id := range ids {
		if len(c.IDs)%ChunkLength == ChunkLength-1 {
			c.finishChunk()
		}
		if len(c.IDs) == maxChunks*ChunkLength {
			c.Dropped += len(ids) - i
			return
		}
		if len(c.IDs)%ChunkLength == 0 {
			c.put(c.Start, 1)
		}
		c.put(id, weight)
	}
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
