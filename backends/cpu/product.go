package cpu

import (
	"slices"

	"github.com/reel/reel/backends/cpu/internal/simd"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// A task computes one block of a product. It decodes and packs a slab of the weights, which stays in the
// second-level cache while the block's rows pass over it. The inputs are read where they lie.
const (
	blockRows = 128 * simd.TileRows
	blockCols = 128
	slabDepth = 512 // a multiple of every quantised block
)

// product is a matrix product whose rows each consist of several runs of depth values: one for each tap of a
// convolution's kernel.
type product struct {
	taps, depth int // depth counts words
	perWord     int // 1 for F32, 2 for BF16
	// locate sets the pointers [taps, TileRows], of which one row's are given, to the runs from firstTap on,
	// each skipping its first values.
	locate func(pointers []*float32, row, firstTap, skip int)
}

// suitsBF16 leaves out products with so few rows that narrowing the weights would take longer than it saves.
func suitsBF16(set *simd.Set, in *compiler.Instr) bool {
	x := in.In[0]
	return set.BF16.Narrow != nil && (in.Op == ggml.OpMatMul || in.Op == ggml.OpConv) && x.Shape[len(x.Shape)-1]%16 == 0 && in.Out.Shape[0] >= 8
}

// words is a product's input as rows that lie stride words apart, narrowed if the plan allows that.
func (e *executable) words(in *compiler.Instr) (words []float32, stride, perWord int) {
	x, last := &in.In[0], len(in.In[0].Shape)-1
	values, cols := e.floats(x, 0), x.Shape[last]
	if stride = cols; in.Op == ggml.OpMatMul {
		stride = x.Strides[0]
	}
	if !e.plan.RoundsInputs || !suitsBF16(e.workers[0].Set, in) {
		return values, stride, 1
	}
	rows, together := x.Len()/cols, ceilDiv(tilesPerTask*tileValues, cols)
	words = e.packed.sized(x.Len() / 2)
	e.parallel(ceilDiv(rows, together), func(w *worker, task int) {
		for r := task * together; r < min(rows, (task+1)*together); r++ {
			w.BF16.Narrow(words[r*cols/2:], values[r*stride:][:cols])
		}
	})
	return words, cols / 2, 2
}

func (e *executable) matMul(in *compiler.Instr) {
	if in.Quantization != nil && e.matMulIntegers(in) {
		return
	}
	values, stride, perWord := e.words(in)
	e.multiply(in, product{taps: 1, depth: in.Depth() / perWord, perWord: perWord, locate: func(pointers []*float32, row, _, skip int) {
		pointers[0] = &values[row*stride+skip]
	}})
}

var zeroRun [slabDepth]float32

func (e *executable) conv(in *compiler.Instr) {
	x, kernel, window := &in.In[0], in.In[1].Shape[1:4], in.Attr.Window
	values, channels, perWord := e.words(in)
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
	e.multiply(in, product{taps: len(reach), depth: channels, perWord: perWord, locate: locate})
}

func (e *executable) multiply(in *compiler.Instr, p product) {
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

func (w *worker) multiplyBlock(in *compiler.Instr, p *product, block tile) {
	kernel, n := simd.TileFor(w.Tiles, block.cols), p.perWord
	if n == 2 {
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
			w.pack(slab, kernel.Width, &in.In[1], n*p.taps*p.depth, tile{block.col, block.cols, n * (tap*p.depth + skip), n * taps * depth}, n)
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
	w.finishBlock(in, block, sums, stride)
}

func (w *worker) finishBlock(in *compiler.Instr, block tile, sums []float32, stride int) {
	dropPadding(sums, block.rows, block.cols, stride)
	height := tileValues / block.cols
	for r := 0; r < block.rows; r += height {
		t := tile{block.row + r, min(height, block.rows-r), block.col, block.cols}
		w.finish(in, t, sums[r*t.cols:][:t.rows*t.cols])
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
		if matrix.Type == ggml.F32 && perWord == 1 {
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

// toWords narrows values in place, if a word holds two.
func (w *worker) toWords(values []float32, perWord int) {
	if perWord == 2 {
		w.BF16.Narrow(values, values)
	}
}

// dropPadding makes rows that lie stride apart dense.
func dropPadding(values []float32, rows, cols, stride int) {
	for r := 1; r < rows && cols < stride; r++ {
		copy(values[r*cols:][:cols], values[r*stride:])
	}
}
