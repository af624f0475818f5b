// Package blocks dequantizes and quantizes weights on the host: GGUF's block formats, and codes that come with a
// ggml.Quant.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package blocks

import "github.com/reel/reel/ggml"

// Dequantize converts the first len(dst) values of src, of any stored type, to float32. len(dst) is a multiple of
// the type's BlockValues.
func Dequantize(t ggml.Type, dst []float32, src []byte) {
	if !t.Quantized() {
		t.Decode(dst, src)
		return
	}
	var group Unpacked
	for at := 0; at < len(dst); at += UnpackedValues {
		n := min(UnpackedValues, len(dst)-at)
		Unpack(t, &group, src[t.Bytes(at):t.Bytes(at+n)])
		group.Expand(dst[at : at+n])
	}
}

// DequantizeWeight gives a weight's true values from number first on, with its Quant applied. Both first and len(dst)
// are multiples of the type's BlockValues and of any Quant.Rotation.
func DequantizeWeight(t *ggml.Tensor, dst []float32, first int) {
	Dequantize(t.Type, dst, t.Data[t.Type.Bytes(first):])
	q := t.Quant
	if q == nil {
		return
	}
	cols := t.Len() / t.Dim(0)
	_, across := q.ScaleGrid(t.Dim(0), cols)
	global := float32(1)
	if q.Global != nil {
		global = valueAt(q.Global, 0)
	}
	for i := 0; i < len(dst); {
		row, col := (first+i)/cols, (first+i)%cols
		scale := global * valueAt(q.Scales, scaleIndex(q, row/q.BlockRows, col/q.BlockCols, across))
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
			dst[i] *= valueAt(q.ColumnScales, (first+i)%cols)
		}
	}
}

func valueAt(t *ggml.Tensor, i int) float32 {
	var value [1]float32
	Dequantize(t.Type, value[:], t.Data[t.Type.Bytes(i):])
	return value[0]
}

// scaleIndex locates a block's scale in a grid that is `across` wide.
func scaleIndex(q *ggml.Quant, row, col, across int) int {
	if !q.Tiled {
		return row*across + col
	}
	_, paddedAcross := ggml.TiledSize(1, across)
	tile := row/ggml.ScaleTileRows*(paddedAcross/ggml.ScaleTileCols) + col/ggml.ScaleTileCols
	return tile*ggml.ScaleTileRows*ggml.ScaleTileCols + row%32*16 + row%ggml.ScaleTileRows/32*ggml.ScaleTileCols + col%ggml.ScaleTileCols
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
