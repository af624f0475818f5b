package cpu

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/blocks"
	"github.com/reel/reel/ggml/compiler"
)

const (
	tileValues   = 4096 // a tile and its operand stay in the first-level cache
	tilesPerTask = 8
)

// tile is a rectangle of an instruction's output.
type tile struct{ row, rows, col, cols int }

// eachTile computes an output in tiles that are at most maxCols wide. fill sets a tile's values, dense, and
// the instruction's epilogue follows while they are still in the cache.
func (e *executable) eachTile(in *compiler.Instr, maxCols int, fill func(w *worker, t tile, values []float32)) {
	rows, cols := in.Out.Shape[0], in.Out.Shape[1]
	width := min(cols, maxCols)
	height, across := max(1, tileValues/width), ceilDiv(cols, width)
	tiles := ceilDiv(rows, height) * across
	e.parallel(ceilDiv(tiles, tilesPerTask), func(w *worker, task int) {
		for i := task * tilesPerTask; i < min(tiles, (task+1)*tilesPerTask); i++ {
			row, col := i/across*height, i%across*width
			t := tile{row, min(height, rows-row), col, min(width, cols-col)}
			values := w.result.sized(t.rows * t.cols)
			fill(w, t, values)
			w.storeTile(in, t, values)
		}
	})
}

// load reads a tile of v [rows, cols] into dst, taking the rows that index names if it has a block.
func (w *worker) load(dst []float32, v, index *compiler.View, t tile) {
	if index.Buffer == nil && v.Strides[1] == 1 && v.Strides[0] == t.cols {
		w.Decode(dst, w.bytes(v, t.row*t.cols+t.col), v.Type, &w.group)
		return
	}
	for r := range t.rows {
		row, out := t.row+r, dst[r*t.cols:][:t.cols]
		if index.Buffer != nil {
			row = min(max(0, int(ggml.Reinterpret[int32](w.bytes(index, row))[0])), v.Shape[0]-1)
		}
		if v.Strides[1] == 1 {
			w.Decode(out, w.bytes(v, row*v.Strides[0]+t.col), v.Type, &w.group)
			continue
		}
		blocks.Dequantize(v.Type, out[:1], w.bytes(v, row*v.Strides[0]))
		fillWith(out, out[0])
	}
}

var noIndex = &compiler.View{}

func fillWith[T any](dst []T, value T) {
	for i := range dst {
		dst[i] = value
	}
}

// storeTile applies the instruction's epilogue to a tile's values and stores them.
func (w *worker) storeTile(in *compiler.Instr, t tile, values []float32) {
	for i := range in.Epilogue {
		op := &in.Epilogue[i]
		with := &op.Operand
		switch {
		case !op.Func.Binary():
			w.Unary[op.Func](values)
		case with.Buffer == nil:
			w.withConstant(op.Func, values, op.Value)
		case with.Type != ggml.F32 || op.Index.Buffer != nil:
			rows, stride := t.rows, t.cols
			if op.Index.Buffer == nil && with.Strides[0] == 0 { // a bias or a gain: decode it once
				rows, stride = 1, 0
			}
			operand := w.operand.sized(rows * t.cols)
			w.load(operand, with, &op.Index, tile{t.row, rows, t.col, t.cols})
			w.ByValue[op.Func](values, operand, t.rows, t.cols, stride)
		case with.Strides[1] == 0:
			w.ByRow[op.Func](values, w.floats(with, t.row*with.Strides[0]), t.rows, t.cols, with.Strides[0])
		default:
			w.ByValue[op.Func](values, w.floats(with, t.row*with.Strides[0]+t.col), t.rows, t.cols, with.Strides[0])
		}
	}
	run, stride := t.cols, in.Out.Strides[0]
	if run == stride {
		run = len(values)
	}
	for r := range len(values) / run {
		in.Out.Type.Encode(w.bytes(&in.Out, (t.row+r)*stride+t.col), values[r*run:][:run])
	}
}

func (w *worker) withConstant(f ggml.Func, values []float32, constant float32) {
	operand := w.operand.sized(1)
	operand[0] = constant
	w.ByRow[f](values, operand, 1, len(values), 0)
}
