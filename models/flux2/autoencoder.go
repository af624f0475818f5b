package flux2

import (
	"cmp"
	"errors"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/weights"
)

const (
	patch    = 2   // cells of the KL autoencoder's latent along each side of a token
	channels = 128 // of a token
)

// autoencoder is a KL autoencoder whose latent is packed into tokens, which a batch norm's statistics then normalize.
// The sampler works on those tokens, since other programs draw their noise in that shape.
type autoencoder struct {
	kl         imagemodel.VAEs
	statistics struct {
		Mean     *ggml.Tensor `weight:"running_mean"`
		Variance *ggml.Tensor `weight:"running_var"`
	}
	epsilon float32
}

func vaePrefix(set *weights.Set) (string, bool) {
	prefix, ok := nn.Prefix(set.Tensors, "bn.running_mean", "", "vae.", "first_stage_model.")
	return prefix, ok && patch*patch*kl.Channels(set) == channels
}

func (a *autoencoder) loadVAE(set *weights.Set) error {
	prefix, _ := vaePrefix(set)
	config := struct {
		Epsilon float32 `json:"batch_norm_eps"`
	}{1e-4}
	if nn.ReadConfig(set.Config(prefix), &config) != nil {
		return errors.New("its VAE's config.json cannot be read")
	}
	a.epsilon = config.Epsilon
	nn.Discard(set.Tensors, prefix+"bn.num_batches_tracked")
	delete(set.Raw, prefix+"bn.num_batches_tracked")
	// The original names have these two inside the encoder and the decoder.
	nn.Rename(set.Tensors, prefix, strings.NewReplacer("encoder.quant_conv.", "quant_conv.", "decoder.post_quant_conv.", "post_quant_conv."))
	return cmp.Or(nn.Bind(set.Tensors, prefix+"bn", &a.statistics), a.kl.LoadVAE(set, kl.Scaling{Scale: 1}), nn.CheckEpsilon(a.epsilon))
}

// side is that of a token, in pixels.
func (a *autoencoder) side() int { return patch * a.kl.Ratio() }

func (a *autoencoder) Streams(size models.Size) []models.Stream {
	return []models.Stream{models.VideoLatent(1, size.Height/a.side(), size.Width/a.side(), channels)}
}

// pack maps the KL autoencoder's latent [rows·columns, channels] to tokens.
func (a *autoencoder) pack(latent *ggml.Tensor, columns int) *ggml.Tensor {
	tokens := mmdit.Pack(latent, columns)
	return tokens.Sub(nn.PerChannel(a.statistics.Mean, tokens)).Div(a.deviation())
}

func (a *autoencoder) unpack(tokens *ggml.Tensor, columns int) *ggml.Tensor {
	return mmdit.Unpack(tokens.Mul(a.deviation()).Add(nn.PerChannel(a.statistics.Mean, tokens)), columns)
}

func (a *autoencoder) deviation() *ggml.Tensor {
	return a.statistics.Variance.RequireShape(channels).Shift(a.epsilon).Sqrt()
}

// Codec crops an image about its center to whole tokens, which is how a reference is fitted.
func (a *autoencoder) Codec(stream int) models.Codec {
	inner := a.kl.Codec(stream)
	codec := models.Codec{Decode: func(size models.Size, tokens *ggml.Tensor, chunkValues int) []*ggml.Tensor {
		return inner.Decode(size, a.unpack(tokens, size.Width/a.kl.Ratio()), chunkValues)
	}}
	if inner.Encode == nil {
		return codec
	}
	encode := func(pixels *ggml.Tensor, with func(*ggml.Tensor) *ggml.Tensor) *ggml.Tensor {
		for axis := 1; axis <= 2; axis++ {
			spare := pixels.Dim(axis) % a.side()
			pixels = pixels.Slice(axis, spare/2, pixels.Dim(axis)-spare+spare/2)
		}
		return a.pack(with(pixels), pixels.Dim(2)/a.kl.Ratio())
	}
	codec.Encode = func(pixels *ggml.Tensor) *ggml.Tensor { return encode(pixels, inner.Encode) }
	codec.EncodeChunked = func(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
		return encode(pixels, func(x *ggml.Tensor) *ggml.Tensor { return inner.EncodeChunked(x, chunkValues) })
	}
	return codec
}

// upscale resizes tokens [1, rows, columns, channels] as the latent that they are packed from. Interpolating the tokens
// themselves would mix up the places within a patch.
func (a *autoencoder) upscale(tokens *ggml.Tensor, size models.Size) *ggml.Tensor {
	rows, columns := patch*tokens.Dim(1), patch*tokens.Dim(2)
	latent := a.unpack(tokens.Reshape(-1, channels), columns).Reshape(1, rows, columns, -1)
	grid := a.kl.Grid(size)
	latent = imagemodel.Resize(latent, grid[1], grid[2])
	return a.pack(latent.Reshape(-1, grid[3]), grid[2]).Reshape(a.Streams(size)[models.VideoStream].Grid...)
}
