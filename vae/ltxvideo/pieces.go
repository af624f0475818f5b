package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// A frame depends on 13 latent frames each way, too many to recompute for overlapping tiles, and blended tiles
// flicker. So the clip passes through the network in pieces, and each layer carries what it still needs of one
// piece over to the next. The result is that of decoding the whole.

// stage takes consecutive pieces [frames, rows, columns, channels] of a clip and gives the frames that they
// complete. That may be none, as nil, unless the piece is the last.
type stage func(x *ggml.Tensor, last bool) *ggml.Tensor

// inPieces sends x through the stages, cutting the input of each down to about pieceValues.
func inPieces(x *ggml.Tensor, stages []stage, pieceValues int) (results []*ggml.Tensor) {
	var feed func(x *ggml.Tensor, stages []stage, last bool)
	feed = func(x *ggml.Tensor, stages []stage, last bool) {
		if len(stages) == 0 {
			results = append(results, x)
			return
		}
		frames := x.Dim(0)
		pieces := min(frames, (x.Len()+pieceValues/2)/pieceValues)
		pieces = max(pieces, 1)
		for i := range pieces {
			final := last && i == pieces-1
			if y := stages[0](x.Slice(0, frames*i/pieces, frames*(i+1)/pieces), final); y != nil {
				feed(y, stages[1:], final)
			}
		}
	}
	feed(x, stages, true)
	return results
}

func chain(stages ...stage) stage {
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		for _, next := range stages {
			if x = next(x, last); x == nil {
				break
			}
		}
		return x
	}
}

func joined(held, x *ggml.Tensor) *ggml.Tensor {
	if held == nil {
		return x
	}
	return ggml.Concat(0, held, x)
}

// tail keeps the frames of x from one on, without keeping the others.
func tail(x *ggml.Tensor, from int) *ggml.Tensor {
	if from == x.Dim(0) {
		return nil
	}
	return x.Slice(0, from, x.Dim(0)).Copy()
}

// convolve is a 3x3x3 convolution with zeros around the picture, and the clip's first and last frame repeated.
func convolve(conv *nn.Conv) stage {
	var held *ggml.Tensor
	before := 1
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		conv.Weight.RequireShape(conv.Weight.Dim(0), x.Dim(3), 3, 3, 3)
		x = joined(held, x.Autocast())
		held = tail(x, max(0, x.Dim(0)-2))
		window := ggml.Window{Before: [3]int{before, 1, 1}, After: [3]int{0, 1, 1}, RepeatFrames: true}
		if last {
			window.After[0] = 1
		} else if x.Dim(0) < 2 {
			return nil
		}
		before = 0
		return conv.Forward(x, window)
	}
}

// plusInput adds a stage's input to its output, which lags behind.
func plusInput(inner stage) stage {
	var held *ggml.Tensor
	return func(x *ggml.Tensor, last bool) *ggml.Tensor {
		y := inner(x, last)
		held = joined(held, x.Autocast())
		if y == nil {
			return nil
		}
		input := held.Slice(0, 0, y.Dim(0))
		held = tail(held, y.Dim(0))
		return y.RequireShape(input.Shape...).Add(input).Autocast()
	}
}
