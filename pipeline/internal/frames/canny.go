package frames

import (
	"image"

	"github.com/reel/reel/media"
)

// Edges scales a frame to cover a size, and finds its edges there.
func Edges(frame image.Image, size image.Point) image.Image {
	edges := Blank(1, size.X, size.Y)()
	Paint(edges, 0, canny(media.CoverSmooth(frame, size.X, size.Y), size.X, size.Y))
	return edges[0]
}

// canny gives white edges on black, as OpenCV's detector finds them in a color image with the thresholds that control
// models are trained with: 3x3 Sobel filters on 8-bit values, the L1 norm, and at each pixel the steepest channel.
func canny(pixels []float32, width, height int) []float32 {
	const low, high = 100, 200
	g := sobel(pixels, width, height)
	isRidge := make([]bool, len(g.norm))
	var pending []int
	for at, norm := range g.norm {
		isRidge[at] = norm > low && g.isPeak(at)
		if isRidge[at] && norm > high {
			pending = append(pending, at)
		}
	}
	// A weak edge counts where it joins a strong one.
	edges := make([]float32, len(pixels))
	for len(pending) > 0 {
		at := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		copy(edges[3*((at/g.stride-1)*width+at%g.stride-1):], []float32{1, 1, 1})
		for _, row := range [...]int{at - g.stride, at, at + g.stride} {
			for next := row - 1; next <= row+1; next++ {
				if isRidge[next] {
					isRidge[next] = false
					pending = append(pending, next)
				}
			}
		}
	}
	return edges
}

// gradients has a border of zeros, one pixel wide.
type gradients struct {
	stride       int
	dx, dy, norm []int16
}

func abs(v int) int { return max(v, -v) }

func sobel(pixels []float32, width, height int) gradients {
	n := (width + 2) * (height + 2)
	g := gradients{width + 2, make([]int16, n), make([]int16, n), make([]int16, n)}
	for y := range height {
		above, below := max(y-1, 0), min(y+1, height-1)
		for x := range width {
			left, right, at := max(x-1, 0), min(x+1, width-1), (y+1)*g.stride+x+1
			for c := range 3 {
				v := func(x, y int) int { return int(toByte(pixels[3*(y*width+x)+c])) }
				dx := v(right, above) + 2*v(right, y) + v(right, below) - v(left, above) - 2*v(left, y) - v(left, below)
				dy := v(left, below) + 2*v(x, below) + v(right, below) - v(left, above) - 2*v(x, above) - v(right, above)
				if norm := int16(abs(dx) + abs(dy)); norm > g.norm[at] {
					g.dx[at], g.dy[at], g.norm[at] = int16(dx), int16(dy), norm
				}
			}
		}
	}
	return g
}

// isPeak compares a pixel with its two neighbors along its gradient. Of two equal pixels in a row or column the first wins.
func (g gradients) isPeak(at int) bool {
	const tan22, tan67 = 0.41421356, 2.41421356
	dx, dy, norm := float64(g.dx[at]), float64(g.dy[at]), g.norm[at]
	across, down := max(dx, -dx), max(dy, -dy)
	switch {
	case down < tan22*across:
		return norm > g.norm[at-1] && norm >= g.norm[at+1]
	case down > tan67*across:
		return norm > g.norm[at-g.stride] && norm >= g.norm[at+g.stride]
	case dx*dy < 0:
		return norm > g.norm[at-g.stride+1] && norm > g.norm[at+g.stride-1]
	}
	return norm > g.norm[at-g.stride-1] && norm > g.norm[at+g.stride+1]
}
