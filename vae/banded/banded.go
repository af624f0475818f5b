// Package banded runs the convolutional network of an image in bands of rows, with the result that it has on the whole.
//
// A pass takes bands from top to bottom through the layers, each of which carries its last rows into the next band. A
// group norm needs a pass of its own before anything can follow it. Passes start from the last feature map that the
// budget has room to hold, so less memory costs more computing, and changes nothing else.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package banded

import (
	"iter"
	"slices"

	"github.com/reel/reel/ggml"
)

// Budget limits the memory of a network, in values.
type Budget struct {
	band int // of the largest activation in one band
	held int // of the feature maps that last from pass to pass
}

// BudgetFor turns a codec's chunkValues, unless that is 0, into a budget of about 48 times as many values. largest is the
// size of the network's largest feature map. joined is that of one that must be Joined, or 0: the budget always has room
// to hold another like it.
func BudgetFor(chunkValues, largest, joined int) Budget {
	if chunkValues == 0 || largest <= 16*chunkValues {
		const unlimited = 1 << 40
		return Budget{band: unlimited, held: unlimited}
	}
	// A larger band is no faster. One that is small beside the joined map saves little, and makes the graph long.
	const largestBand = 1 << 26
	return Budget{band: max(min(4*chunkValues, largestBand), joined/8), held: max(32*chunkValues, joined)}
}

// Map is a feature map [1, Rows, Columns, Channels], as the way to compute it.
type Map struct {
	Rows, Columns, Channels int

	budget    Budget
	rowValues int // that one row takes in the largest activation since the last held map
	source    int // the values of the held map that a pass starts from
	open      func(pass) reader
	whole     *ggml.Tensor // unless nil, all of it
}

// reader builds a range of a map's rows. Each range starts where the last one ended, or for a map that is Carried or
// held, up to carriedRows before that.
type reader func(from, to int) *ggml.Tensor

const carriedRows = 2

// pass has the readers of the maps that two layers read.
type pass map[*Map]reader

func (m *Map) in(p pass) reader {
	if shared := p[m]; shared != nil {
		return shared
	}
	return m.open(p)
}

// Of takes a tensor [1, rows, columns, channels] that is in memory whole.
func (b Budget) Of(x *ggml.Tensor) *Map {
	x.Require(len(x.Shape) == 4 && x.Dim(0) == 1, "%v is not one image", x.Shape)
	m := b.of([]*ggml.Tensor{x})
	m.whole = x
	return m
}

func (b Budget) of(bands []*ggml.Tensor) *Map {
	m := &Map{Columns: bands[0].Dim(2), Channels: bands[0].Dim(3), budget: b}
	for _, band := range bands {
		m.Rows += band.Dim(1)
	}
	m.rowValues, m.source = m.Columns*m.Channels, m.values()
	read := func(from, to int) *ggml.Tensor {
		var parts []*ggml.Tensor
		for _, band := range bands {
			if from < band.Dim(1) && to > 0 {
				parts = append(parts, band.Slice(1, max(from, 0), min(to, band.Dim(1))))
			}
			from, to = from-band.Dim(1), to-band.Dim(1)
		}
		return ggml.Concat(1, parts...)
	}
	m.open = func(pass) reader { return read }
	return m
}

func (m *Map) values() int { return m.Rows * m.Columns * m.Channels }

// derived is a map that is computed from m.
func (m *Map) derived(rows, columns, channels int, open func(pass) reader) *Map {
	rowValues := max(m.rowValues*m.Rows/rows, columns*channels)
	return &Map{Rows: rows, Columns: columns, Channels: channels, budget: m.budget, rowValues: rowValues, source: m.source, open: open}
}

// bands builds one pass. Ops run in the order in which they are made, so a band is done with before the next begins.
func (m *Map) bands() iter.Seq[*ggml.Tensor] {
	return func(yield func(*ggml.Tensor) bool) {
		read, rows := m.open(pass{}), max(m.budget.band/m.rowValues, 1)
		for from := 0; from < m.Rows; from += rows {
			if !yield(read(from, min(from+rows, m.Rows))) {
				return
			}
		}
	}
}

// Held computes the map and keeps it for later passes, if the budget has room. Nothing after it may read an earlier
// map, whose bands then give way to this one's.
func (m *Map) Held() *Map { return m.heldBeside(0) }

// HeldWithSource is Held for a map in a residual branch, whose source is read again.
func (m *Map) HeldWithSource() *Map { return m.heldBeside(m.source) }

// HeldBeforeJoining is HeldWithSource where the residual's sum will be Joined, and so takes all its memory at once.
func (m *Map) HeldBeforeJoining() *Map { return m.heldBeside(m.source + m.values()) }

func (m *Map) heldBeside(other int) *Map {
	if m.values()+other > m.budget.held {
		return m
	}
	return m.budget.of(slices.Collect(m.bands()))
}

// Whole computes the map as one tensor.
func (m *Map) Whole() *ggml.Tensor {
	if m.whole != nil {
		return m.whole
	}
	return ggml.Concat(1, slices.Collect(m.bands())...)
}

// Joined holds the map as one tensor, whatever the budget, so that Whole costs nothing more.
func (m *Map) Joined() *Map { return m.budget.Of(m.Whole()) }

// Carried autocasts the map, and keeps the last rows of each band, which a convolution reads again with the next.
func (m *Map) Carried() *Map {
	return m.derived(m.Rows, m.Columns, m.Channels, func(p pass) reader { return carrying(m.in(p)) })
}

// carrying takes a reader that may give more rows than it is asked for.
func carrying(read reader) reader {
	var kept *ggml.Tensor // the rows from first up to end
	first, end := 0, 0
	return func(from, to int) *ggml.Tensor {
		var parts []*ggml.Tensor
		if from < end {
			parts = append(parts, kept.Slice(1, from-first, end-first))
		}
		if to > end {
			fresh := read(end, to).Autocast()
			parts, end = append(parts, fresh), end+fresh.Dim(1)
		}
		x := ggml.Concat(1, parts...)
		first = max(to-carriedRows, from)
		kept = x.Slice(1, first-from, end-from).Copy() // now, so that the rest of x is freed with its band
		return x.Slice(1, 0, to-from)
	}
}
