package h3

import (
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

const patch = 2 // latent pixels along each side of a token

// transformer is a single-stream DiT over text, images, audio and video. It is bound under the original tensor names.
type transformer struct {
	TextIn     nn.Linear    `weight:"condition_proj"`
	TextBlocks []block      `weight:"token_refiner.blocks"`
	TextNorm   *ggml.Tensor `weight:"token_refiner.final_norm.weight"`
	VideoIn    nn.Linear    `weight:"video_patch_proj"`
	AudioIn    nn.Linear    `weight:"audio_patch_proj"`

	// A pruned file has no TimeMLP. Its TimeTable has the activated embedding in a few channels, at evenly spaced times.
	TimeMLP *struct {
		In  nn.Linear `weight:"proj_in"`
		Out nn.Linear `weight:"proj_out"`
	} `weight:"time_embedder"`
	TimeTable *ggml.Tensor `weight:"adaln_t_table,optional"`

	Blocks        []modulatedBlock `weight:"blocks"`
	OutNorm       *ggml.Tensor     `weight:"final_layer.norm.weight"`
	OutModulation nn.Linear        `weight:"final_layer.adaln_proj.linear"`
	VideoOut      nn.Linear        `weight:"final_layer.video_out"`
	AudioOut      nn.Linear        `weight:"final_layer.audio_out"`

	settings settings
}

type epsilons struct {
	Norm  float32 `json:"norm_eps"`
	QK    float32 `json:"qk_norm_eps"`
	Final float32 `json:"final_norm_eps"`
}

type settings struct {
	epsilons
	Class       string  `json:"_class_name"`
	Layers      int     `json:"num_layers"`
	Patch       [3]int  `json:"patch_size"`
	Frequencies int     `json:"rope_freq_dim"` // of each axis
	Theta       float64 `json:"rope_theta"`
}

func (t *transformer) headSize() int { return t.Blocks[0].Block.Attention.QueryNorm.Len() }

func (t *transformer) heads() int {
	return t.Blocks[0].Block.Attention.Query.Weight.Dim(0) / t.headSize()
}

func (t *transformer) pruned() bool { return t.TimeTable != nil }

// precise is a linear layer that the reference keeps in F32. Each operand is split into its BF16 value and the rest,
// so that about 16 bits of it survive matrix hardware that takes 8.
func precise(l *nn.Linear, x *ggml.Tensor) *ggml.Tensor {
	split := func(t *ggml.Tensor) (high, low *ggml.Tensor) {
		t = t.Cast(ggml.F32)
		high = t.Cast(ggml.BF16)
		return high, t.Sub(high)
	}
	xHigh, xLow := split(x)
	wHigh, wLow := split(l.Weight)
	y := xLow.MatMul(wHigh).Add(x.MatMul(wLow)).Add(xHigh.MatMul(wHigh))
	return y.Add(nn.PerChannel(l.Bias, y))
}

// refineText maps the text encoder's hidden state to the prompt embeddings, [tokens, width]. It does not depend on the
// timestep.
func (t *transformer) refineText(state *ggml.Tensor) *ggml.Tensor {
	x := t.TextIn.Forward(state)
	for i := range t.TextBlocks {
		x = t.TextBlocks[i].forward(x, t.settings.epsilons)
	}
	return rmsNorm(x, t.TextNorm, t.settings.Final)
}

// timeFeatures returns the sinusoids of a time, or for a pruned model the weight of each row of its table. The model's
// time runs from 0 at pure noise to 1.
func (t *transformer) timeFeatures(time float64) []float32 {
	if t.pruned() {
		weights := make([]float32, t.TimeTable.Dim(0))
		for row := range weights {
			weights[row] = float32(max(0, 1-math.Abs(time*float64(len(weights)-1)-float64(row))))
		}
		return weights
	}
	return nn.Sinusoids(time, t.TimeMLP.In.Weight.Dim(-1)/2)
}

// modulator takes timeFeatures as [timesteps, any], and returns a function that gives a layer's vectors for them.
func (t *transformer) modulator(features *ggml.Tensor) func(*nn.Linear) *ggml.Tensor {
	if !t.pruned() {
		embedding := precise(&t.TimeMLP.Out, precise(&t.TimeMLP.In, features).SiLU()).SiLU()
		return func(l *nn.Linear) *ggml.Tensor { return l.Forward(embedding) }
	}
	columns := t.TimeTable.Cast(ggml.F32).Permute(1, 0)
	weights := features.RepeatInterleave(0, columns.Dim(0))
	embedding := weights.Mul(columns.Repeat(0, timesteps)).SumRows().Reshape(timesteps, -1)
	return func(l *nn.Linear) *ggml.Tensor { return precise(l, embedding) }
}

// patchify maps a latent [frames·rows·columns, channels] to tokens, whose values are in the order channel, row, column.
func patchify(latent *ggml.Tensor, g grid) *ggml.Tensor {
	channels := latent.Dim(1)
	return latent.Reshape(-1, patch, g.columns/patch, patch, channels).Permute(0, 2, 4, 1, 3).Reshape(-1, channels*patch*patch)
}

func unpatchify(tokens *ggml.Tensor, g grid) *ggml.Tensor {
	channels := tokens.Dim(1) / (patch * patch)
	return tokens.Reshape(-1, g.columns/patch, channels, patch, patch).Permute(0, 3, 1, 4, 2).Reshape(-1, channels)
}

// velocities returns the predicted velocities, x0 minus the noise, in the shapes of the latents.
func (t *transformer) velocities(l *layout, prompt, video, audio, features *ggml.Tensor, conditions []*ggml.Tensor) (ofVideo, ofAudio *ggml.Tensor) {
	parts := []*ggml.Tensor{prompt.Autocast()}
	for i, latent := range conditions {
		if c := l.conditions[i]; c.audioTokens > 0 {
			parts = append(parts, precise(&t.AudioIn, latent).Autocast())
		} else {
			parts = append(parts, precise(&t.VideoIn, patchify(latent, c.grid)).Autocast())
		}
	}
	patches := patchify(video, l.video.grid)
	x := ggml.Concat(0, append(parts, precise(&t.AudioIn, audio).Autocast(), precise(&t.VideoIn, patches).Autocast())...)
	tokens, width := x.Dim(0), x.Dim(1)

	s := l.sequence(prompt.Dim(0))
	index := ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](s.modulation), len(s.modulation))
	rope := newRoPE(s.positions, t.settings.Frequencies, t.settings.Theta, t.heads(), t.headSize())
	vectorsOf := t.modulator(features)
	for i := range t.Blocks {
		b := &t.Blocks[i]
		vectors := vectorsOf(&b.Modulation).Reshape(timesteps*modalities, 6, width)
		x = b.forward(x, vectors, index, rope, t.settings.epsilons)
	}

	vectors := vectorsOf(&t.OutModulation).Reshape(2*timesteps, width) // a shift and a scale for each
	head := func(out *nn.Linear, from, to, timestep int) *ggml.Tensor {
		shift, scale := vectors.Slice(0, 2*timestep, 2*timestep+1), vectors.Slice(0, 2*timestep+1, 2*timestep+2)
		return precise(out, rmsNorm(x.Slice(0, from, to), t.OutNorm, t.settings.Final).Mul(scale.Shift(1)).Add(shift))
	}
	firstVideo := tokens - patches.Dim(0)
	ofVideo = head(&t.VideoOut, firstVideo, tokens, videoTime).RequireShape(patches.Shape...)
	ofAudio = head(&t.AudioOut, firstVideo-audio.Dim(0), firstVideo, audioTime).RequireShape(audio.Shape...)
	return unpatchify(ofVideo, l.video.grid), ofAudio
}
