// Package chunked runs a video VAE over consecutive chunks of frames, to encode or decode in bounded memory.
//
// Overlapping tiles would recompute a deep network's whole receptive field, and blended tiles flicker. Here each layer
// caches the few frames that it still needs from one chunk for the next, so the result is that of a single pass over
// the whole video. Layers may be causal or look ahead, pad time with zeros or by replication, and resample time.
// A norm whose statistics span time cannot be chunked.
//
// All tensors are [frames, height, width, channels].
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package chunked

import "github.com/reel/reel/ggml"

// Stage is a layer, or several, with its cache. It is called with each chunk of one video in order, and returns the
// output frames that the chunk completes, or nil if there are none yet. The call with last set must flush the rest.
// Only that call may have a nil x, when the stage before had nothing left.
//
// A Stage has state, so each video needs new ones.
type Stage func(x *ggml.Tensor, last bool) *ggml.Tensor

// Run builds the graph that sends x through the stages, and returns the output as consecutive chunks.
//
// The input of every stage is split again into chunks of about chunkValues values, and at least one frame, so
// upsampling does not make the chunks grow. Each chunk reaches the last stage before the next one starts.
func Run(x *ggml.Tensor, chunkValues int, stages ...Stage) []*ggml.Tensor {
	r := runner{chunkValues: max(chunkValues, 1)}
	r.feed(x, stages, true)
	return r.outputs
}

type runner struct {
	chunkValues int
	outputs     []*ggml.Tensor
}

func (r *runner) feed(x *ggml.Tensor, stages []Stage, last bool) {
	switch {
	case x == nil && (!last || len(stages) == 0):
		return
	case len(stages) == 0:
		r.outputs = append(r.outputs, x)
		return
	case x == nil:
		r.feed(stages[0](nil, true), stages[1:], true)
		return
	}
	frames := x.Dim(0)
	chunks := (x.Len() + r.chunkValues/2) / r.chunkValues
	chunks = min(max(chunks, 1), frames)
	for i := range chunks {
		chunk := x.Slice(0, frames*i/chunks, frames*(i+1)/chunks)
		final := last && i == chunks-1
		r.feed(stages[0](chunk, final), stages[1:], final)
	}
}

// Chain joins stages into one, so Run does not split the chunks between them. With no stages it is the identity.
func Chain(stages ...Stage) Stage {
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		for _, stage := range stages {
			if x == nil && !last {
				return nil
			}
			x = stage(x, last)
		}
		return x
	}
}

// frameCount returns the length of x in time. A nil tensor has no frames.
func frameCount(x *ggml.Tensor) int {
	if x == nil {
		return 0
	}
	return x.Dim(0)
}

// concat joins two runs of frames, either of which may be nil.
func concat(first, second *ggml.Tensor) *ggml.Tensor {
	switch {
	case first == nil:
		return second
	case second == nil:
		return first
	}
	return ggml.Concat(0, first, second)
}

// cacheFrom returns the frames of x from start on, or nil if there are none. They are copied, because a slice would
// keep the whole chunk in memory.
func cacheFrom(x *ggml.Tensor, start int) *ggml.Tensor {
	if start == x.Dim(0) {
		return nil
	}
	return x.Slice(0, start, x.Dim(0)).Copy()
}
