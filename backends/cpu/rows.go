package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
)

// The ops in this file make one pass over memory.

const wholeRows = math.MaxInt

func (e *executable) elementwise(in *compiler.Instr) {
	e.eachTile(in, tileValues, func(w *worker, t tile, values []float32) { w.load(values, &in.In[0], noIndex, t) })
}

// matchAllRows takes an OpRows without an index, which only dequantizes.
func (*executable) matchAllRows(in *compiler.Instr) bool { return len(in.In) == 1 }

func (e *executable) lookup(in *compiler.Instr) {
	table, index := &in.In[0], ggml.Reinterpret[int32](e.bytes(&in.In[1], 0))
	last := cmp.Or(in.TableRows, table.Shape[0]) - 1
	e.eachTile(in, tileValues, func(w *worker, t tile, values []float32) {
		for r := range t.rows {
			out := values[r*t.cols:][:t.cols]
			row := min(max(0, int(index[t.row+r])), last) - in.Attr.Start
			if row >= 0 && row < table.Shape[0] {
				w.load(out, table, noIndex, tile{row, 1, t.col, t.cols})
			} else {
				clear(out)
			}
		}
	})
}

// reduce sums each tile in F32, and the tiles of a long row in F64.
func (e *executable) reduce(in *compiler.Instr) {
	src, out := &in.In[0], e.floats(&in.Out, 0)
	rows, cols := src.Shape[0], src.Shape[1]
	width := min(cols, tileValues)
	height, across := tileValues/width, ceilDiv(cols, width)
	sums := out
	if across > 1 {
		sums = e.packed.sized(rows * across)
	}
	e.parallel(ceilDiv(rows, height)*across, func(w *worker, i int) {
		row, col := i/across*height, i%across*width
		t := tile{row, min(height, rows-row), col, min(width, cols-col)}
		values := w.result.sized(t.rows * t.cols)
		w.load(values, src, noIndex, t)
		w.Sum(sums[row*across+i%across:][:t.rows], values, t.cols, t.cols)
	})
	for r := range rows {
		total := 0.0
		for _, sum := range sums[r*across:][:across] {
			total += float64(sum)
		}
		out[r] = float32(total) * in.Attr.Value
	}
}

// condense takes the means of columns as a filter with equal taps.
func (e *executable) condense(in *compiler.Instr) {
	x := in.In[0]
	bands, n, cols := x.Shape[0], x.Shape[1], x.Shape[2]
	x.Strides = x.Strides[1:]
	taps, width := slices.Repeat([]float32{1 / float32(n)}, n), min(cols, max(64, tilesPerTask*tileValues/n))
	across := ceilDiv(cols, width)
	e.parallel(bands*across, func(w *worker, task int) {
		band, col := task/across, task%across*width
		t := tile{band * n, n, col, min(width, cols-col)}
		values, first := w.result.sized(n*t.cols), w.input.sized(t.cols)
		w.load(values, &x, noIndex, t)
		copy(first, values)
		low, high := e.floats(&in.Out, 2*band*cols+col)[:t.cols], e.floats(&in.Out, (2*band+1)*cols+col)[:t.cols]
		w.ByValue[ggml.FuncSub](values, first, n, t.cols, 0) // so that a large mean costs no digits
		w.Filter(low, values, taps, 1, t.cols, 0, 0)
		w.ByValue[ggml.FuncSub](values, low, n, t.cols, 0)
		w.Unary[ggml.FuncSquare](values)
		w.Filter(high, values, taps, 1, t.cols, 0, 0)
		w.Unary[ggml.FuncSqrt](high)
		for c, deviation := range high {
			low[c], high[c] = first[c]+(low[c]-deviation), first[c]+(low[c]+deviation)
		}
	})
}

func (e *executable) norm(in *compiler.Instr) {
	e.eachTile(in, wholeRows, func(w *worker, t tile, values []float32) {
		w.load(values, &in.In[0], noIndex, t)
		perRow, n := w.perRow.sized(t.rows), float32(t.cols)
		if in.Attr.Center {
			w.Sum(perRow, values, t.cols, t.cols)
			w.withConstant(ggml.FuncDiv, perRow, n)
			w.ByRow[ggml.FuncSub](values, perRow, t.rows, t.cols, 1)
		}
		w.SumSquares(perRow, values, t.cols, t.cols)
		for r, squares := range perRow {
			perRow[r] = 1 / float32(math.Sqrt(float64(squares/n+in.Attr.Value)))
		}
		w.ByRow[ggml.FuncMul](values, perRow, t.rows, t.cols, 1)
	})
}

func (e *executable) rope(in *compiler.Instr) {
	x, cos, sin := &in.In[0], &in.In[1], &in.In[2]
	sharing, half := x.Shape[1]/cos.Shape[1], cos.Shape[2] // heads that share a row of the tables
	e.eachTile(in, wholeRows, func(w *worker, t tile, values []float32) {
		w.Decode(values, w.bytes(x, t.row*t.cols), x.Type, &w.group)
		first, last := t.row/sharing, (t.row+t.rows-1)/sharing
		n := (last - first + 1) * half
		tables := w.input.sized(2 * n)
		w.Decode(tables[:n], w.bytes(cos, first*half), cos.Type, &w.group)
		w.Decode(tables[n:], w.bytes(sin, first*half), sin.Type, &w.group)
		for r := range t.rows {
			head, at := values[r*t.cols:], ((t.row+r)/sharing-first)*half
			if in.Attr.Interleaved {
				rotatePairs(head, tables[at:][:half], tables[n+at:])
			} else {
				w.RoPE(head, head, tables[at:][:half], tables[n+at:])
			}
		}
	})
}

func rotatePairs(head, cos, sin []float32) {
	for j, c := range cos {
		a, b := head[2*j], head[2*j+1]
		head[2*j], head[2*j+1] = a*c-b*sin[j], b*c+a*sin[j]
	}
}

// filter treats every Up-th output together: those meet the same taps, Down input samples further on.
func (e *executable) filter(in *compiler.Instr) {
	x, rate := &in.In[0], in.Attr.Rate
	taps := e.floats(&in.In[1], 0)[:in.In[1].Len()]
	// sample is the first input sample at or after a position at the raised rate, which may be negative.
	bias := max(rate.Before, 0)
	sample := func(position int) int { return ceilDiv(position+bias*rate.Up, rate.Up) - bias }
	e.eachTile(in, tileValues/32, func(w *worker, t tile, values []float32) {
		first := sample(t.row*rate.Down - rate.Before)
		end := sample((t.row+t.rows-1)*rate.Down - rate.Before + len(taps))
		input := w.input.sized((end - first) * t.cols)
		for at := first; at < end; {
			rows := 1
			if at >= 0 && at < x.Shape[0] {
				rows = min(end, x.Shape[0]) - at
			}
			from := tile{min(max(at, 0), x.Shape[0]-1), rows, t.col, t.cols}
			w.load(input[(at-first)*t.cols:][:rows*t.cols], x, noIndex, from)
			at += rows
		}
		clear(values)
		for r := range min(rate.Up, t.rows) {
			position := (t.row+r)*rate.Down - rate.Before
			phase := w.perRow.sized(len(taps))[:0]
			for k := sample(position)*rate.Up - position; k < len(taps); k += rate.Up {
				phase = append(phase, taps[k])
			}
			if len(phase) > 0 {
				w.Filter(values[r*t.cols:], input[(sample(position)-first)*t.cols:], phase,
					ceilDiv(t.rows-r, rate.Up), t.cols, rate.Up*t.cols, rate.Down*t.cols)
			}
		}
	})
}

// matchRotation takes a matmul whose weight is a Hadamard matrix, unless it has been split to some of its columns.
func (e *executable) matchRotation(in *compiler.Instr) bool {
	return in.Out.Shape[1] == in.Attr.Rotation && e.workers[0].CanRotate(in.Attr.Rotation)
}

func (e *executable) rotation(in *compiler.Instr) {
	e.eachTile(in, wholeRows, func(w *worker, t tile, values []float32) {
		w.load(values, &in.In[0], noIndex, t)
		w.Rotate(values, in.Attr.Rotation)
	})
}
