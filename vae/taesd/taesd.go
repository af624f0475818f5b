// Package taesd is the tiny autoencoder that approximates a KL VAE: TAESD, TAESDXL and TAEF1. It works on the
// diffusion model's latent, with no scaling.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package taesd

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// VAE is the decoder, and the encoder if the file has it.
type VAE struct{ encoder, decoder *network }

type network struct {
	in, out nn.Conv
	layers  []layer
}

// layer is either a residual block or the kernel of a convolution that halves or doubles the resolution.
type layer struct {
	block  *block
	resize *ggml.Tensor
}

type block struct {
	Conv1 nn.Conv `weight:"conv.0"`
	Conv2 nn.Conv `weight:"conv.2"`
	Conv3 nn.Conv `weight:"conv.4"`
}

func relu(x *ggml.Tensor) *ggml.Tensor { return x.AtLeast(0).Autocast() }

func (b *block) forward(x *ggml.Tensor) *ggml.Tensor {
	h := relu(b.Conv1.Forward2D(x))
	h = relu(b.Conv2.Forward2D(h))
	return relu(b.Conv3.Forward2D(h).Add(x))
}

// forwardAfterInput runs every layer after the input convolution. resize applies a resampling layer's kernel.
func (n *network) forwardAfterInput(x *ggml.Tensor, resize func(x, kernel *ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
	for _, l := range n.layers {
		if l.block != nil {
			x = l.block.forward(x)
		} else {
			x = resize(x, l.resize)
		}
	}
	return n.out.Forward2D(x)
}

// Channels returns the number of latent channels.
func (v *VAE) Channels() int { return v.decoder.in.Weight.Dim(1) }

// Ratio returns the spatial compression factor: the pixels along each side of one latent pixel.
func (v *VAE) Ratio() int {
	ratio := 1
	for _, l := range v.decoder.layers {
		if l.resize != nil {
			ratio *= 2
		}
	}
	return ratio
}

// CanEncode is false for a file that has only the decoder.
func (v *VAE) CanEncode() bool { return v.encoder != nil }

// Decode maps a latent [1, rows, columns, channels] to an image [1, height, width, 3] in 0..1.
func (v *VAE) Decode(latent *ggml.Tensor) *ggml.Tensor {
	x := latent.Scale(2.0 / 3).Sigmoid().Scale(6).Shift(-3) // 3·tanh(latent/3)
	x = relu(v.decoder.in.Forward2D(x))
	x = v.decoder.forwardAfterInput(x, func(x, kernel *ggml.Tensor) *ggml.Tensor {
		return (&nn.Conv{Weight: kernel}).Upsample2D(x)
	})
	return x.Clamp(0, 1).RequireShape(1, latent.Dim(1)*v.Ratio(), latent.Dim(2)*v.Ratio(), 3)
}

// Encode is the inverse of Decode.
func (v *VAE) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	x := v.encoder.in.Forward2D(pixels).Autocast()
	x = v.encoder.forwardAfterInput(x, func(x, kernel *ggml.Tensor) *ggml.Tensor {
		pad := [3]int{0, 1, 1}
		return x.Conv(nn.Kernel(kernel), ggml.Window{Stride: [3]int{1, 2, 2}, Before: pad, After: pad}).Autocast()
	})
	return x.RequireShape(1, pixels.Dim(1)/v.Ratio(), pixels.Dim(2)/v.Ratio(), v.Channels())
}
