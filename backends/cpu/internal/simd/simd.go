// Package simd holds the inner loops of the CPU back end: in plain Go, and in assembly written by ./gen.
// The assembly checks no bounds.
package simd

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
)

//go:generate go run ./gen

// TileRows is the height of the block of a matmul that stays in registers.
const TileRows = 6

// Tile multiplies TileRows rows by a packed panel [taps·depth, Width] and stores, or adds, the result in c,
// whose rows lie stride apart. rows [taps, TileRows] points to runs of depth values, so that a convolution
// reads its input where it lies.
type Tile struct {
	Width int
	Run   func(rows []*float32, depth int, panel, c []float32, stride int, add bool)
}

// BF16 multiplies words that hold two values each. It has no tiles unless the CPU is faster that way.
type BF16 struct {
	Tiles []Tile // of the same widths as the Set's
	// Downcast rounds a multiple of 16 values to half as many words. dst may be src.
	Downcast func(dst, src []float32)
}

// RunValues values of a row share a scale, and make a run.
const RunValues = 256

// Integers multiplies runs: of 8 bits with VNNI or Arm's dot products, or of 12 bits, held in 16, with AVX2. A run is
// stored as words: its values, then the scale, then with VNNI -128 times their sum. The functions are nil where F32 is as fast.
type Integers struct {
	Name               string
	Bits, Words, Width int // of a value, of a run, and the columns of a panel
	// Quantize makes a run. VNNI takes weights unsigned, which a flip of 0x80 makes them by exclusive or. The others ignore it.
	Quantize func(dst, src []float32, flip int)
	// Tile adds to c the matmul of TileRows runs and a panel [Words, Width] of runs of weights.
	Tile func(rows []*float32, panel, c []float32, stride int)

	fromCodes func(dst []float32, codes []byte, energy *int32)
}

// Scale is the value of one step in a run that Quantize has made.
func (n *Integers) Scale(run []float32) float32 { return run[n.Words-2] }

// FromCodes makes a run of weights from int8 codes as they are, with a scale of 1. It returns the sum of their squares.
func (n *Integers) FromCodes(dst []float32, codes []byte) float32 {
	energy := &ggml.Reinterpret[int32](dst)[n.Words-1] // a word that weights do not use
	n.fromCodes(dst, codes[:RunValues], energy)
	dst[n.Words-2] = 1
	return float32(*energy)
}

// Binary combines dst, dense [rows, cols], with an operand whose rows lie stride apart.
type Binary func(dst, with []float32, rows, cols, stride int)

// Reduction sets dst[r] from the cols values at src[r·stride], for all of dst.
type Reduction func(dst, src []float32, cols, stride int)

// Set is the inner loops for one instruction set. All counts are at least 1.
type Set struct {
	Name     string
	Tiles    []Tile // widest first
	BF16     BF16
	Integers Integers

	ByValue [ggml.FuncGELU]Binary // the operand has a value for each column
	ByRow   [ggml.FuncGELU]Binary // the operand has one value for each row
	Unary   [ggml.FuncSquare + 1]func(values []float32)

	Sum, SumSquares, Max Reduction

	// RoPE rotates the pairs (x[j], x[j+len(cos)]) into dst.
	RoPE func(dst, x, cos, sin []float32)
	// Filter sets dst[r·dstStride + c] = Σ taps[k]·src[r·srcStride + k·cols + c].
	Filter func(dst, src, taps []float32, rows, cols, dstStride, srcStride int)

	// These take a multiple of 16 values.
	upcastF16, upcastBF16 func(dst []float32, src []byte)
	expand                func(dst []float32, group *blocks.Unpacked)
	// transpose8 sets dst[k·width + r] = src[r·stride + k] for 8 rows and a multiple of 8 columns.
	transpose8 func(dst, src []float32, cols, width, stride int)
	// decoders has the quantized types that go straight from whole blocks to values, without expand.
	decoders [math.MaxUint8 + 1]func(dst []float32, src []byte)

	// rotate16 is Rotate of order 16. butterflies applies the matrix of order 4 to values that lie step apart, 16 or more.
	rotate16    func(values []float32)
	butterflies func(values []float32, step int)
}

// Sets lists the instruction sets that this CPU has, fastest first. The last is plain Go.
func Sets() []*Set { return append(assemblySets(), plainSet()) }

// TileFor picks the tile that covers n columns soonest. A narrower tile spends more time on each column.
func TileFor(tiles []Tile, n int) Tile {
	best, least := tiles[0], 0
	for i, tile := range tiles {
		cost := (n + tile.Width - 1) / tile.Width * tile.Width * (4 + i)
		if i == 0 || cost < least {
			best, least = tile, cost
		}
	}
	return best
}

// Decode converts the first len(dst) values of src, like blocks.Dequantize. group is scratch space.
func (s *Set) Decode(dst []float32, src []byte, t ggml.Type, group *blocks.Unpacked) {
	done := len(dst) &^ 15
	switch {
	case done == 0:
	case t == ggml.F16:
		s.upcastF16(dst[:done], src[:2*done])
	case t == ggml.BF16:
		s.upcastBF16(dst[:done], src[:2*done])
	case t == ggml.I8:
		for i := range group.Scale {
			group.Scale[i], group.Offset[i] = 1, 0
		}
		for at := 0; at < done; at += blocks.UnpackedValues {
			n := copy(group.Level[:], src[at:done])
			s.expand(dst[at:at+n], group)
		}
	case s.decoders[t] != nil:
		s.decoders[t](dst, src[:t.Bytes(len(dst))])
		return
	case t.Quantized():
		for full := t.Bytes(blocks.UnpackedValues); len(dst) > 0; {
			n, size := blocks.UnpackedValues, full
			if len(dst) < n {
				n, size = len(dst), t.Bytes(len(dst))
			}
			blocks.Unpack(t, group, src[:size])
			s.expand(dst[:n], group)
			dst, src = dst[n:], src[size:]
		}
		return
	default:
		done = 0
	}
	if done < len(dst) {
		blocks.Dequantize(t, dst[done:], src[t.Bytes(done):])
	}
}

// Transpose sets dst[k·width + r] = src[r·stride + k] for rows of cols values.
func (s *Set) Transpose(dst, src []float32, rows, cols, width, stride int) {
	fastRows, fastCols := rows&^7, cols&^7
	for r := 0; r < fastRows && fastCols > 0; r += 8 {
		s.transpose8(dst[r:], src[r*stride:], fastCols, width, stride)
	}
	for r := range rows {
		k := 0
		if r < fastRows {
			k = fastCols
		}
		for ; k < cols; k++ {
			dst[k*width+r] = src[r*stride+k]
		}
	}
}

// CanRotate reports whether Rotate takes an order.
func (s *Set) CanRotate(order int) bool { return s.rotate16 != nil && order >= 16 }

// Rotate multiplies each run of order values by the Hadamard matrix of a ggml.Quant's Rotation.
func (s *Set) Rotate(values []float32, order int) {
	s.rotate16(values)
	for step := 16; step < order; step *= 4 {
		s.butterflies(values, step)
	}
}
