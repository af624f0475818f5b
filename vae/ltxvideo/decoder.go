package ltxvideo

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/chunked"
)

// decoder is not causal: an output frame depends on 13 latent frames in each direction.
type decoder struct {
	ConvIn  nn.Conv `weight:"conv_in.conv"`
	Blocks  []block `weight:"up_blocks"`
	ConvOut nn.Conv `weight:"conv_out.conv"`

	reflects bool // it pads space by reflection, and not with zeros
}

func (d *decoder) decode(latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
	stages := []chunked.Stage{d.convStage(&d.ConvIn)}
	for i, block := range d.Blocks {
		if block.Resample != nil {
			stages = append(stages, d.upsampleStage(block.Resample, upFactors[i/2]))
			continue
		}
		var resnets []chunked.Stage
		for j := range block.Resnets {
			resnets = append(resnets, d.resnetStage(&block.Resnets[j]))
		}
		stages = append(stages, chunked.Chain(resnets...))
	}
	stages = append(stages, chunked.Chain(chunked.PerFrame(normSiLU), d.convStage(&d.ConvOut), chunked.PerFrame(unpatchify)))
	return chunked.Run(latent, chunkValues, stages...)
}

// convStage is a 3x3x3 convolution that pads time by replicating the first and last frame.
func (d *decoder) convStage(conv *nn.Conv) chunked.Stage {
	checkKernel := func(x *ggml.Tensor) *ggml.Tensor {
		conv.Weight.RequireShape(conv.Weight.Dim(0), x.Dim(3), 3, 3, 3)
		return x
	}
	conv.Weight.Require(len(conv.Weight.Shape) == 5, "%v is not the shape of a 3-D convolution", conv.Weight.Shape)
	window := ggml.Window{Before: [3]int{1, 1, 1}, After: [3]int{1, 1, 1}, RepeatFrames: true}
	pad := chunked.Chain()
	if d.reflects {
		window.Before, window.After = [3]int{1, 0, 0}, [3]int{1, 0, 0}
		pad = chunked.PerFrame(func(x *ggml.Tensor) *ggml.Tensor { return reflectPad(reflectPad(x, 1), 2) })
	}
	return chunked.Chain(chunked.PerFrame(checkKernel), pad, chunked.Conv(conv, window))
}

// reflectPad adds one position at each end of an axis. An axis of size 1 is repeated.
func reflectPad(x *ggml.Tensor, axis int) *ggml.Tensor {
	second, lastButOne := min(1, x.Dim(axis)-1), max(x.Dim(axis)-2, 0)
	return ggml.Concat(axis, x.Slice(axis, second, second+1), x, x.Slice(axis, lastButOne, lastButOne+1))
}

func (d *decoder) resnetStage(r *resnetBlock) chunked.Stage {
	activation := chunked.PerFrame(normSiLU)
	autocast := chunked.PerFrame((*ggml.Tensor).Autocast)
	branch := chunked.Chain(activation, d.convStage(&r.Conv1), activation, d.convStage(&r.Conv2))
	return chunked.Chain(chunked.Residual(branch, autocast), autocast)
}

// upsampleStage multiplies time, rows and columns by the factors. The first latent frame encodes a single video
// frame, so doubling time drops the first output frame.
func (d *decoder) upsampleStage(conv *nn.Conv, factors [3]int) chunked.Stage {
	shuffle := func(x *ggml.Tensor) *ggml.Tensor { return depthToSpace(x, factors) }
	return chunked.Chain(d.convStage(conv), chunked.PerFrame(shuffle), chunked.DropFirst(factors[0]-1))
}

// normSiLU is the pixel norm and the activation before each convolution.
func normSiLU(x *ggml.Tensor) *ggml.Tensor { return x.RMSNorm(1e-8).SiLU().Autocast() }

// depthToSpace is a 3-D pixel shuffle. For factors (t, h, w) it maps [frames, rows, columns, channels·t·h·w] to
// [frames·t, rows·h, columns·w, channels].
func depthToSpace(x *ggml.Tensor, factors [3]int) *ggml.Tensor {
	frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
	t, h, w := factors[0], factors[1], factors[2]
	x = x.Autocast().Reshape(frames, rows, columns, -1, t, h*w).Permute(0, 4, 1, 2, 5, 3)
	x = x.Reshape(frames*t, rows, columns, h, -1).Permute(0, 1, 3, 2, 4)
	return x.Reshape(frames*t, rows*h, columns*w, -1)
}

// unpatchify maps patches [frames, rows, columns, 3·4·4] in -1..1 to pixels [frames, height, width, 3] in 0..1.
// A patch's channels are ordered as color, column, row.
func unpatchify(x *ggml.Tensor) *ggml.Tensor {
	frames, rows, columns := x.Dim(0), x.Dim(1), x.Dim(2)
	x = x.Shift(1).Scale(0.5).Clamp(0, 1)
	x = x.Reshape(frames, rows, columns, 3, patchSize, patchSize).Permute(0, 1, 5, 2, 4, 3)
	return x.Reshape(frames, rows*patchSize, columns*patchSize, 3)
}
