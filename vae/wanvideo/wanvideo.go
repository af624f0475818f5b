// Package wanvideo is the causal video VAEs of Wan 2.1 and 2.2. Both take 4k+1 frames. The newer one works on patches of
// 2x2 pixels, and has a shortcut without weights around each level. Qwen-Image's VAEs are of the same kind; see Image.
//
// This package is part of the engine. It is not offered as an API and may change in any release.
package wanvideo

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// FrameRatio is the number of frames in each latent frame but the first, which has one.
const FrameRatio = 4

// The latent channels of the two VAEs.
const (
	Channels21 = 16
	Channels22 = 48
)

// VAE is bound under the original names, but for its lists of levels.
type VAE struct {
	Encoder   *network `weight:"encoder"` // nil if the file has only the decoder
	Quant     *nn.Conv `weight:"conv1"`
	PostQuant nn.Conv  `weight:"conv2"`
	Decoder   network  `weight:"decoder"`

	statistics statistics
}

type network struct {
	In     nn.Conv `weight:"conv1"`
	Levels []level `weight:"levels"`

	Middle1   layer     `weight:"middle.0"`
	Attention attention `weight:"middle.1"`
	Middle2   layer     `weight:"middle.2"`

	OutNorm *ggml.Tensor `weight:"head.0.gamma"`
	Out     nn.Conv      `weight:"head.2"`
}

// level is one layer, or several that are grouped in one of the layouts' ways.
type level struct {
	layer
	Layers  []layer `weight:"layers,optional"`
	Sampler *layer  `weight:"sampler"`
}

func (l *level) layers() []layer {
	switch {
	case l.Layers == nil:
		return []layer{l.layer}
	case l.Sampler == nil:
		return l.Layers
	}
	return slices.Concat(l.Layers, []layer{*l.Sampler})
}

// layer is a residual block or a resampling.
type layer struct {
	Residual *struct {
		Norm1 *ggml.Tensor `weight:"0.gamma"`
		Conv1 nn.Conv      `weight:"2"`
		Norm2 *ggml.Tensor `weight:"3.gamma"`
		Conv2 nn.Conv      `weight:"6"`
	} `weight:"residual"`
	Shortcut *nn.Conv `weight:"shortcut"`

	Space *nn.Conv `weight:"resample.1"`
	Time  *nn.Conv `weight:"time_conv"`
}

type attention struct {
	Norm *ggml.Tensor `weight:"norm.gamma"`
	QKV  nn.Conv      `weight:"to_qkv"`
	Out  nn.Conv      `weight:"proj"`
}

var (
	originalNames = strings.NewReplacer(
		"encoder.downsamples.", "encoder.levels.", "decoder.upsamples.", "decoder.levels.", ".downsamples.", ".layers.", ".upsamples.", ".layers.",
	)
	diffusersNames = strings.NewReplacer(
		"post_quant_conv", "conv2", "quant_conv", "conv1", "conv_in", "conv1", "norm_out", "head.0", "conv_out", "head.2",
		"mid_block.resnets.0", "middle.0", "mid_block.attentions.0", "middle.1", "mid_block.resnets.1", "middle.2",
		"down_blocks", "levels", "up_blocks", "levels", "resnets", "layers", "downsampler", "sampler", "upsamplers.0", "sampler", "upsampler", "sampler",
		"norm1", "residual.0", "conv1", "residual.2", "norm2", "residual.3", "conv2", "residual.6", "conv_shortcut", "shortcut",
	)
)

// layoutOf finds the VAE, and the bias that has a value for each latent channel. That is nil if the set has no such VAE.
func layoutOf(set *weights.Set) (prefix string, names *strings.Replacer, bias *ggml.Tensor) {
	if prefix, ok := nn.Prefix(set.Tensors, "decoder.middle.0.residual.0.gamma", "", "vae."); ok {
		return prefix, originalNames, set.Tensors[prefix+"conv2.bias"]
	}
	if prefix, ok := nn.Prefix(set.Tensors, "decoder.mid_block.attentions.0.norm.gamma", "", "vae."); ok {
		return prefix, diffusersNames, set.Tensors[prefix+"post_quant_conv.bias"]
	}
	return "", nil, nil
}

// Detect gives the latent channels of the VAE in a set, or 0. Qwen-Image's has the same tensors as Wan 2.1's, and a
// decoder that was tuned on still images, so only its name tells.
func Detect(set *weights.Set) int {
	prefix, _, bias := layoutOf(set)
	if bias == nil || strings.Contains(set.Name(), "qwen") || strings.Contains(set.Config(prefix), "QwenImage") {
		return 0
	}
	return bias.Len()
}

// Load binds the VAE's tensors and removes them from the set.
func Load(set *weights.Set) (*VAE, error) {
	v, err := bind(set, usualStatistics)
	if err != nil {
		return nil, err
	}
	if v.Encoder != nil {
		err = v.Encoder.check()
	}
	return v, cmp.Or(v.Decoder.check(), err)
}

// bind takes the statistics for a file that has none, by its number of channels.
func bind(set *weights.Set, defaults map[int]statistics) (*VAE, error) {
	prefix, names, bias := layoutOf(set)
	if bias == nil {
		return nil, errors.New("it is no Wan VAE")
	}
	nn.Rename(set.Tensors, prefix, names)
	v, usual := &VAE{}, defaults[bias.Len()]
	v.statistics = statistics{slices.Clone(usual.Mean), slices.Clone(usual.Deviation)}
	if err := nn.ReadConfig(set.Config(prefix), &v.statistics); err != nil {
		return nil, errors.New("its VAE's config.json cannot be read")
	}
	if len(v.statistics.Mean) != bias.Len() || len(v.statistics.Deviation) != bias.Len() {
		return nil, fmt.Errorf("it has no mean and deviation for each of its %d latent channels", bias.Len())
	}
	if err := nn.Bind(set.Tensors, prefix, v); err != nil {
		return nil, err
	}
	if v.Quant == nil {
		v.Encoder = nil
	}
	return v, nn.CheckRange("latents' deviation", 1e-3, 1e3, v.statistics.Deviation...)
}

// check holds a network to the ratios of Wan's VAEs.
func (n *network) check() error {
	if !n.isWhole() {
		return errors.New("one of its layers is neither a residual block nor a resampling")
	}
	inTime := 0
	for _, l := range n.layers() {
		if l.Space != nil && l.Time != nil {
			inTime++
		}
	}
	if inSpace := n.halvings(); inSpace != 3 || inTime != 2 {
		return fmt.Errorf("it lacks layers: it resamples space %d times and time %d times, not 3 and 2", inSpace, inTime)
	}
	return nil
}

// Reach is the number of latent frames before it that a decoded frame depends on, and one more, since the first latent
// frame of any run counts as a video's first.
func (v *VAE) Reach() int {
	// Each convolution sees two frames back, at its own rate. Four are in the middle, and one is before it.
	reach, rate := 10.0, 1.0
	for _, l := range v.Decoder.layers() {
		if l.Residual != nil {
			reach += 4 / rate
		} else if l.Time != nil {
			reach += 2 / rate
			rate *= 2
		}
	}
	return int(math.Ceil(reach+2/rate)) + 1
}

// Channels is the number of the latent's.
func (v *VAE) Channels() int { return len(v.statistics.Mean) }

// Ratio is the side of a latent cell, in pixels.
func (v *VAE) Ratio() int { return 8 * v.patch() }

func (v *VAE) patch() int {
	if v.Channels() == Channels22 {
		return 2
	}
	return 1
}
