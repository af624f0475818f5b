// Package kl is the KL autoencoder of Stable Diffusion and FLUX.1, which Z-Image uses too.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package kl

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/banded"
)

// Scaling converts the VAE's latent to the diffusion model's: (latent - Shift)·Scale.
type Scaling struct {
	Scale float32 `json:"scaling_factor"`
	Shift float32 `json:"shift_factor"`
}

// VAE is diffusers' AutoencoderKL, bound under the original tensor names. SDXL's activations overflow F16, but not the
// BF16 that Autocast stores.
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
	return v.DecodeChunked(latent, 0)
}

// DecodeChunked is Decode within the memory that banded.BudgetFor allows.
func (v *VAE) DecodeChunked(latent *ggml.Tensor, chunkValues int) *ggml.Tensor {
	d := &v.Decoder
	latent = latent.Scale(1 / v.config.Scale).Shift(v.config.Shift)
	if v.PostQuantConv != nil {
		latent = v.PostQuantConv.Forward2D(latent)
	}
	height, width := latent.Dim(1)*v.Ratio(), latent.Dim(2)*v.Ratio()
	budget := v.budget(chunkValues, height*width, &d.Levels[len(d.Levels)-1], &d.sharedLayers)
	x := budget.Of(latent).Conv(&d.ConvIn).Carried().Held()
	x = v.midBlock(&d.sharedLayers, x)
	x = v.levels(d.Levels, x)
	x = v.activated(&d.NormOut, x).Conv(&d.ConvOut)
	x = x.Each(func(x *ggml.Tensor) *ggml.Tensor { return x.Shift(1).Scale(0.5).Clamp(0, 1) })
	return x.Whole().RequireShape(1, height, width, 3)
}

// Encode is the inverse of Decode. It returns the mean of the latent distribution, and does not sample it.
func (v *VAE) Encode(pixels *ggml.Tensor) *ggml.Tensor {
	return v.EncodeChunked(pixels, 0)
}

// EncodeChunked is Encode within the memory that banded.BudgetFor allows.
func (v *VAE) EncodeChunked(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
	e := v.Encoder
	x := v.budget(chunkValues, pixels.Dim(1)*pixels.Dim(2), &e.Levels[0], &e.sharedLayers).Of(pixels)
	x = x.Each(func(x *ggml.Tensor) *ggml.Tensor { return x.Scale(2).Shift(-1) })
	x = v.levels(e.Levels, x.Conv(&e.ConvIn).Carried().Held())
	x = v.midBlock(&e.sharedLayers, x)
	latent := v.activated(&e.NormOut, x).Conv(&e.ConvOut).Whole()
	if v.QuantConv != nil {
		latent = v.QuantConv.Forward2D(latent)
	}
	latent.RequireShape(1, pixels.Dim(1)/v.Ratio(), pixels.Dim(2)/v.Ratio(), 2*v.Channels()) // means, then log-variances
	return latent.Slice(3, 0, v.Channels()).Shift(-v.config.Shift).Scale(v.config.Scale)
}

// budget takes the level that has the image's own resolution.
func (v *VAE) budget(chunkValues, pixels int, outer *level, shared *sharedLayers) banded.Budget {
	largest := pixels * outer.Blocks[0].Norm1.Weight.Len()
	attended := pixels / (v.Ratio() * v.Ratio()) * shared.MidAttention.Norm.Weight.Len()
	return banded.BudgetFor(chunkValues, largest, attended)
}

const normEpsilon = 1e-6

// activated is a group norm and a SiLU.
func (v *VAE) activated(n *nn.GroupNorm, x *banded.Map) *banded.Map {
	norm := x.GroupNorm(n, v.config.Groups, normEpsilon)
	return x.Each(func(x *ggml.Tensor) *ggml.Tensor { return norm.Forward(x).SiLU() })
}

func (v *VAE) levels(levels []level, x *banded.Map) *banded.Map {
	for _, l := range levels {
		for i := range l.Blocks {
			x = v.resnet(&l.Blocks[i], x, (*banded.Map).HeldWithSource).Held()
		}
		if l.Downsample != nil {
			x = x.Downsample(l.Downsample).Held()
		}
		if l.Upsample != nil {
			x = x.Upsample(l.Upsample).Held()
		}
	}
	return x
}

// resnet takes the way to hold the feature map between its convolutions.
func (v *VAE) resnet(r *resnetBlock, x *banded.Map, held func(*banded.Map) *banded.Map) *banded.Map {
	h := held(v.activated(&r.Norm1, x).Conv(&r.Conv1).Carried())
	h = v.activated(&r.Norm2, h).Conv(&r.Conv2)
	return x.Residual(h, r.Shortcut)
}

// midBlock is two resnets around self-attention.
func (v *VAE) midBlock(e *sharedLayers, x *banded.Map) *banded.Map {
	x = v.resnet(&e.MidBlock1, x, (*banded.Map).HeldBeforeJoining)
	x = v.attend(&e.MidAttention, x.Joined())
	return v.resnet(&e.MidBlock2, x, (*banded.Map).HeldWithSource).Held()
}

// attend is single-head self-attention over all pixels. Keys and values are affine in x, so x itself serves as both, and
// is all that must be in memory at once. The keys' linear part moves to the queries, and their offset cancels in the
// softmax. The values' norm and projection come after attention, whose weights add up to 1.
func (v *VAE) attend(a *attention, x *banded.Map) *banded.Map {
	channels := x.Channels
	norm := x.GroupNorm(&a.Norm, v.config.Groups, normEpsilon)
	keys := x.Whole().Reshape(-1, 1, channels)
	nn.PerChannel(a.Key.Bias, keys)
	transposed := a.Key.Weight.Reshape(channels, channels).Cast(ggml.F32).Permute(1, 0)
	return x.Each(func(x *ggml.Tensor) *ggml.Tensor {
		queries := a.Query.Forward2D(norm.Forward(x)).MatMul(transposed).Mul(norm.Factor)
		h := ggml.Attention(queries.Reshape(-1, 1, channels), keys, keys, ggml.AttentionOptions{}).Reshape(x.Shape...)
		return a.Out.Forward2D(a.Value.Forward2D(norm.Forward(h))).Add(x)
	}).Carried().Held()
}
