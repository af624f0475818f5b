package ltxvideo

import "github.com/reel/reel/ggml"

// box is a range of frames, rows and columns.
type box struct{ from, to [3]int }

func (b box) size() (size [3]int) {
	for axis := range size {
		size[axis] = b.to[axis] - b.from[axis]
	}
	return size
}

// crop cuts a box out of x [frames, rows, columns, ...], which covers b.
func (b box) crop(x *ggml.Tensor, inner box) *ggml.Tensor {
	for axis := range 3 {
		x = x.Slice(axis, inner.from[axis]-b.from[axis], inner.to[axis]-b.from[axis])
	}
	return x
}

// windows is the box that the attention windows of b's positions cover in a grid.
func (b box) windows(window, grid [3]int) box {
	n := ggml.Neighborhood{Window: window}
	for axis := range 3 {
		b.from[axis] = n.Start(axis, b.from[axis], grid[axis])
		b.to[axis] = n.Start(axis, b.to[axis]-1, grid[axis]) + window[axis]
	}
	return b
}

// volume is a box of a layer's output [frames, rows, columns, channels]. It is built in chunks of frames, each when it
// is first read. A plan frees a chunk after its last use, so only the frames that are still to be read take memory.
type volume struct {
	box
	step int // the frames of a chunk
	// lead is how many frames the layers after this one look ahead. Chunks end that far past the multiples of step, so
	// that a chunk of the next layer needs one new chunk of this one.
	lead    int
	compute func(box) *ggml.Tensor
	chunks  map[int]*ggml.Tensor // by their first frames
}

// layer gives a volume that covers a region of its output, and asks the layers before it for what that needs.
type layer func(region box, lead int) *volume

func newVolume(region box, step, lead int, compute func(box) *ggml.Tensor) *volume {
	return &volume{box: region, step: step, lead: lead, compute: compute, chunks: map[int]*ggml.Tensor{}}
}

// chunkAt is the box of the chunk that has a frame.
func (v *volume) chunkAt(frame int) box {
	chunk := v.box
	if v.size()[0] > v.step {
		start := frame - (frame+v.step-v.lead%v.step)%v.step
		chunk.from[0], chunk.to[0] = max(start, v.from[0]), min(start+v.step, v.to[0])
	}
	return chunk
}

func (v *volume) read(b box) *ggml.Tensor {
	var parts []*ggml.Tensor
	for part := b; part.from[0] < b.to[0]; part.from[0] = part.to[0] {
		chunk := v.chunkAt(part.from[0])
		if v.chunks[chunk.from[0]] == nil {
			v.chunks[chunk.from[0]] = v.compute(chunk)
		}
		part.to[0] = min(chunk.to[0], b.to[0])
		parts = append(parts, chunk.crop(v.chunks[chunk.from[0]], part))
	}
	return ggml.Concat(0, parts...)
}

// divide cuts a box along an axis into the fewest equal parts that are at most so long.
func (b box) divide(axis, longest int) []box {
	size := b.size()[axis]
	parts := make([]box, (size+longest-1)/longest)
	for i := range parts {
		parts[i] = b
		parts[i].from[axis], parts[i].to[axis] = b.from[axis]+size*i/len(parts), b.from[axis]+size*(i+1)/len(parts)
	}
	return parts
}
