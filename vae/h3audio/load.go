package h3audio

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/bigvgan"
	"github.com/reel/reel/weights"
)

// The statistics of the released model's latents, for files that lack them.
var (
	latentsMean = []float32{
		-0.020211687, 0.38764665, -0.043982796, -0.28591514, 0.08179686, -0.3578264, 0.04062381, -0.015525345,
		-0.22336248, 0.18210068, 0.2941779, -0.07901168, -0.056815073, -0.36990282, -0.31616315, 0.5905951,
		-0.05213957, 0.01367316, -0.03691648, 0.09732661, -0.33946624, -0.30685678, -0.24504599, -0.034698524,
		0.028680323, -0.2121778, -0.16782631, 0.3221288, -0.12230559, 0.43566048, -0.05025992, 0.39792582,
	}
	latentsStd = []float32{
		1.6895524, 2.7626374, 1.7945344, 1.6801682, 1.6390227, 2.7788298, 1.765909, 1.6199758,
		2.6336524, 1.8539357, 2.5056498, 1.8110192, 1.9579657, 1.6685498, 1.492247, 3.2986703,
		1.9491805, 1.8720003, 1.833408, 1.648807, 1.6176958, 1.913145, 1.5695245, 1.694366,
		1.8318421, 1.5540638, 1.9344931, 1.5991982, 1.718046, 1.6307219, 1.8661226, 1.5613768,
	}
)

// config has diffusers' keys.
type config struct {
	Strides    []int     `json:"decoder_rates"`
	Dilations  [][]int   `json:"resblock_dilation_sizes"`
	Heads      int       `json:"num_attention_heads"`
	SampleRate int       `json:"sampling_rate"`
	Mean       []float32 `json:"latents_mean"`
	Std        []float32 `json:"latents_std"`
}

func (c *config) generator() bigvgan.Settings {
	return bigvgan.Settings{Strides: c.Strides, Dilations: c.Dilations}
}

func find(set *weights.Set) (prefix string, ok bool) {
	prefix, ok = nn.Prefix(set.Tensors, "dec_in_proj.weight", "", "audio_vae.")
	return prefix, ok && set.Tensors[prefix+"decoder.activation_post.act.alpha"] != nil
}

// Detect reports whether the VAE is among the weights.
func Detect(set *weights.Set) bool {
	_, ok := find(set)
	return ok
}

// Load binds the VAE's tensors and removes them from the set. Settings that the set lacks are the released model's.
func Load(set *weights.Set) (*VAE, error) {
	prefix, ok := find(set)
	if !ok {
		return nil, errors.New("it holds no audio VAE of MiniMax-H3")
	}
	v := &VAE{config: config{
		Strides: []int{5, 5, 2, 2, 2, 2, 2}, Dilations: [][]int{{1, 3, 5}, {1, 3, 5}, {1, 3, 5}}, Heads: 8, SampleRate: 32000,
		Mean: slices.Clone(latentsMean), Std: slices.Clone(latentsStd),
	}}
	c := &v.config
	if err := nn.ReadConfig(set.Config(prefix), c); err != nil {
		return nil, fmt.Errorf("its audio VAE's config.json cannot be read (%w)", err)
	}
	err := cmp.Or(
		c.generator().Check(),
		nn.CheckRange("audio VAE's number of heads", 1, 1024, c.Heads),
		nn.CheckRange("audio VAE's sampling_rate", 1, 192000, c.SampleRate),
		ggml.Build(func() { foldWeightNorm(set.Tensors, prefix) }),
	)
	if err != nil {
		return nil, err
	}
	nn.Rename(set.Tensors, prefix+"encoder.", encoderNames(set.Tensors, prefix+"encoder."))
	nn.Rename(set.Tensors, prefix+"decoder.", decoderNames())
	nn.Discard(set.Tensors, prefix+"logs_proj.") // the mode needs no deviation
	if err := nn.Bind(set.Tensors, prefix, v); err != nil {
		return nil, err
	}
	if !v.Decoder.Fits(c.generator()) || v.Channels() == 0 {
		return nil, errors.New("its audio VAE does not have the stages that its config lists")
	}
	v.Mean, v.Std, err = nn.LatentStatistics(v.Channels(), v.Mean, v.Std, c.Mean, c.Std)
	return v, err
}

// foldWeightNorm replaces each direction v and its lengths g with the weight g·v/‖v‖. Some files come that way.
func foldWeightNorm(tensors nn.Tensors, prefix string) {
	for name, direction := range tensors {
		weight, ok := strings.CutSuffix(name, "_v")
		length := tensors[weight+"_g"]
		if !ok || length == nil || !strings.HasPrefix(name, prefix) {
			continue
		}
		rows := direction.Reshape(direction.Dim(0), -1)
		factor := length.Reshape(rows.Dim(0), 1).Div(rows.Square().SumRows().Sqrt())
		tensors[weight] = rows.Mul(factor).Reshape(direction.Shape...)
		delete(tensors, name)
		delete(tensors, weight+"_g")
	}
}

// encoderNames splits the encoder's sequence: a convolution, the levels, an activation and a convolution.
func encoderNames(tensors nn.Tensors, prefix string) *strings.Replacer {
	levels := 0
	for tensors[fmt.Sprintf("%sblock.%d.block.3.alpha", prefix, levels+1)] != nil && levels < nn.MaxLevels {
		levels++
	}
	// A replacer also matches inside a name, so the inner blocks, which follow a dot, are matched first and kept.
	names := []string{
		".block.", ".block.", "block.0.", "in.", fmt.Sprintf("block.%d.", levels+1), "snake.", fmt.Sprintf("block.%d.", levels+2), "out.",
	}
	for i := range levels {
		names = append(names, fmt.Sprintf("block.%d.block.", i+1), fmt.Sprintf("levels.%d.block.", i))
	}
	return strings.NewReplacer(names...)
}

// decoderNames gives package bigvgan's names. Files list a block's activations in the order of their use.
func decoderNames() *strings.Replacer {
	names := []string{"activation_post", "act_post"}
	for i := range 16 {
		names = append(names,
			fmt.Sprintf("ups.%d.0.", i), fmt.Sprintf("ups.%d.", i),
			fmt.Sprintf("activations.%d.", i), fmt.Sprintf("acts%d.%d.", i%2+1, i/2))
	}
	return strings.NewReplacer(names...)
}
