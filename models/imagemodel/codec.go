// Package imagemodel is what the families of image models have in common: the recipes of img2img, inpainting and the
// hires fix, reference images, and a KL autoencoder, Qwen-Image's or the tiny one, with perhaps a tiny one for previews.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package imagemodel

import (
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/vae/taesd"
	"github.com/reel/reel/vae/wanvideo"
	"github.com/reel/reel/weights"
)

type autoencoder interface {
	Channels() int
	Ratio() int
	CanEncode() bool
	Encode(pixels *ggml.Tensor) *ggml.Tensor
	Decode(latent *ggml.Tensor) *ggml.Tensor
}

// chunkedAutoencoder can work within a budget, with the same result. chunkValues is that of models.Codec.
type chunkedAutoencoder interface {
	EncodeChunked(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor
	DecodeChunked(latent *ggml.Tensor, chunkValues int) *ggml.Tensor
}

// VAEs goes between images and latents. A family's model embeds it.
type VAEs struct {
	main, tiny autoencoder
	tinySet    *weights.Set
	alpha      bool // of main
}

// Detect lists the parts that the weights can be for a latent of that many channels.
func Detect(set *weights.Set, channels int) []models.Part {
	switch channels {
	case kl.Channels(set):
		return []models.Part{models.VAE}
	case taesd.Channels(set):
		return []models.Part{models.VAE, models.TinyVAE}
	}
	return nil
}

// SD3Name is in the names of Stable Diffusion 3's VAE, which has the shapes of FLUX.1's and other latents.
const SD3Name = `sd[-_ ]?3|stable[-_ ]diffusion[-_ ]3`

// LoadTinyVAE comes before LoadVAE, if at all, since one set may serve both.
func (c *VAEs) LoadTinyVAE(set *weights.Set) (err error) {
	c.tiny, err = taesd.Load(set)
	c.tinySet = set
	return err
}

// LoadVAE takes either kind of autoencoder. The scaling is as for kl.Load.
func (c *VAEs) LoadVAE(set *weights.Set, scaling kl.Scaling) (err error) {
	switch {
	case set == c.tinySet:
		c.main = c.tiny
	case taesd.Detect(set):
		c.main, err = taesd.Load(set)
	default:
		c.main, err = kl.Load(set, scaling)
	}
	return err
}

// DetectQwen is Detect for the VAEs of Qwen-Image, with 16 channels, and of Qwen-Image 2.1, with 64.
func DetectQwen(set *weights.Set, channels int) []models.Part {
	if wanvideo.DetectImage(set) == channels {
		return []models.Part{models.VAE}
	}
	return nil
}

// MatchQwen is a Family.Match that prefers Qwen-Image's VAE to Wan 2.1's. They have the same shapes and latents, and its
// decoder was tuned for images.
func MatchQwen(_ *weights.Set, part models.Part, file *weights.Set) models.Match {
	if part == models.VAE && strings.Contains(file.Name(), "qwen") {
		return models.Meant
	}
	return models.Possible
}

// LoadQwenVAE is LoadVAE for those. Their latents come normalized.
func (c *VAEs) LoadQwenVAE(set *weights.Set) error {
	vae, err := wanvideo.LoadImage(set)
	if err == nil {
		c.main, c.alpha = vae, vae.HasAlpha()
	}
	return err
}

// Ratio is the number of pixels along each side of a latent cell.
func (c *VAEs) Ratio() int { return c.main.Ratio() }

// Grid is the latent's shape, [1, rows, columns, channels].
func (c *VAEs) Grid(size models.Size) []int {
	return []int{1, size.Height / c.Ratio(), size.Width / c.Ratio(), c.main.Channels()}
}

// Streams is that of models.Model.
func (c *VAEs) Streams(size models.Size) []models.Stream {
	grid := c.Grid(size)
	return []models.Stream{models.VideoLatent(grid[0], grid[1], grid[2], grid[3])}
}

// Codec is that of models.Model. An image is one chunk.
func (c *VAEs) Codec(int) models.Codec {
	codec := models.Codec{Decode: func(size models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
		return []*ggml.Tensor{c.decode(c.main, size, latent)}
	}}
	codec.Alpha = c.alpha
	if c.main.CanEncode() {
		codec.Encode = func(pixels *ggml.Tensor) *ggml.Tensor { return c.main.Encode(pixels).Reshape(-1, c.main.Channels()) }
	}
	if chunked, ok := c.main.(chunkedAutoencoder); ok {
		codec.Decode = func(size models.Size, latent *ggml.Tensor, chunkValues int) []*ggml.Tensor {
			return []*ggml.Tensor{chunked.DecodeChunked(latent.Reshape(c.Grid(size)...), chunkValues)}
		}
		codec.EncodeChunked = func(pixels *ggml.Tensor, chunkValues int) *ggml.Tensor {
			return chunked.EncodeChunked(pixels, chunkValues).Reshape(-1, c.main.Channels())
		}
	}
	if c.tiny != nil {
		codec.DecodeTiny = func(size models.Size, latent *ggml.Tensor) *ggml.Tensor { return c.decode(c.tiny, size, latent) }
	}
	return codec
}

func (c *VAEs) decode(with autoencoder, size models.Size, latent *ggml.Tensor) *ggml.Tensor {
	return with.Decode(latent.Reshape(c.Grid(size)...)).RequireShape(1, size.Height, size.Width, models.Excerpt{Alpha: c.alpha}.Colors())
}
