package h3video

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// The statistics of the released model's latents, for files that lack them.
var (
	latentsMean = []float32{
		0.85809034, -0.96065915, 1.066164, -0.50903255, -0.2727582, -1.3675414, -0.2553255, -0.26907554,
		-0.5376841, -0.04640973, 0.66573703, 0.19690128, -0.5460608, -0.4035342, -0.23683025, 0.25928453,
		-0.30133945, 0.21134199, -1.1206849, 0.35819334, -0.042251438, 0.260483, 0.22864093, 0.7056032,
	}
	latentsStd = []float32{
		1.2223774, 1.2767264, 1.6831775, 1.7549455, 1.5636216, 2.1941435, 0.9653138, 1.0569886,
		0.8419489, 0.7729953, 1.8955938, 0.94684184, 0.79968095, 0.449889, 0.71974, 0.6936293,
		2.961095, 2.76942, 3.0496185, 2.1088054, 3.2762263, 3.1627357, 2.2816813, 2.6127844,
	}
)

// config has diffusers' keys.
type config struct {
	SpatialStrides  []int     `json:"spatial_downsample_factors"`
	TemporalStrides []int     `json:"temporal_downsample_factors"`
	Groups          int       `json:"norm_num_groups"`
	Eps             float32   `json:"norm_eps"`
	Padding         string    `json:"spatial_padding_mode"`
	HeadSize        int       `json:"decoder_attention_head_dim"`
	Theta           float64   `json:"decoder_rope_theta"`
	RotaryFraction  float64   `json:"decoder_rope_dim_ratio"`
	DecoderEps      float32   `json:"decoder_norm_eps"`
	ClipFrames      int       `json:"clip_length"`
	DroppedLatents  int       `json:"token_drop"`
	Mean            []float32 `json:"latents_mean"`
	Std             []float32 `json:"latents_std"`
}

func (c *config) rotaryChannels() int { return int(float64(c.HeadSize) * c.RotaryFraction) }

func find(set *weights.Set) (prefix string, ok bool) {
	prefix, ok = nn.Prefix(set.Tensors, "decoder.register_tokens", "", "vae.", "first_stage_model.")
	return prefix, ok && set.Tensors[prefix+"post_quant_conv.weight"] != nil
}

// Detect reports whether the VAE is among the weights.
func Detect(set *weights.Set) bool {
	_, ok := find(set)
	return ok
}

var originalNames = strings.NewReplacer(
	"down_blocks.", "down.", "resnets.", "block.", "downsamplers.0", "downsample", "conv_shortcut", "nin_shortcut",
	"proj_in", "x_embedder", "to_out.0", "to_out", "ff.net.0.proj", "ff.w1", "ff.net.2", "ff.w2",
)

// Load binds the VAE's tensors and removes them from the set. Settings that the set lacks are the released model's.
func Load(set *weights.Set) (*VAE, error) {
	prefix, ok := find(set)
	if !ok {
		return nil, errors.New("it holds no video VAE of MiniMax-H3")
	}
	v := &VAE{tiling: tiling{side: 256, overlap: 64}, config: config{
		SpatialStrides: []int{2, 2, 2, 2, 1, 1}, TemporalStrides: []int{1, 2, 2, 1, 1, 1}, Groups: 32, Eps: 1e-6, Padding: "reflect",
		HeadSize: 64, Theta: 100, RotaryFraction: 0.75, DecoderEps: 1e-5, ClipFrames: clipFrames, DroppedLatents: clipLatents - tailLatents,
		Mean: slices.Clone(latentsMean), Std: slices.Clone(latentsStd),
	}}
	if err := nn.ReadConfig(set.Config(prefix), &v.config); err != nil {
		return nil, fmt.Errorf("its VAE's config.json cannot be read (%w)", err)
	}
	if err := v.config.check(); err != nil {
		return nil, err
	}
	nn.Rename(set.Tensors, prefix+"encoder.", originalNames)
	nn.Rename(set.Tensors, prefix+"decoder.", originalNames)
	nn.Discard(set.Tensors, prefix+"decoder.mask_token") // left from training
	if err := nn.Bind(set.Tensors, prefix, v); err != nil {
		return nil, err
	}
	var err error
	v.Mean, v.Std, err = nn.LatentStatistics(v.Channels(), v.Mean, v.Std, v.config.Mean, v.config.Std)
	if err := cmp.Or(err, v.check()); err != nil {
		return nil, err
	}
	v.Decoder.setHeadRows(&v.config)
	return v, nil
}

func (c *config) check() error {
	err := cmp.Or(
		nn.CheckRange("VAE's number of levels", 1, nn.MaxLevels, len(c.SpatialStrides)),
		nn.CheckRange("VAE's stride", 1, 2, slices.Concat(c.SpatialStrides, c.TemporalStrides)...),
		nn.CheckRange("VAE's spatial compression", 1, 64, product(c.SpatialStrides)),
		nn.CheckRange("VAE's number of groups", 1, 1024, c.Groups),
		nn.CheckRange("VAE's head size", 6, 1024, c.HeadSize),
		nn.CheckRange("VAE's decoder_rope_dim_ratio", 0, 1, c.RotaryFraction),
		nn.CheckEpsilon(c.Eps), nn.CheckEpsilon(c.DecoderEps), nn.CheckRoPETheta(c.Theta),
	)
	switch {
	case err != nil:
		return err
	case c.ClipFrames != clipFrames || c.DroppedLatents != clipLatents-tailLatents || c.Padding != "reflect" ||
		len(c.TemporalStrides) != len(c.SpatialStrides) || product(c.TemporalStrides) != frameStride:
		return errors.New("its VAE's clips, padding or temporal compression are not MiniMax-H3's")
	case c.rotaryChannels() == 0 || c.rotaryChannels()%6 != 0:
		return fmt.Errorf("its VAE rotates %d channels of a head, which three axes cannot share", c.rotaryChannels())
	}
	return nil
}

func (v *VAE) check() error {
	if v.Decoder.Out.Bias.Len() != 3*frameStride*v.Scale()*v.Scale() {
		return errors.New("its VAE does not make 4 frames of a latent, so it may be an image model's; use MiniMax-H3's video VAE")
	}
	if width := v.Decoder.In.Bias.Len(); width%v.config.HeadSize != 0 {
		return fmt.Errorf("its VAE's width of %d is not whole heads of %d", width, v.config.HeadSize)
	}
	for i, b := range v.Decoder.Blocks {
		if (b.QKV == nil) != (v.Decoder.Blocks[0].QKV == nil) || b.QKV == nil && (b.Query == nil || b.Key == nil || b.Value == nil) || len(b.Down.Weight.Shape) != 2 {
			return fmt.Errorf("block %d of its VAE's decoder lacks a projection", i)
		}
	}
	if v.Encoder == nil {
		return nil
	}
	c, levels := &v.config, v.Encoder.Levels
	fits := len(levels) == len(c.SpatialStrides)
	for i := 0; fits && i < len(levels); i++ {
		fits = (levels[i].Downsample != nil) == (c.SpatialStrides[i] == 2) && c.TemporalStrides[i] <= c.SpatialStrides[i]
	}
	if !fits {
		return errors.New("its VAE's encoder does not have the levels that its config lists")
	}
	return nil
}
