package taesd

import (
	"errors"
	"fmt"

	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// layout holds the prefixes of the numbered layers of the encoder and the decoder, as one program saves them.
type layout struct {
	encoder, decoder string
	first            int // the number of the decoder's first convolution: the original counts the tanh before it
}

var layouts = []layout{
	{"encoder.layers.", "decoder.layers.", 0}, // diffusers
	{"vae.encoder.layers.", "vae.decoder.layers.", 0},
	{"first_stage_model.encoder.layers.", "first_stage_model.decoder.layers.", 0},
	{"taesd_encoder.", "taesd_decoder.", 1}, // ComfyUI
	{"encoder.", "decoder.", 1},
	{"encoder.", "", 1}, // the original's decoder, a file of its own
}

func find(set *weights.Set) (l layout, channels int) {
	for _, l := range layouts {
		in := set.Tensors[fmt.Sprint(l.decoder, l.first, ".weight")]
		if in != nil && len(in.Shape) == 4 && set.Tensors[fmt.Sprint(l.decoder, l.first+2, ".conv.4.weight")] != nil {
			return l, in.Dim(1)
		}
	}
	return layout{}, 0
}

// Detect reports whether a tiny autoencoder's decoder is among the weights.
func Detect(set *weights.Set) bool { return Channels(set) > 0 }

// Channels returns the latent channels of the tiny autoencoder in the set, or 0 if there is none.
func Channels(set *weights.Set) int {
	_, channels := find(set)
	return channels
}

// Load binds the autoencoder's tensors and removes them from the set.
func Load(set *weights.Set) (v *VAE, err error) {
	l, channels := find(set)
	if channels == 0 {
		return nil, errors.New("it holds no TAESD decoder")
	}
	v = &VAE{}
	v.decoder, err = bind(set.Tensors, l.decoder, l.first, 1)
	if err != nil {
		return nil, err
	}
	if set.Tensors[l.encoder+"0.weight"] != nil {
		v.encoder, err = bind(set.Tensors, l.encoder, 0, 0)
	}
	nn.Discard(set.Tensors, "vae_scale", "vae_shift") // they undo a scaling that ComfyUI applies and reel does not
	return v, err
}

// bind binds the layers of an nn.Sequential, starting at index at. gap is the number of indices that a layer without
// weights takes: 1 in the decoder, for its first activation and each upsampling, and 0 in the encoder.
func bind(tensors nn.Tensors, prefix string, at, gap int) (*network, error) {
	n := &network{}
	name := func(number int, rest string) string { return fmt.Sprint(prefix, number, ".", rest) }
	err := nn.Bind(tensors, name(at, ""), &n.in)
	levels := 1
	for at += 1 + gap; err == nil; at++ {
		kernel := tensors[name(at+gap, "weight")]
		switch {
		case len(n.layers) > nn.MaxDepth || levels > nn.MaxLevels:
			return nil, fmt.Errorf("it has over %d layers or %d levels", nn.MaxDepth, nn.MaxLevels)
		case tensors[name(at, "conv.0.weight")] != nil:
			b := &block{}
			n.layers = append(n.layers, layer{block: b})
			err = nn.Bind(tensors, name(at, ""), b)
		case kernel != nil && tensors[name(at+gap, "bias")] == nil:
			at += gap
			levels++
			n.layers = append(n.layers, layer{resize: kernel})
			delete(tensors, name(at, "weight"))
		default:
			return n, nn.Bind(tensors, name(at, ""), &n.out)
		}
	}
	return nil, err
}
