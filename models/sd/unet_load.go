package sd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// configOf is the config.json of the network under a prefix, or "".
func configOf(set *weights.Set, prefix string) string {
	if prefix == "" {
		return set.Text("config")
	}
	return set.Text(strings.TrimSuffix(prefix, ".") + "/config.json")
}

// perLevel is a number for each level, which a config may give once for all.
type perLevel []int

func (p *perLevel) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && string(text) != "null" {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]int)(p))
}

// unetSettings holds the hyperparameters that the shapes do not show.
type unetSettings struct {
	Heads  perLevel `json:"attention_head_dim"` // the number of heads, despite its name
	Groups int      `json:"norm_num_groups"`
	Eps    float32  `json:"norm_eps"`
	Side   perLevel `json:"sample_size"` // in latent pixels
}

// fixedSettings change what diffusers computes without changing a shape. No Stable Diffusion sets them otherwise.
var fixedSettings = map[string]any{
	"act_fn": "silu", "center_input_sample": false, "flip_sin_to_cos": true, "freq_shift": 0.0, "downsample_padding": 1.0,
	"mid_block_scale_factor": 1.0, "resnet_out_scale_factor": 1.0, "resnet_skip_time_act": false,
	"resnet_time_scale_shift": "default", "time_embedding_type": "positional", "addition_embed_type": "text_time",
	"class_embed_type": nil, "time_embedding_act_fn": nil, "timestep_post_act": nil, "num_attention_heads": nil,
	"controlnet_conditioning_channel_order": "rgb",
}

// readUNetConfig reads a config over some defaults. It leaves the keys that are not fixed for this network to the caller.
func readUNetConfig(config string, s unetSettings, notFixed ...string) (unetSettings, error) {
	s.Heads, s.Side = slices.Clone(s.Heads), nil
	var all map[string]any
	if err := cmp.Or(nn.ReadConfig(config, &s), nn.ReadConfig(config, &all)); err != nil {
		return s, fmt.Errorf("the UNet's config cannot be read (%w)", err)
	}
	for key, usual := range fixedSettings {
		if all[key] != nil && all[key] != usual && !slices.Contains(notFixed, key) {
			return s, fmt.Errorf("the UNet's %s is %v, which reel does not run", key, all[key])
		}
	}
	return s, cmp.Or(nn.CheckEpsilon(s.Eps), nn.CheckRange("number of groups", 1, 1024, s.Groups), nn.CheckRange("sample_size", 1, 1024, s.Side...))
}

func (m *model) loadUNet(set *weights.Set) error {
	prefix, _ := unetPrefix(set.Tensors)
	settings, err := readUNetConfig(configOf(set, prefix), unetSettings{Groups: 32, Eps: 1e-5})
	if err != nil {
		return err
	}
	nn.Rename(set.Tensors, prefix, strings.NewReplacer(originalNames()...))
	usesConvProjection := false // SD 1's proj_in is a 1x1 convolution, and later models' a linear layer
	for name, t := range set.Tensors {
		if strings.HasPrefix(name, prefix+"up_blocks") && strings.HasSuffix(name, "proj_in.weight") && len(t.Shape) == 4 {
			usesConvProjection = true
		}
	}
	shapeKernels(set, prefix)
	m.layers = models.LayersOf(models.Diffusion, set.Tensors, prefix, loraNames())
	u := &m.unet
	if err := nn.Bind(set.Tensors, prefix, u); err != nil {
		return err
	}
	if err := u.check(); err != nil {
		return err
	}
	width := promptWidth(u.levels())
	switch {
	case u.Added != nil:
		m.version = xl
	case width == 768, width != 1024 && usesConvProjection:
		m.version = v1
	default:
		m.version = v2
	}
	if len(settings.Side) > 0 {
		m.latentSide = settings.Side[0]
	}
	if settings.Heads == nil && m.version == v1 {
		settings.Heads = perLevel{8}
	}
	u.groups, u.eps, m.settings = settings.Groups, settings.Eps, settings
	return u.setHeads(settings.Heads, u.Up)
}

const latentChannels = 4

// check refuses the variants of Stable Diffusion that reel does not run, and a UNet whose up blocks do not mirror its
// down blocks.
func (u *unet) check() error {
	const refinerInputs = 2560
	in := u.In.Weight
	switch {
	case len(in.Shape) != 4:
		return fmt.Errorf("%s has the shape %v", in.Name, in.Shape)
	case in.Dim(1) != latentChannels && !u.inpaints():
		return fmt.Errorf("its UNet takes %d channels, as models for depth, editing, video or upscaling do, which reel does not run", in.Dim(1))
	case u.Added != nil && u.Added.First.Weight.Len() == refinerInputs*u.Added.First.Bias.Len():
		return errors.New("it is SDXL's refiner, which reel does not run")
	case len(u.Down) != len(u.Up) || len(u.Down) > nn.MaxLevels:
		return fmt.Errorf("its UNet has %d levels down and %d up", len(u.Down), len(u.Up))
	case promptWidth(u.levels()) == 0:
		return errors.New("its UNet takes no prompt")
	}
	for i, down := range u.Down {
		up := u.Up[len(u.Up)-1-i]
		lowest := i == len(u.Down)-1
		resamples := (down.Downsample == nil) == lowest && (up.Upsample == nil) == (i == 0)
		if len(up.Resnets) != len(down.Resnets)+1 || !resamples || !down.complete() || !up.complete() {
			return fmt.Errorf("blocks are missing at level %d of its UNet", i)
		}
	}
	for _, l := range u.levels() {
		if slices.ContainsFunc(l.Transformers, func(t transformer) bool { return t.Blocks == nil }) {
			return errors.New("a transformer of its UNet has no blocks")
		}
	}
	return nil
}

func (l level) complete() bool { return l.Transformers == nil || len(l.Transformers) == len(l.Resnets) }

// promptWidth returns the cross-attention dimension, or 0 for a network without cross-attention.
func promptWidth(levels []level) int {
	for _, l := range levels {
		for _, t := range l.Transformers {
			for _, b := range t.Blocks {
				return b.CrossAttention.Key.Weight.Len() / t.width()
			}
		}
	}
	return 0
}

// setHeads takes the number of heads at each level, or nil for the 64-channel heads of SD 2 and SDXL. up has the
// levels that mirror the encoder's.
func (u *unetEncoder) setHeads(heads perLevel, up []level) error {
	const usualSize = 64
	own := u.levels()
	for i, l := range slices.Concat(own, up) {
		depth := len(u.Down) - 1 - max(i-len(own), 0)
		if i < len(u.Down) {
			depth = i
		}
		for j := range l.Transformers {
			t := &l.Transformers[j]
			n := t.width() / usualSize
			if len(heads) > 0 {
				n = heads[min(depth, len(heads)-1)]
			}
			if n < 1 || t.width()%n != 0 {
				return fmt.Errorf("its UNet's width of %d does not make %d heads", t.width(), n)
			}
			t.headSize = t.width() / n
		}
	}
	return nil
}
