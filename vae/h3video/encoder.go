package h3video

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/chunked"
)

// encoder is a causal 3-D CNN whose norms see one frame at a time.
type encoder struct {
	In     nn.Conv `weight:"conv_in"`
	Levels []struct {
		Blocks     []resnet `weight:"block"`
		Downsample *nn.Conv `weight:"downsample.conv"`
	} `weight:"down"`
	Norm nn.GroupNorm `weight:"norm_out"`
	Out  nn.Conv      `weight:"conv_out"`
}

type resnet struct {
	Norm1    nn.GroupNorm `weight:"norm1"`
	Conv1    nn.Conv      `weight:"conv1"`
	Norm2    nn.GroupNorm `weight:"norm2"`
	Conv2    nn.Conv      `weight:"conv2"`
	Shortcut *nn.Conv     `weight:"nin_shortcut"`
}

// forward encodes one tile of one clip.
func (e *encoder) forward(x *ggml.Tensor, c *config, chunkValues int) *ggml.Tensor {
	activate := func(norm *nn.GroupNorm) chunked.Stage {
		return chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor { return norm.PerFrame(x, c.Groups, c.Eps).SiLU().Autocast() })
	}
	stages := []chunked.Stage{causalConv(&e.In, 1, 1, 1)}
	for i, level := range e.Levels {
		for _, b := range level.Blocks {
			branch := chunked.Chain(activate(&b.Norm1), causalConv(&b.Conv1, 1, 1, 1), activate(&b.Norm2), causalConv(&b.Conv2, 1, 1, 1))
			shortcut := chunked.Chain()
			if b.Shortcut != nil {
				shortcut = chunked.Conv(b.Shortcut, ggml.Window{})
			}
			stages = append(stages, chunked.Residual(branch, shortcut))
		}
		if level.Downsample != nil {
			stages = append(stages, causalConv(level.Downsample, c.TemporalStrides[i], 2, 0))
		}
	}
	network := chunked.Chain(append(stages, activate(&e.Norm), causalConv(&e.Out, 1, 1, 1))...)
	// The first level's activations are the largest, so they decide how many frames go through at once.
	return ggml.Concat(0, chunked.Run(x, chunkValues/e.In.Bias.Len()*x.Dim(3), network)...)
}

// causalConv is a 3x3x3 convolution after two frames of zeros. Rows and columns are padded by reflection: with one
// after, and with that many before.
func causalConv(conv *nn.Conv, timeStride, stride, before int) chunked.Stage {
	pad := func(x *ggml.Tensor) *ggml.Tensor {
		for axis := 1; axis <= 2; axis++ {
			n := x.Dim(axis)
			parts := []*ggml.Tensor{x.Slice(axis, 1, 2), x, x.Slice(axis, n-2, n-1)}
			x = ggml.Concat(axis, parts[1-before:]...)
		}
		return x
	}
	window := ggml.Window{Stride: [3]int{timeStride, stride, stride}, Before: [3]int{0: 2}}
	return chunked.Chain(chunked.PerFrame(pad), chunked.Conv(conv, window))
}
