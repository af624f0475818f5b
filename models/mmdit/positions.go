package mmdit

import (
	"math"

	"github.com/reel/reel/ggml"
)

// Position is a token's coordinate on each of Config.Axes. For an image those are its number, the row and the column.
type Position [4]int

// Grid lists the positions of an image's tokens, row by row from the first one's.
func Grid(first Position, rows, columns int) []Position {
	positions := make([]Position, rows*columns)
	for i := range positions {
		positions[i] = first
		positions[i][1] += i / columns
		positions[i][2] += i % columns
	}
	return positions
}

// rope holds the rotary tables, [tokens, 1, head size/2].
type rope struct{ cos, sin *ggml.Tensor }

func (t *Transformer) rope(positions []Position) (r rope) {
	r.cos, r.sin = t.config.RoPE(positions)
	return r
}

// RoPE gives the tables for tokens at those positions.
func (c Config) RoPE(positions []Position) (cos, sin *ggml.Tensor) {
	var axisOf []int
	var frequencies []float64
	for axis, size := range c.Axes {
		for i := 0; i < size; i += 2 {
			axisOf = append(axisOf, axis)
			frequencies = append(frequencies, math.Pow(c.Theta, -float64(i)/float64(size)))
		}
	}
	angles := make([]float32, 0, len(positions)*len(frequencies))
	for _, position := range positions {
		for i, frequency := range frequencies {
			angles = append(angles, float32(float64(position[axisOf[i]])*frequency))
		}
	}
	table := ggml.Const(angles, len(positions), 1, len(frequencies))
	return table.Cos().Autocast(), table.Sin().Autocast()
}

func (r rope) require(tokens int) rope {
	r.cos.Require(r.cos.Dim(0) == tokens, "%d tokens have %d positions", tokens, r.cos.Dim(0))
	return r
}

func (r rope) slice(first, end int) rope {
	return rope{r.cos.Slice(0, first, end), r.sin.Slice(0, first, end)}
}

// Pack makes a token of each 2x2 patch of a latent [rows·columns, channels]. In a token, each channel has its four values.
func Pack(latent *ggml.Tensor, columns int) *ggml.Tensor {
	channels := latent.Dim(1)
	return latent.Reshape(-1, 2, columns/2, 2, channels).Permute(0, 2, 4, 1, 3).Reshape(-1, 4*channels)
}

// Unpack is the inverse of Pack, and takes the same number of columns.
func Unpack(tokens *ggml.Tensor, columns int) *ggml.Tensor {
	channels := tokens.Dim(1) / 4
	return tokens.Reshape(-1, columns/2, channels, 2, 2).Permute(0, 3, 1, 4, 2).Reshape(-1, channels)
}
