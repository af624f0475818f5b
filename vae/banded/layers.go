package banded

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Each applies a function that treats each pixel by itself, and keeps its number of channels.
func (m *Map) Each(f func(rows *ggml.Tensor) *ggml.Tensor) *Map {
	return m.derived(m.Rows, m.Columns, m.Channels, func(p pass) reader {
		read := m.in(p)
		return func(from, to int) *ggml.Tensor {
			x := read(from, to)
			return f(x).RequireShape(x.Shape...)
		}
	})
}

// around reads a range that may pass the map's edges, and counts the rows that it lacks at each.
func (m *Map) around(read reader, from, to int) (x *ggml.Tensor, above, below int) {
	return read(max(from, 0), min(to, m.Rows)), max(-from, 0), max(to-m.Rows, 0)
}

// Conv is a 3x3 convolution with "same" padding. Like Downsample and Upsample, it takes a map that is Carried or held,
// perhaps through Each.
func (m *Map) Conv(c *nn.Conv) *Map {
	out := c.Weight.RequireShape(c.Bias.Len(), m.Channels, 3, 3).Dim(0)
	return m.derived(m.Rows, m.Columns, out, func(p pass) reader {
		read := m.in(p)
		return func(from, to int) *ggml.Tensor {
			x, above, below := m.around(read, from-1, to+1)
			return c.Forward(x, ggml.Window{Before: [3]int{0, above, 1}, After: [3]int{0, below, 1}})
		}
	})
}

// Downsample is a 3x3 convolution with a stride of 2, padded only at the bottom and the right. Its result is Carried.
func (m *Map) Downsample(c *nn.Conv) *Map {
	c.Weight.RequireShape(m.Channels, m.Channels, 3, 3)
	c.Weight.Require(m.Rows > 1 && m.Columns > 1, "%dx%d pixels cannot be halved", m.Columns, m.Rows)
	return m.derived(m.Rows/2, m.Columns/2, m.Channels, func(p pass) reader {
		read := m.in(p)
		return carrying(func(from, to int) *ggml.Tensor {
			x, _, below := m.around(read, 2*from, 2*to+1)
			return c.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, After: [3]int{0, below, 1}})
		})
	})
}

// Upsample is nn.Conv.Upsample2D. Its result is Carried.
func (m *Map) Upsample(c *nn.Conv) *Map {
	upsample := c.Upsampler(m.Channels)
	return m.derived(2*m.Rows, 2*m.Columns, c.Weight.Dim(0), func(p pass) reader {
		read := m.in(p)
		return carrying(func(from, to int) *ggml.Tensor { return upsample(m.around(read, from/2-1, (to+1)/2+1)) })
	})
}

// Residual adds m to a branch that two convolutions have made of it. shortcut, unless nil, is a 1x1 convolution for m.
// The result is Carried.
func (m *Map) Residual(branch *Map, shortcut *nn.Conv) *Map {
	sum := m.derived(m.Rows, m.Columns, branch.Channels, func(p pass) reader {
		var window *ggml.Tensor // the rows of m from first on that a band needs
		first, read := 0, m.in(p)
		p[m] = func(from, to int) *ggml.Tensor { return window.Slice(1, from-first, to-first) }
		readBranch := branch.in(p)
		return carrying(func(from, to int) *ggml.Tensor {
			first = from
			window, _, _ = m.around(read, from, to+carriedRows)
			x := window.Slice(1, 0, to-from)
			y := readBranch(from, to)
			if shortcut != nil {
				shortcut.Weight.Require(shortcut.Weight.Len() == branch.Channels*m.Channels, "%v is no 1x1 kernel", shortcut.Weight.Shape)
				x = shortcut.Forward2D(x).Autocast()
			}
			return y.RequireShape(x.Shape...).Add(x)
		})
	})
	sum.rowValues = max(sum.rowValues, branch.rowValues)
	return sum
}

// GroupNorm makes a pass for the statistics of the whole map, and gives the norm that has them.
func (m *Map) GroupNorm(n *nn.GroupNorm, groups int, eps float32) nn.Affine {
	var means, variances []*ggml.Tensor
	var fractions []float32
	for band := range m.bands() {
		mean, variance := n.Moments(band, 1, groups)
		means, variances = append(means, mean), append(variances, variance)
		fractions = append(fractions, float32(band.Dim(1))/float32(m.Rows))
	}
	mean, variance := ggml.Concat(2, means...), ggml.Concat(2, variances...)
	if len(fractions) > 1 { // the variance within the bands, and that between them
		weights := ggml.Const(fractions, len(fractions))
		overall := mean.Mul(weights).SumRows()
		mean, variance = overall, mean.Sub(overall).Square().Add(variance).Mul(weights).SumRows()
	}
	return n.Affine(mean, variance, eps, m.Channels)
}
