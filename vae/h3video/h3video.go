// Package h3video is MiniMax-H3's video VAE: a causal CNN that encodes, and a vision transformer that decodes.
//
// Both were trained on clips of 17 frames and tiles of 256 pixels, so those and their blending are part of the model.
// They also bound its memory.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package h3video

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// A video is whole clips and a tail, so 17n+5 frames have 5n+2 latent frames.
const (
	clipFrames, clipLatents = 17, 5
	tailFrames, tailLatents = 5, 2
	frameStride             = 4
)

// VAE holds the networks under their original names.
type VAE struct {
	Encoder   *encoder     `weight:"encoder"`
	Quant     *nn.Conv     `weight:"quant_conv"`
	PostQuant nn.Conv      `weight:"post_quant_conv"`
	Decoder   decoder      `weight:"decoder"`
	Mean      *ggml.Tensor `weight:"latents_mean,optional"`
	Std       *ggml.Tensor `weight:"latents_std,optional"`

	config config
	tiling tiling
}

// Channels returns the number of latent channels.
func (v *VAE) Channels() int { return v.PostQuant.Bias.Len() }

// Scale returns the pixels along each side of a latent.
func (v *VAE) Scale() int { return product(v.config.SpatialStrides) }

// CanEncode reports whether the file had the encoder.
func (v *VAE) CanEncode() bool { return v.Encoder != nil && v.Quant != nil }

// imageNet returns the statistics by which pixels are normalized.
func imageNet() (mean, std *ggml.Tensor) {
	return ggml.Const([]float32{0.485, 0.456, 0.406}, 3), ggml.Const([]float32{0.229, 0.224, 0.225}, 3)
}

// Encode maps pixels [1 or 17n+5, height, width, 3] in 0..1 to the normalized latent [1 or 5n+2, rows, columns,
// channels]. It works on about chunkValues activations at a time.
//
// Without noise it gives the posterior's mode. With noise of the latent's shape it gives a sample, which is rounded to
// F16 as the model's conditions were in training.
func (v *VAE) Encode(pixels, noise *ggml.Tensor, chunkValues int) *ggml.Tensor {
	frames, scale := pixels.Dim(0), v.Scale()
	pixels.Require(frames == 1 || frames%clipFrames == tailFrames, "the VAE encodes 1 or 17n+5 frames, not %d", frames)
	pixels.Require(pixels.Dim(1)%scale == 0 && pixels.Dim(2)%scale == 0, "the sides of %v are not multiples of %d", pixels.Shape, scale)
	mean, std := imageNet()
	g := v.tiling.grid(pixels.Dim(1)/scale, pixels.Dim(2)/scale, scale)
	var clips []*ggml.Tensor
	// The reference pads the tail to a clip and drops the extra latents. The encoder is causal, so neither is needed.
	for first := 0; first < frames; first += clipFrames {
		clip := pixels.Slice(0, first, min(first+clipFrames, frames))
		clips = append(clips, g.stitch(1, func(i int) *ggml.Tensor {
			tile := g.cut(clip, i, scale).Sub(mean).Div(std)
			return v.Quant.Forward(v.Encoder.forward(tile, &v.config, chunkValues), ggml.Window{})
		}))
	}
	moments, channels := ggml.Concat(0, clips...), v.Channels()
	latent := moments.Slice(3, 0, channels)
	if noise != nil {
		deviation := moments.Slice(3, channels, 2*channels).Clamp(-30, 20).Scale(0.5).Exp()
		latent = deviation.Mul(noise.RequireShape(latent.Shape...)).Add(latent).Cast(ggml.F16)
	}
	return latent.Sub(v.Mean).Div(v.Std)
}

// Decode maps a normalized latent [5n+2, rows, columns, channels] to consecutive chunks of 17n+5 frames in 0..1. It
// takes as many tiles at a time as have about chunkValues activations, which does not change the result.
func (v *VAE) Decode(latent *ggml.Tensor, chunkValues int) (chunks []*ggml.Tensor) {
	frames := latent.Dim(0)
	latent.Require(frames > tailLatents && frames%clipLatents == tailLatents,
		"the VAE decodes 5n+2 latent frames, and at least 7, not %d", frames)
	mean, std := imageNet()
	pixels := func(x *ggml.Tensor) *ggml.Tensor { return x.Mul(std).Add(mean).Clamp(0, 1) }
	var tail *ggml.Tensor
	// Each clip is decoded with the start of the next as its tail, and fades in from the tail before it.
	for first := 0; first+tailLatents < frames; first += clipLatents {
		z := latent.Slice(0, first, first+clipLatents+tailLatents).Mul(v.Std).Add(v.Mean)
		decoded := v.decodeClip(v.PostQuant.Forward(z, ggml.Window{}), chunkValues)
		clip := decoded.Slice(0, 0, clipFrames)
		if tail != nil {
			clip = fadeIn(clip, tail, 0)
		}
		tail = decoded.Slice(0, clipFrames, clipFrames+tailFrames).Copy()
		chunks = append(chunks, pixels(clip))
	}
	return append(chunks, pixels(tail))
}

// decodeClip maps the 7 latent frames of a clip and its tail to their 22 frames.
func (v *VAE) decodeClip(z *ggml.Tensor, chunkValues int) *ggml.Tensor {
	scale := v.Scale()
	g := v.tiling.grid(z.Dim(1), z.Dim(2), scale)
	tileValues := z.Dim(0) * g.rows.size * g.columns.size * v.Decoder.Blocks[0].Down.Weight.Dim(-1)
	batches := ceilDiv(g.len(), max(chunkValues/tileValues, 1))
	batchSize := ceilDiv(g.len(), batches)
	var batch []*ggml.Tensor
	return g.stitch(scale, func(i int) *ggml.Tensor {
		if i%batchSize == 0 {
			var tiles []*ggml.Tensor
			for j := i; j < min(i+batchSize, g.len()); j++ {
				tiles = append(tiles, g.cut(z, j, 1))
			}
			batch = v.Decoder.forward(tiles, &v.config)
		}
		// The first latent of a clip, or of a tail, stands for one frame. The other three are padding.
		const padding, tailStart = frameStride - 1, clipLatents * frameStride
		tile := batch[i%batchSize]
		return ggml.Concat(0, tile.Slice(0, padding, tailStart), tile.Slice(0, tailStart+padding, tile.Dim(0)))
	})
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func product(factors []int) int {
	n := 1
	for _, factor := range factors {
		n *= factor
	}
	return n
}
