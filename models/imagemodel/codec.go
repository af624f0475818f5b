// Package imagemodel is the part of a models.Model that all families of still pictures have in common: a KL autoencoder or
// the tiny one in its place, and perhaps a tiny one for sketches.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package imagemodel

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/vae/kl"
	"github.com/reel/reel/vae/taesd"
	"github.com/reel/reel/weights"
)

type autoencoder interface {
	Channels() int
	Ratio() int
	CanEncode() bool
	Encode(pixels *ggml.Tensor) *ggml.Tensor
	Decode(latent *ggml.Tensor) *ggml.Tensor
}

// Codec goes between pictures and latents. A family's model embeds it.
type Codec struct {
	main, tiny autoencoder
	tinySet    *weights.Set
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

// LoadTinyVAE comes before LoadVAE, if at all, since one set may serve both.
func (c *Codec) LoadTinyVAE(set *weights.Set) (err error) {
	c.tiny, err = taesd.Load(set)
	c.tinySet = set
	return err
}

// LoadVAE takes either kind of autoencoder. The scaling is as for kl.Load.
func (c *Codec) LoadVAE(set *weights.Set, scaling kl.Scaling) (err error) {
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

// Ratio is the number of pixels along each side of a latent cell.
func (c *Codec) Ratio() int { return c.main.Ratio() }

// Grid is the latent's shape, [1, rows, columns, channels].
func (c *Codec) Grid(size models.Size) []int {
	return []int{1, size.Height / c.Ratio(), size.Width / c.Ratio(), c.main.Channels()}
}

// Streams is that of models.Model.
func (c *Codec) Streams(size models.Size) []models.Stream {
	grid := c.Grid(size)
	return []models.Stream{{Name: "video", Tokens: grid[1] * grid[2], Channels: grid[3], Grid: grid, Order: []int{3, 0, 1, 2}}}
}

// EncodeVideo is that of models.Model.
func (c *Codec) EncodeVideo(pixels *ggml.Tensor) *ggml.Tensor {
	if !c.main.CanEncode() {
		return nil
	}
	return c.main.Encode(pixels).Reshape(-1, c.main.Channels())
}

// DecodeVideo is that of models.Model. A picture is one piece.
func (c *Codec) DecodeVideo(size models.Size, latent *ggml.Tensor, _ int) []*ggml.Tensor {
	return []*ggml.Tensor{c.decode(c.main, size, latent)}
}

// Sketch is that of models.Sketcher.
func (c *Codec) Sketch(size models.Size, latent *ggml.Tensor) *ggml.Tensor {
	if c.tiny == nil {
		return nil
	}
	return c.decode(c.tiny, size, latent)
}

func (c *Codec) decode(with autoencoder, size models.Size, latent *ggml.Tensor) *ggml.Tensor {
	return with.Decode(latent.Reshape(c.Grid(size)...)).RequireShape(1, size.Height, size.Width, 3)
}

// Spec is what every such family accepts.
func Spec() models.Spec {
	return models.Spec{
		Parts: []models.PartSpec{
			{Part: models.Diffusion, Required: true}, {Part: models.TextEncoder, Required: true}, {Part: models.VAE, Required: true},
			{Part: models.TinyVAE},
		},
		Streams:  []models.StreamKind{models.Image},
		Inputs:   []models.Role{models.RoleInit, models.RoleMask},
		Guidance: []models.GuidanceKind{models.CFG},
		Settings: []models.Setting{models.Hires},
	}
}
