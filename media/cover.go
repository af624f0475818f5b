package media

import (
	"image"
	"image/draw"
	"math"
	"slices"
)

// Cover resizes an image until it covers the size, and crops the center. The filter is PyTorch's bilinear: half-pixel
// centers and no antialiasing. The result is [height, width, 3] in 0..1, composited over white.
func Cover(m image.Image, width, height int) []float32 {
	return cover(m, width, height, resampling{filter: bilinear})
}

// CoverSmooth is Cover with an anti-aliased Lanczos filter, as Pillow's.
func CoverSmooth(m image.Image, width, height int) []float32 {
	return Resize(m, width, height, Resizing{})
}

// Resizing changes what CoverSmooth does.
type Resizing struct {
	Stretch bool // each side is scaled to its size, and nothing is cropped
	Alpha   bool // the result is [height, width, 4], and its colors are not premultiplied
}

// Resize is CoverSmooth with options.
func Resize(m image.Image, width, height int, options Resizing) []float32 {
	return cover(m, width, height, resampling{lanczos, options})
}

type resampling struct {
	filter filter
	Resizing
}

func (r resampling) channels() int {
	if r.Alpha {
		return 4
	}
	return 3
}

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
func (r resampling) centerTaps(size int, scale float64, kept int) []taps {
	scaled := math.Ceil(float64(size) * scale)
	if r.Stretch {
		scaled = float64(kept)
	}
	step := float64(size) / scaled
	offset := math.Floor((scaled - float64(kept)) / 2)
	all := make([]taps, kept)
	for i := range all {
		all[i] = r.filter((offset+float64(i)+0.5)*step, step, size)
	}
	return all
}

func cover(m image.Image, width, height int, r resampling) []float32 {
	out := make([]float32, 0, height*width*r.channels())
	withPixels(m, func(m image.Image) {
		if r.Alpha && m.Bounds().Size() == image.Pt(width, height) {
			out = appendStraight(out, m)
			return
		}
		coverRows(m, width, height, r, func(row []float32) {
			if r.Alpha {
				unpremultiply(row)
			}
			out = append(out, row...)
		})
	})
	return out
}

// unpremultiply makes a pixel black if its alpha would be 0 in 8 bits, since its color is then only the filter's ringing.
func unpremultiply(row []float32) {
	for pixel := range slices.Chunk(row, 4) {
		if pixel[3] < 0.5/255 {
			clear(pixel)
			continue
		}
		for c := range 3 {
			pixel[c] = min(pixel[c]/pixel[3], 1)
		}
	}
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
		coverRows(m, width, height, resampling{filter: bilinear}, func(row []float32) {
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

// coverRows calls put with each row of the result, as [width, channels], in a buffer that it reuses. Colors are
// premultiplied by any alpha.
func coverRows(m image.Image, width, height int, r resampling, put func([]float32)) {
	bounds, channels := m.Bounds(), r.channels()
	scale := max(float64(height)/float64(bounds.Dy()), float64(width)/float64(bounds.Dx()))
	columns := r.centerTaps(bounds.Dx(), scale, width)
	last := columns[width-1]
	line := image.NewRGBA64(image.Rect(columns[0].first, 0, last.first+len(last.weights), 1))
	scaleRow := func(y int, row []float32) []float32 {
		if from := bounds.Min.Add(image.Pt(line.Rect.Min.X, y)); r.Alpha {
			draw.Draw(line, line.Rect, m, from, draw.Src)
		} else {
			overWhite(line, m, from)
		}
		for i := range row {
			t := columns[i/channels]
			var sum float32
			samples := line.Pix[line.PixOffset(t.first, 0)+i%channels*2:]
			for j, weight := range t.weights {
				sum += weight * float32(be.Uint16(samples[8*j:]))
			}
			row[i] = min(max(sum/0xffff, 0), 1)
		}
		return row
	}
	sums := make([]float32, width*channels)
	rows := map[int][]float32{} // source rows that are already scaled horizontally
	var spare [][]float32
	for _, t := range r.centerTaps(bounds.Dy(), scale, height) {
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
					spare = append(spare, make([]float32, channels*width))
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
