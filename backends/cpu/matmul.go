package cpu

import (
	"slices"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// A task computes one block of a matmul. It decodes and packs a slab of the weights, which stays in the
// second-level cache while the block's rows pass over it. The inputs are read where they lie.
const (
	blockRows = 128 * simd.TileRows
	blockCols = 128
	slabDepth = 512 // a multiple of every quantized block
)

// The kernels multiply 32-bit words, each of which holds one F32 value or two BF16 values.
const (
	f32PerWord  = 1
	bf16PerWord = 2
)

// matMulInput is the left operand of a matmul or a convolution, as rows that lie stride words apart.
type matMulInput struct {
	words           []float32
	stride, perWord int
}

// gemm is a matmul whose rows each consist of several runs of depth words: one for each tap of a convolution's kernel.
type gemm struct {
	taps, depth, perWord int
	// locate fills in one row's entries of pointers [taps, TileRows]: the addresses of its runs from firstTap on, each
	// past its first skip words.
	locate func(pointers []*float32, row, firstTap, skip int)
}

// f32Input is the input where it lies.
func (e *executable) f32Input(in *compiler.Instr) matMulInput {
	x := &in.In[0]
	stride := x.Shape[len(x.Shape)-1]
	if in.Op == ggml.OpMatMul {
		stride = x.Strides[0]
	}
	return matMulInput{e.floats(x, 0), stride, f32PerWord}
}

// bf16Input is a dense copy of the input in BF16.
func (e *executable) bf16Input(in *compiler.Instr) matMulInput {
	x, wide := &in.In[0], e.f32Input(in)
	cols := x.Shape[len(x.Shape)-1]
	rows, rowsPerTask := x.Len()/cols, ceilDiv(tilesPerTask*tileValues, cols)
	words := e.packed.sized(x.Len() / 2)
	e.parallel(ceilDiv(rows, rowsPerTask), func(w *worker, task int) {
		for r := task * rowsPerTask; r < min(rows, (task+1)*rowsPerTask); r++ {
			w.BF16.Downcast(words[r*cols/2:], wide.words[r*wide.stride:][:cols])
		}
	})
	return matMulInput{words, cols / 2, bf16PerWord}
}

// roundsToBF16 reports whether the plan allows BF16 inputs, and this CPU is faster with them.
func (e *executable) roundsToBF16() bool {
	return e.plan.RoundsInputs && e.workers[0].BF16.Downcast != nil
}

// matchBF16MatMul also serves convolutions. With fewer than 8 rows, downcasting the weights takes longer than it saves.
func (e *executable) matchBF16MatMul(in *compiler.Instr) bool {
	x := in.In[0]
	return e.roundsToBF16() && x.Shape[len(x.Shape)-1]%16 == 0 && in.Out.Shape[0] >= 8
}

func (e *executable) f32MatMul(in *compiler.Instr)  { e.matMul(in, e.f32Input(in)) }
func (e *executable) bf16MatMul(in *compiler.Instr) { e.matMul(in, e.bf16Input(in)) }
func (e *executable) f32Conv(in *compiler.Instr)    { e.conv(in, e.f32Input(in)) }
func (e *executable) bf16Conv(in *compiler.Instr)   { e.conv(in, e.bf16Input(in)) }

func (e *executable) matMul(in *compiler.Instr, input matMulInput) {
	locate := func(pointers []*float32, row, _, skip int) {
		pointers[0] = &input.words[row*input.stride+skip]
	}
	e.multiply(in, gemm{taps: 1, depth: in.Depth() / input.perWord, perWord: input.perWord, locate: locate})
}

// zeroRun is what a convolution reads in its padding.
var zeroRun [slabDepth]float32

func (e *executable) conv(in *compiler.Instr, input matMulInput) {
	x, kernel, window := &in.In[0], in.In[1].Shape[1:4], in.Attr.Window
	values, channels := input.words, input.stride
	frames, height, width := x.Shape[0], x.Shape[1], x.Shape[2]
	var reach [][3]int // of each tap, from the output's position
	for tap := range kernel[0] * kernel[1] * kernel[2] {
		at := [3]int{tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]}
		for axis := range at {
			at[axis] = at[axis]*window.Dilation[axis] - window.Before[axis]
		}
		reach = append(reach, at)
	}
	locate := func(pointers []*float32, row, firstTap, skip int) {
		line := row / window.Size[2]
		t0, y0 := line/window.Size[1]*window.Stride[0], line%window.Size[1]*window.Stride[1]
		x0 := row % window.Size[2] * window.Stride[2]
		for i, by := range reach[firstTap:][:ceilDiv(len(pointers), simd.TileRows)] {
			t, y, x := t0+by[0], y0+by[1], x0+by[2]
			if window.RepeatFrames {
				t = min(max(t, 0), frames-1)
			}
			run := &zeroRun[0]
			if uint(t) < uint(frames) && uint(y) < uint(height) && uint(x) < uint(width) {
				run = &values[((t*height+y)*width+x)*channels+skip]
			}
			pointers[i*simd.TileRows] = run
		}
	}
	e.multiply(in, gemm{taps: len(reach), depth: channels, perWord: input.perWord, locate: locate})
}

func (e *executable) multiply(in *compiler.Instr, p gemm) {
	e.eachBlock(in, func(w *worker, block tile) { w.multiplyBlock(in, &p, block) })
}

func (e *executable) eachBlock(in *compiler.Instr, compute func(*worker, tile)) {
	rows, cols := in.Out.Shape[0], in.Out.Shape[1]
	across := ceilDiv(cols, blockCols)
	// Tall blocks pack the weights least often, but every core needs work.
	down := max(ceilDiv(rows, blockRows), min(ceilDiv(2*len(e.workers), across), ceilDiv(rows, blockRows/8)))
	height := roundUp(ceilDiv(rows, down), simd.TileRows)
	e.parallel(ceilDiv(rows, height)*across, func(w *worker, task int) {
		row, col := task/across*height, task%across*blockCols
		compute(w, tile{row, min(height, rows-row), col, min(blockCols, cols-col)})
	})
}

func (w *worker) multiplyBlock(in *compiler.Instr, p *gemm, block tile) {
	kernel, n := simd.TileFor(w.Tiles, block.cols), p.perWord
	if n == bf16PerWord {
		kernel = simd.TileFor(w.BF16.Tiles, block.cols)
	}
	stride := roundUp(block.cols, kernel.Width)
	sums := w.result.sized(roundUp(block.rows, simd.TileRows) * stride)
	slabTaps := max(1, slabDepth/p.depth)
	for tap := 0; tap < p.taps; tap += slabTaps {
		taps := min(slabTaps, p.taps-tap)
		w.pointers = slices.Grow(w.pointers[:0], taps*simd.TileRows)[:taps*simd.TileRows]
		for skip := 0; skip < p.depth; skip += slabDepth {
			depth := min(slabDepth, p.depth-skip)
			slab := w.panels.sized(stride * taps * depth)
			weights := tile{block.col, block.cols, n * (tap*p.depth + skip), n * taps * depth}
			w.pack(slab, kernel.Width, &in.In[1], n*p.taps*p.depth, weights, n)
			for r := 0; r < block.rows; r += simd.TileRows {
				for i := range simd.TileRows { // rows past the end repeat the last, and are dropped later
					p.locate(w.pointers[i:], block.row+min(r+i, block.rows-1), tap, skip)
				}
				for c := 0; c < block.cols; c += kernel.Width {
					kernel.Run(w.pointers, depth, slab[c*taps*depth:], sums[r*stride+c:], stride, tap+skip > 0)
				}
			}
		}
	}
	w.storeBlock(in, block, sums, stride)
}

func (w *worker) storeBlock(in *compiler.Instr, block tile, sums []float32, stride int) {
	dropPadding(sums, block.rows, block.cols, stride)
	height := tileValues / block.cols
	for r := 0; r < block.rows; r += height {
		t := tile{block.row + r, min(height, block.rows-r), block.col, block.cols}
		w.storeTile(in, t, sums[r*t.cols:][:t.rows*t.cols])
	}
}

// pack decodes a tile of a matrix whose rows lie stride apart into panels [t.cols/perWord, width], one for each
// width rows of the tile.
func (w *worker) pack(panels []float32, width int, matrix *compiler.View, stride int, t tile, perWord int) {
	decoded, words := w.input.sized(8*t.cols), t.cols/perWord
	clear(panels[t.rows/width*width*words : roundUp(t.rows, width)*words])
	for r, step := 0, min(8, width); r < t.rows; r += step {
		rows, at := min(step, t.rows-r), (t.row+r)*stride+t.col
		panel := panels[r/width*width*words+r%width:]
		if matrix.Type == ggml.F32 && perWord == f32PerWord {
			w.Transpose(panel, w.floats(matrix, at), rows, t.cols, width, stride)
			continue
		}
		for i := range rows {
			w.Decode(decoded[i*t.cols:][:t.cols], w.bytes(matrix, at+i*stride), matrix.Type, &w.group)
		}
		w.toWords(decoded[:roundUp(rows, 2)*t.cols], perWord)
		w.Transpose(panel, decoded, rows, words, width, words)
	}
}

// toWords downcasts values to BF16 in place, if a word holds two.
func (w *worker) toWords(values []float32, perWord int) {
	if perWord == bf16PerWord {
		w.BF16.Downcast(values, values)
	}
}

// dropPadding makes rows that lie stride apart dense.
func dropPadding(values []float32, rows, cols, stride int) {
	for r := 1; r < rows && cols < stride; r++ {
		copy(values[r*cols:][:cols], values[r*stride:])
	}
}
