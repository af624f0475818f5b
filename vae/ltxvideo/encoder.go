package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// encoder turns frames into latents. No frame depends on a later one.
type encoder struct {
	In     nn.Conv `weight:"conv_in.conv"`
	Blocks []block `weight:"down_blocks"`
	Out    nn.Conv `weight:"conv_out.conv"`
}

// Encode maps frames [8k+1, height, width, 3] in 0..1 to a normalised latent [k+1, rows, columns, channels].
// The VAE must have an Encoder.
func (v *VAE) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	frames, rows, columns := pixels.Dim(0), pixels.Dim(1)/patch, pixels.Dim(2)/patch
	x := pixels.Scale(2).Shift(-1).Reshape(frames, rows, patch, columns, patch, 3).Permute(0, 1, 3, 5, 4, 2)
	x = causal(&v.Encoder.In, x.Reshape(frames, rows, columns, -1))
	for i, block := range v.Encoder.Blocks {
		if block.Resample != nil {
			x = down(block.Resample, x, upFactors[len(upFactors)-1-i/2])
		}
		for _, r := range block.Residuals {
			x = causal(&r.Second, activate(causal(&r.First, activate(x, true)), true)).RequireShape(x.Shape...).Add(x).Autocast()
		}
	}
	x = causal(&v.Encoder.Out, activate(x, true)).Slice(-1, 0, v.Mean.Len()) // the last channel is the variance
	return v.normalised(x)
}

func causal(conv *nn.Conv, x *ggml.Tensor) *ggml.Tensor {
	conv.Weight.RequireShape(conv.Weight.Dim(0), x.Dim(3), 3, 3, 3)
	return conv.Forward(x, ggml.Window{Before: [3]int{2, 1, 1}, After: [3]int{0, 1, 1}, RepeatFrames: true})
}

// down shrinks time, rows and columns. Its skip path averages runs of channels.
func down(conv *nn.Conv, x *ggml.Tensor, by [3]int) *ggml.Tensor {
	x = x.PadEdge(0, by[0]-1, 0)
	y := fold(causal(conv, x).Autocast(), by)
	return y.Add(fold(x, by).Reshape(y.Len(), -1).Mean().Reshape(y.Shape...)).Autocast()
}

// fold moves each voxel's place within its cell into the channels, where it counts fastest.
func fold(x *ggml.Tensor, by [3]int) *ggml.Tensor {
	frames, rows, columns := x.Dim(0)/by[0], x.Dim(1)/by[1], x.Dim(2)/by[2]
	x = x.Reshape(frames, by[0], rows, by[1], columns, -1).Permute(0, 2, 4, 1, 3, 5)
	return x.Reshape(frames, rows, columns, by[0]*by[1]*by[2], -1).Permute(0, 1, 2, 4, 3).Reshape(frames, rows, columns, -1)
}
