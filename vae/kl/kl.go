// Package kl is the KL autoencoder of Stable Diffusion and FLUX.1, which Z-Image uses too.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package kl

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// Scaling gives the diffusion model's latent from the autoencoder's own: (latent - Shift)·Scale.
type Scaling struct {
	Scale float32 `json:"scaling_factor"`
	Shift float32 `json:"shift_factor"`
}

// VAE is the two networks, under their original names. A picture passes through whole, since the norms and the
// attention see all of it. SDXL's activations overflow F16, but not the BF16 that Autocast stores.
type VAE struct {
	Encoder *struct {
		ends
		Levels []level `weight:"down"`
	} `weight:"encoder"`
	AfterEncoder  *nn.Conv `weight:"quant_conv"`
	BeforeDecoder *nn.Conv `weight:"post_quant_conv"`
	Decoder       struct {
		ends
		Levels []level `weight:"up"` // from the smallest, once loaded
	} `weight:"decoder"`

	settings settings
}

// ends is what the encoder and the decoder have besides their levels.
type ends struct {
	In        nn.Conv      `weight:"conv_in"`
	First     residual     `weight:"mid.block_1"`
	Attention attention    `weight:"mid.attn_1"`
	Second    residual     `weight:"mid.block_2"`
	Norm      nn.GroupNorm `weight:"norm_out"`
	Out       nn.Conv      `weight:"conv_out"`
}

type level struct {
	Blocks []residual `weight:"block"`
	Down   *nn.Conv   `weight:"downsample.conv"`
	Up     *nn.Conv   `weight:"upsample.conv"`
}

type residual struct {
	FirstNorm  nn.GroupNorm `weight:"norm1"`
	First      nn.Conv      `weight:"conv1"`
	SecondNorm nn.GroupNorm `weight:"norm2"`
	Second     nn.Conv      `weight:"conv2"`
	Shortcut   *nn.Conv     `weight:"nin_shortcut"`
}

type attention struct {
	Norm  nn.GroupNorm `weight:"norm"`
	Query nn.Conv      `weight:"q"`
	Key   nn.Conv      `weight:"k"`
	Value nn.Conv      `weight:"v"`
	Out   nn.Conv      `weight:"proj_out"`
}

// Channels is the latent's.
func (v *VAE) Channels() int { return v.Decoder.In.Weight.Dim(1) }

// Ratio is the number of pixels along each side of a latent cell.
func (v *VAE) Ratio() int { return 1 << (len(v.Decoder.Levels) - 1) }

// CanEncode is false for a file that has only the decoder.
func (v *VAE) CanEncode() bool { return v.Encoder != nil }

// Decode maps the diffusion model's latent [1, rows, columns, channels] to a picture [1, height, width, 3] in 0..1.
func (v *VAE) Decode(latent *ggml.Tensor) *ggml.Tensor {
	d, x := &v.Decoder, latent.Scale(1/v.settings.Scale).Shift(v.settings.Shift)
	if v.BeforeDecoder != nil {
		x = v.BeforeDecoder.Forward2D(x)
	}
	x = v.levels(d.Levels, v.middle(&d.ends, d.In.Forward2D(x).Autocast()))
	x = d.Out.Forward2D(v.norm(&d.Norm, x).SiLU())
	return x.Shift(1).Scale(0.5).Clamp(0, 1).RequireShape(1, latent.Dim(1)*v.Ratio(), latent.Dim(2)*v.Ratio(), 3)
}

// Encode is the reverse of Decode. It gives the mean of the latent's distribution.
func (v *VAE) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	e := v.Encoder
	x := v.middle(&e.ends, v.levels(e.Levels, e.In.Forward2D(pixels.Scale(2).Shift(-1)).Autocast()))
	x = e.Out.Forward2D(v.norm(&e.Norm, x).SiLU())
	if v.AfterEncoder != nil {
		x = v.AfterEncoder.Forward2D(x)
	}
	x.RequireShape(1, pixels.Dim(1)/v.Ratio(), pixels.Dim(2)/v.Ratio(), 2*v.Channels()) // means, then variances
	return x.Slice(3, 0, v.Channels()).Shift(-v.settings.Shift).Scale(v.settings.Scale)
}

func (v *VAE) norm(n *nn.GroupNorm, x *ggml.Tensor) *ggml.Tensor {
	return n.Forward(x, v.settings.Groups, 1e-6)
}

func (v *VAE) levels(levels []level, x *ggml.Tensor) *ggml.Tensor {
	for _, l := range levels {
		for i := range l.Blocks {
			x = v.residual(&l.Blocks[i], x)
		}
		if l.Down != nil {
			l.Down.Weight.RequireShape(x.Dim(3), x.Dim(3), 3, 3)
			x = l.Down.Forward(x, ggml.Window{Stride: [3]int{1, 2, 2}, After: [3]int{0, 1, 1}}).Autocast()
		}
		if l.Up != nil {
			x = l.Up.Upsample2D(x)
		}
	}
	return x
}

func (v *VAE) residual(r *residual, x *ggml.Tensor) *ggml.Tensor {
	h := r.First.Forward2D(v.norm(&r.FirstNorm, x).SiLU()).Autocast()
	if r.Shortcut != nil {
		x = r.Shortcut.Forward2D(x).Autocast()
	}
	return r.Second.Forward2D(v.norm(&r.SecondNorm, h).SiLU()).RequireShape(x.Shape...).Add(x).Autocast()
}

// middle has one head of attention, as wide as the picture has channels.
func (v *VAE) middle(e *ends, x *ggml.Tensor) *ggml.Tensor {
	x = v.residual(&e.First, x)
	a := &e.Attention
	h := v.norm(&a.Norm, x)
	head := func(c *nn.Conv) *ggml.Tensor { return c.Forward2D(h).Reshape(-1, 1, x.Dim(3)) }
	h = ggml.Attention(head(&a.Query), head(&a.Key), head(&a.Value), ggml.AttentionOptions{}).Reshape(x.Shape...)
	return v.residual(&e.Second, a.Out.Forward2D(h).Add(x).Autocast())
}
