package ggml

// Quant describes a weight whose Data holds codes, with the scales in tensors of their own, as in ComfyUI's FP8, int8,
// NVFP4 and MXFP8 layers. Every op sees the true values:
//
//	(code · its block's scale · Global), rotated, · its column's ColumnScales
//
// The weight counts as a matrix of Dim(0) rows. All tensors here are plain weights.
type Quant struct {
	// Scales has one value for each block of BlockRows x BlockCols codes, row by row unless Tiled. The last block of
	// a row or a column may be partial.
	Scales               *Tensor
	BlockRows, BlockCols int
	// Tiled says that the scales lie as cuBLAS wants them: in tiles of 128 x 4, padded to whole tiles.
	Tiled bool
	// Global, unless nil, is one more scale for all values.
	Global *Tensor
	// Rotation, unless 0, is a power of four. Each run of that many values in a row is multiplied by the regular
	// Hadamard matrix of that order, which is its own inverse. ComfyUI calls this convrot.
	Rotation int
	// ColumnScales, unless nil, has a value for each column: a smoothing that was meant for the layer's input.
	ColumnScales *Tensor
}

// A tile of Quant.Tiled scales has this many rows and columns.
const ScaleTileRows, ScaleTileCols = 128, 4

// ScaleGrid gives the rows and columns of scales that a matrix of codes needs, without any padding.
func (q *Quant) ScaleGrid(rows, cols int) (down, across int) {
	return ceilDiv(rows, q.BlockRows), ceilDiv(cols, q.BlockCols)
}

// TiledSize is the padded form of a grid of scales.
func TiledSize(down, across int) (paddedDown, paddedAcross int) {
	return ceilDiv(down, ScaleTileRows) * ScaleTileRows, ceilDiv(across, ScaleTileCols) * ScaleTileCols
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// tensors lists those of the descriptor, some of which are nil.
func (q *Quant) tensors() []*Tensor { return []*Tensor{q.Scales, q.Global, q.ColumnScales} }
