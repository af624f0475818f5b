// Package kl is the KL autoencoder of Stable Diffusion and FLUX.1, which Z-Image uses too.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package kl

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Scaling converts the VAE's latent to the diffusion model's: (latent - Shift)·Scale.
type Scaling struct {
	Scale float32 `json:"scaling_factor"`
	Shift float32 `json:"shift_factor"`
}

// VAE is diffusers' AutoencoderKL, bound under the original tensor names. It is never tiled, because its group norms
// and attention span the whole image. SDXL's activations overflow F16, but not the BF16 that Autocast stores.
type VAE struct {
	Encoder *struct {
		sharedLayers
		Levels []level `weight:"down"`
	} `weight:"encoder"`
	QuantConv     *nn.Conv `weight:"quant_conv"`
	PostQuantConv *nn.Conv `weight:"post_quant_conv"`
	Decoder       struct {
		sharedLayers
		Levels []level `weight:"up"` // lowest resolution first, after Load
	} `weight:"decoder"`

	config config
}

// sharedLayers are the layers that both the encoder and the decoder have outside their levels.
type sharedLayers struct {
	ConvIn       nn.Conv      `weight:"conv_in"`
	MidBlock1    resnetBlock  `weight:"mid.block_1"`
	MidAttention attention    `weight:"mid.attn_1"`
	MidBlock2    resnetBlock  `weight:"mid.block_2"`
	NormOut      nn.GroupNorm `weight:"norm_out"`
	ConvOut      nn.Conv      `weight:"conv_out"`
}

// level is the blocks of one resolution.
type level struct {
	Blocks     []resnetBlock `weight:"block"`
	Downsample *nn.Conv      `weight:"downsample.conv"`
	Upsample   *nn.Conv      `weight:"upsample.conv"`
}

type resnetBlock struct {
	Norm1    nn.GroupNorm `weight:"norm1"`
	Conv1    nn.Conv      `weight:"conv1"`
	Norm2    nn.GroupNorm `weight:"norm2"`
	Conv2    nn.Conv      `weight:"conv2"`
	Shortcut *nn.Conv     `weight:"nin_shortcut"`
}

type attention struct {
	Norm  nn.GroupNorm `weight:"norm"`
	Query nn.Conv      `weight:"q"`
	Key   nn.Conv      `weight:"k"`
	Value nn.Conv      `weight:"v"`
	Out   nn.Conv      `weight:"proj_out"`
}

// Channels returns the number of latent channels.
func (v *VAE) Channels() int { return v.Decoder.ConvIn.Weight.Dim(1) }

// Ratio returns the spatial compression factor: the pixels along each side of one latent pixel.
func (v *VAE) Ratio() int { return 1 << (len(v.Decoder.Levels) - 1) }

// CanEncode is false for a file that has only the decoder.
func (v *VAE) CanEncode() bool { return v.Encoder != nil }

// Decode maps the diffusion model's latent [1, rows, columns, channels] to an image [1, height, width, 3] in 0..1.
func (v *VAE) Decode(latent *ggml.Tensor) *ggml.Tensor {
	d := &v.Decoder
	x := latent.Scale(1 / v.config.Scale).Shift(v.config.Shift)
	if v.PostQuantConv != nil {
		x = v.PostQuantConv.Forward2D(x)
	}
	x = d.ConvIn.Forward2D(x).Autocast()
	x = v.midBlock(&d.sharedLayers, x)
	x = v.levels(d.Levels, x)
	x = d.ConvOut.Forward2D(v.norm(&d.NormOut, x).SiLU())
	x = x.Shift(1).Scale(0.5).Clamp(0, 1)
	return x.RequireShape(1, latent.Dim(1)*v.Ratio(), latent.Dim(2)*v.Ratio(), 3)
}

// Encode is the inverse of Decode. It returns the mean of the latent distribution, and does not sample it.
func (v *VAE) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	e := v.Encoder
	x := e.ConvIn.Forward2D(pixels.Scale(2).Shift(-1)).Autocast()
	x = v.levels(e.Levels, x)
	x = v.midBlock(&e.sharedLayers, x)
	x = e.ConvOut.Forward2D(v.norm(&e.NormOut, x).SiLU())
	if v.QuantConv != nil {
		x = v.QuantConv.Forward2D(x)
	}
	x.RequireShape(1, pixels.Dim(1)/v.Ratio(), pixels.Dim(2)/v.Ratio(), 2*v.Channels()) // means, then log-variances
	return x.Slice(3, 0, v.Channels()).Shift(-v.config.Shift).Scale(v.config.Scale)
}

func (v *VAE) norm(n *nn.GroupNorm, x *ggml.Tensor) *ggml.Tensor {
	return n.Forward(x, v.config.Groups, 1e-6)
}

func (v *VAE) levels(levels []level, x *ggml.Tensor) *ggml.Tensor {
	for _, l := range levels {
		for i := range l.Blocks {
			x = v.resnet(&l.Blocks[i], x)
		}
		if l.Downsample != nil {
			l.Downsample.Weight.RequireShape(x.Dim(3), x.Dim(3), 3, 3)
			x = l.Downsample.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, After: [3]int{0, 1, 1}}).Autocast()
		}
		if l.Upsample != nil {
			x = l.Upsample.Upsample2D(x)
		}
	}
	return x
}

func (v *VAE) resnet(r *resnetBlock, x *ggml.Tensor) *ggml.Tensor {
	h := r.Conv1.Forward2D(v.norm(&r.Norm1, x).SiLU()).Autocast()
	if r.Shortcut != nil {
		x = r.Shortcut.Forward2D(x).Autocast()
	}
	h = r.Conv2.Forward2D(v.norm(&r.Norm2, h).SiLU())
	return h.RequireShape(x.Shape...).Add(x).Autocast()
}

// midBlock is two resnets around single-head self-attention over all pixels.
func (v *VAE) midBlock(e *sharedLayers, x *ggml.Tensor) *ggml.Tensor {
	x = v.resnet(&e.MidBlock1, x)
	a := &e.MidAttention
	h := v.norm(&a.Norm, x)
	head := func(c *nn.Conv) *ggml.Tensor { return c.Forward2D(h).Reshape(-1, 1, x.Dim(3)) }
	h = ggml.Attention(head(&a.Query), head(&a.Key), head(&a.Value), ggml.AttentionOptions{}).Reshape(x.Shape...)
	x = a.Out.Forward2D(h).Add(x).Autocast()
	return v.resnet(&e.MidBlock2, x)
}
