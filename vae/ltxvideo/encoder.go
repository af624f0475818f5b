package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/chunked"
)

// encoder is causal: no latent frame depends on a later video frame.
type encoder struct {
	ConvIn  nn.Conv `weight:"conv_in.conv"`
	Blocks  []block `weight:"down_blocks"`
	ConvOut nn.Conv `weight:"conv_out.conv"`
}

// Encode maps frames [8k+1, height, width, 3] in 0..1 to a normalized latent [k+1, rows, columns, channels]. Each block
// gets about chunkValues activations at a time, and at least one frame. The VAE must have an Encoder.
func (v *VAE) Encode(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
	e := v.Encoder
	activation, autocast := chunked.PerFrame(normSiLU), chunked.PerFrame((*ggml.Tensor).Autocast)
	stages := []chunked.Stage{chunked.Chain(chunked.PerFrame(patchify), causalConv(&e.ConvIn))}
	for i, block := range e.Blocks {
		if block.Resample != nil {
			stages = append(stages, downsampleStage(block.Resample, upFactors[len(upFactors)-1-i/2]))
		}
		for _, r := range block.Resnets {
			branch := chunked.Chain(activation, causalConv(&r.Conv1), activation, causalConv(&r.Conv2))
			stages = append(stages, chunked.Chain(chunked.Residual(branch, chunked.Chain()), autocast))
		}
	}
	mean := func(x *ggml.Tensor) *ggml.Tensor { return v.normalize(x.Slice(-1, 0, v.Mean.Len())) } // the rest is the log-variance
	stages = append(stages, chunked.Chain(activation, causalConv(&e.ConvOut), chunked.PerFrame(mean)))
	return ggml.Concat(0, chunked.Run(pixels, chunkValues, stages...)...)
}

// patchify is the inverse of unpatchify.
func patchify(pixels *ggml.Tensor) *ggml.Tensor {
	frames, rows, columns := pixels.Dim(0), pixels.Dim(1)/patchSize, pixels.Dim(2)/patchSize
	x := pixels.Scale(2).Shift(-1)
	x = x.Reshape(frames, rows, patchSize, columns, patchSize, 3).Permute(0, 1, 3, 5, 4, 2)
	return x.Reshape(frames, rows, columns, -1)
}

// causalConv is a 3x3x3 convolution that pads space with zeros, and time with two copies of the first frame.
func causalConv(conv *nn.Conv) chunked.Stage {
	checkKernel := func(x *ggml.Tensor) *ggml.Tensor {
		conv.Weight.RequireShape(conv.Weight.Dim(0), x.Dim(3), 3, 3, 3)
		return x
	}
	window := ggml.Window{Before: [3]int{2, 1, 1}, After: [3]int{0, 1, 1}, RepeatFrames: true}
	return chunked.Chain(chunked.PerFrame(checkKernel), chunked.Conv(conv, window))
}

// downsampleStage divides time, rows and columns by the factors. Its shortcut averages groups of consecutive channels.
func downsampleStage(conv *nn.Conv, factors [3]int) chunked.Stage {
	convolve := causalConv(conv)
	return chunked.Chain(
		chunked.OnFirst(func(x *ggml.Tensor) *ggml.Tensor { return x.PadEdge(0, factors[0]-1, 0) }),
		chunked.PerGroup(factors[0], func(x *ggml.Tensor) *ggml.Tensor {
			y := spaceToDepth(convolve(x, false).Autocast(), factors) // a causal convolution has nothing to flush
			shortcut := spaceToDepth(x, factors).Reshape(y.Len(), -1).Mean().Reshape(y.Shape...)
			return y.Add(shortcut).Autocast()
		}),
	)
}

// spaceToDepth is a 3-D pixel unshuffle, the inverse of depthToSpace.
func spaceToDepth(x *ggml.Tensor, factors [3]int) *ggml.Tensor {
	t, h, w := factors[0], factors[1], factors[2]
	frames, rows, columns := x.Dim(0)/t, x.Dim(1)/h, x.Dim(2)/w
	x = x.Reshape(frames, t, rows, h, columns, -1).Permute(0, 2, 4, 1, 3, 5)
	x = x.Reshape(frames, rows, columns, t*h*w, -1).Permute(0, 1, 2, 4, 3)
	return x.Reshape(frames, rows, columns, -1)
}
