package media

import (
	"image"
	"image/draw"
	"math"
	"slices"
)

// Cover resizes an image until it covers the size, and crops the center. The filter is PyTorch's bilinear: half-pixel
// centers and no antialiasing. The result is [height, width, 3] in 0..1, composited over white.
func Cover(m image.Image, width, height int) []float32 { return cover(m, width, height, bilinear) }

// CoverSmooth is Cover with an anti-aliased Lanczos filter, as Pillow's.
func CoverSmooth(m image.Image, width, height int) []float32 { return cover(m, width, height, lanczos) }

// taps are the weights of a run of source pixels.
type taps struct {
	first   int
	weights []float32
}

// filter returns the taps around a position on a source axis of that size. step is the source pixels per output pixel.
type filter func(center, step float64, size int) taps

func bilinear(center, _ float64, size int) taps {
	first, part := math.Modf(max(center-0.5, 0))
	if int(first) >= size-1 {
		return taps{size - 1, []float32{1}}
	}
	return taps{int(first), []float32{float32(1 - part), float32(part)}}
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

func lanczos(center, step float64, size int) taps {
	const lobes = 3
	step = max(step, 1)
	t := taps{first: max(int(center-lobes*step+0.5), 0)}
	var sum float32
	for i := t.first; i < min(int(center+lobes*step+0.5), size); i++ {
		x := (float64(i) + 0.5 - center) / step
		weight := float32(sinc(x) * sinc(x/lobes))
		t.weights = append(t.weights, weight)
		sum += weight
	}
	for i := range t.weights {
		t.weights[i] /= sum
	}
	return t
}

// centerTaps returns the taps of only the pixels that the crop keeps, so the cost does not depend on the aspect ratio.
func centerTaps(f filter, size int, scale float64, kept int) []taps {
	scaled := math.Ceil(float64(size) * scale)
	step := float64(size) / scaled
	offset := math.Floor((scaled - float64(kept)) / 2)
	all := make([]taps, kept)
	for i := range all {
		all[i] = f((offset+float64(i)+0.5)*step, step, size)
	}
	return all
}

func cover(m image.Image, width, height int, f filter) []float32 {
	out := make([]float32, 0, height*width*3)
	withPixels(m, func(m image.Image) {
		coverRows(m, width, height, f, func(row []float32) { out = append(out, row...) })
	})
	return out
}

// Shrink scales an image down to about that many pixels with Cover's filter, and lays it over white.
func Shrink(m image.Image, pixels int) image.Image {
	size := m.Bounds().Size()
	scale := min(math.Sqrt(float64(pixels)/float64(size.X*size.Y)), 1)
	width := max(int(scale*float64(size.X)), 1)
	height := max(int(scale*float64(size.Y)), 1)
	out := image.NewRGBA(image.Rect(0, 0, width, height))
	rest := out.Pix
	withPixels(m, func(m image.Image) {
		coverRows(m, width, height, bilinear, func(row []float32) {
			for rgb := range slices.Chunk(row, 3) {
				for c, value := range rgb {
					rest[c] = uint8(255*value + 0.5)
				}
				rest[3] = 255
				rest = rest[4:]
			}
		})
	})
	return out
}

// coverRows calls put with each row of the result, as [width, 3], in a buffer that it reuses.
func coverRows(m image.Image, width, height int, f filter, put func([]float32)) {
	bounds := m.Bounds()
	scale := max(float64(height)/float64(bounds.Dy()), float64(width)/float64(bounds.Dx()))
	columns := centerTaps(f, bounds.Dx(), scale, width)
	last := columns[width-1]
	line := image.NewRGBA64(image.Rect(columns[0].first, 0, last.first+len(last.weights), 1))
	scaleRow := func(y int, row []float32) []float32 {
		overWhite(line, m, bounds.Min.Add(image.Pt(line.Rect.Min.X, y)))
		for i := range row {
			t := columns[i/3]
			var sum float32
			samples := line.Pix[line.PixOffset(t.first, 0)+i%3*2:]
			for j, weight := range t.weights {
				sum += weight * float32(be.Uint16(samples[8*j:]))
			}
			row[i] = min(max(sum/0xffff, 0), 1)
		}
		return row
	}
	sums := make([]float32, width*3)
	rows := map[int][]float32{} // source rows that are already scaled horizontally
	var spare [][]float32
	for _, t := range centerTaps(f, bounds.Dy(), scale, height) {
		for source, row := range rows {
			if source < t.first {
				spare = append(spare, row)
				delete(rows, source)
			}
		}
		clear(sums)
		for j, weight := range t.weights {
			if rows[t.first+j] == nil {
				if len(spare) == 0 {
					spare = append(spare, make([]float32, 3*width))
				}
				rows[t.first+j] = scaleRow(t.first+j, spare[len(spare)-1])
				spare = spare[:len(spare)-1]
			}
			for i, v := range rows[t.first+j] {
				sums[i] += weight * v
			}
		}
		for i, v := range sums {
			sums[i] = min(max(v, 0), 1)
		}
		put(sums)
	}
}

// overWhite fills dst with the part of m that starts at a point.
func overWhite(dst draw.Image, m image.Image, from image.Point) {
	draw.Draw(dst, dst.Bounds(), image.White, image.Point{}, draw.Src)
	withPixels(m, func(m image.Image) { draw.Draw(dst, dst.Bounds(), m, from, draw.Over) })
}
