package ggml

import "math/bits"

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

// A tile of scales has this many rows and columns.
const tileRows, tileCols = 128, 4

// ScaleGrid gives the rows and columns of scales that a matrix of codes needs, without any padding.
func (q *Quant) ScaleGrid(rows, cols int) (down, across int) {
	return ceilDiv(rows, q.BlockRows), ceilDiv(cols, q.BlockCols)
}

// TiledSize is the padded form of a grid of scales.
func TiledSize(down, across int) (paddedDown, paddedAcross int) {
	return ceilDiv(down, tileRows) * tileRows, ceilDiv(across, tileCols) * tileCols
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// tensors lists those of the descriptor, some of which are nil.
func (q *Quant) tensors() []*Tensor { return []*Tensor{q.Scales, q.Global, q.ColumnScales} }

// Decode gives a weight's true values from the first on, on the host. Both first and len(dst) are multiples of the
// type's BlockValues and of any Quant.Rotation.
func (t *Tensor) Decode(dst []float32, first int) {
	t.Type.Decode(dst, t.Data[t.Type.Bytes(first):])
	q := t.Quant
	if q == nil {
		return
	}
	cols := t.Len() / t.Dim(0)
	_, across := q.ScaleGrid(t.Dim(0), cols)
	global := float32(1)
	if q.Global != nil {
		global = q.Global.valueAt(0)
	}
	for i := 0; i < len(dst); {
		row, col := (first+i)/cols, (first+i)%cols
		scale := global * q.Scales.valueAt(q.scaleIndex(row/q.BlockRows, col/q.BlockCols, across))
		end := min(len(dst), i+q.BlockCols-col%q.BlockCols, i+cols-col)
		for ; i < end; i++ {
			dst[i] *= scale
		}
	}
	if q.Rotation > 0 {
		rotateRuns(dst, q.Rotation)
	}
	if q.ColumnScales != nil {
		for i := range dst {
			dst[i] *= q.ColumnScales.valueAt((first + i) % cols)
		}
	}
}

func (t *Tensor) valueAt(i int) float32 {
	var value [1]float32
	t.Type.Decode(value[:], t.Data[t.Type.Bytes(i):])
	return value[0]
}

// scaleIndex locates a block's scale in a grid that is `across` wide.
func (q *Quant) scaleIndex(row, col, across int) int {
	if !q.Tiled {
		return row*across + col
	}
	tile := row/tileRows*ceilDiv(across, tileCols) + col/tileCols
	return tile*tileRows*tileCols + row%32*16 + row%tileRows/32*tileCols + col%tileCols
}

// rotateRuns multiplies each run of values by the Hadamard matrix of that order, which is a Kronecker power of the
// 4x4 matrix with -1/2 on its antidiagonal and 1/2 elsewhere.
func rotateRuns(values []float32, order int) {
	for step := 1; step < order; step *= 4 {
		for start := 0; start < len(values); start += 4 * step {
			for i := start; i < start+step; i++ {
				a, b, c, d := values[i], values[i+step], values[i+2*step], values[i+3*step]
				half := (a + b + c + d) / 2
				values[i], values[i+step], values[i+2*step], values[i+3*step] = half-d, half-c, half-b, half-a
			}
		}
	}
}

// hadamard is the matrix that rotateRuns applies. BF16 holds its entries exactly.
func hadamard(order int) *Tensor {
	magnitude := 1 / float32(int(1)<<(bits.Len(uint(order))/2))
	values := make([]float32, order*order)
	for i := range values {
		// A factor is negative where the base-4 digits of row and column add up to 3, and so differ in both bits.
		differ := uint(i/order ^ i%order)
		values[i] = magnitude * float32(1-2*(bits.OnesCount(differ&(differ>>1)&0x55555555)%2))
	}
	data := make([]byte, BF16.Bytes(len(values)))
	BF16.Encode(data, values)
	return Weight("", BF16, data, order, order)
}
