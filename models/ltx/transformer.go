package ltx

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

// ends is one stream's layers outside the blocks. The two structs differ only in the names of their weights.
type ends struct {
	Connector connector    `weight:"video_embeddings_connector"`
	In        nn.Linear    `weight:"patchify_proj"`
	Own       timestep     `weight:"adaln_single"`
	Prompt    timestep     `weight:"prompt_adaln_single"`
	Cross     timestep     `weight:"av_ca_video_scale_shift_adaln_single"`
	CrossGate timestep     `weight:"av_ca_a2v_gate_adaln_single"`
	OutTable  *ggml.Tensor `weight:"scale_shift_table"`
	Out       nn.Linear    `weight:"proj_out"`
}

type audioEnds struct {
	Connector connector    `weight:"audio_embeddings_connector"`
	In        nn.Linear    `weight:"audio_patchify_proj"`
	Own       timestep     `weight:"audio_adaln_single"`
	Prompt    timestep     `weight:"audio_prompt_adaln_single"`
	Cross     timestep     `weight:"av_ca_audio_scale_shift_adaln_single"`
	CrossGate timestep     `weight:"av_ca_v2a_gate_adaln_single"`
	OutTable  *ggml.Tensor `weight:"audio_scale_shift_table"`
	Out       nn.Linear    `weight:"audio_proj_out"`
}

// transformer denoises video and audio tokens together.
type transformer struct {
	Video  ends      `weight:""`
	Audio  audioEnds `weight:""`
	Blocks []block   `weight:"transformer_blocks"`

	settings transformerSettings
}

func (t *transformer) ends() [2]*ends { return [2]*ends{&t.Video, (*ends)(&t.Audio)} }

// denoise gives each pass's estimates of the clean latents. The passes go through a block one after the other,
// so that its weights are needed only once in a step.
func (t *transformer) denoise(step models.Step, keyframes []int) [][]*ggml.Tensor {
	var shared [2]conditions
	var embedding, tokens pair
	passes, noise := step.Passes, [2]noisiness{noisinessOf(step, video), noisinessOf(step, audio)}
	for s, e := range t.ends() {
		c, levels := &shared[s], noise[s].levels.Scale(t.settings.TimestepScale)
		embedding[s], c.own = e.Own.forward(levels, ownVectors)
		_, c.prompt = e.Prompt.forward(noise[s].stream.Scale(t.settings.TimestepScale), promptVectors)
		_, c.cross = e.Cross.forward(levels, crossVectors)
		_, c.crossGate = e.CrossGate.forward(noise[1-s].stream.Scale(t.settings.GateTimestepScale), 1)
		c.level, tokens[s] = noise[s].index, e.In.Forward(step.Latents[s])
	}
	t.rotations(step.Size, keyframes, &shared)
	shared[video].narrow = true // the audio has too few tokens to gain from it

	x := slices.Repeat([]pair{tokens}, len(passes))
	for i := range t.Blocks {
		b := t.Blocks[i].modulate(&shared)
		for p, pass := range passes {
			var bypass [2]bool
			for s, blocks := range pass.STGBlocks {
				bypass[s] = slices.Contains(blocks, i)
			}
			context := pair(pass.Embeddings)
			if noise[audio].frozen { // given sound is not steered away from anything
				context[audio], bypass[audio] = passes[0].Embeddings[audio], false
			}
			x[p] = b.forward(x[p], context, bypass, pass.Isolated)
		}
	}

	clean := make([][]*ggml.Tensor, len(passes))
	for s, e := range t.ends() {
		out := nn.NewModulation(embedding[s].Add(e.OutTable.RequireShape(2, tokens[s].Dim(1))), shared[s].level)
		for p := range passes {
			velocity := e.Out.Forward(out.Apply(x[p][s].LayerNorm(normEps), 0, 1)).RequireShape(step.Latents[s].Shape...)
			clean[p] = append(clean[p], velocity.Mul(noise[s].tokens).Scale(-1).Add(step.Latents[s]))
		}
	}
	return clean
}

// noisiness is the noise in a stream, of which held tokens have only a share.
type noisiness struct {
	stream, tokens *ggml.Tensor // the level of the stream [1], and of each token [tokens or 1, 1]
	levels, index  *ggml.Tensor // the distinct ones among those, and which each token has; nil if there is one
	frozen         bool         // no token has any
}

func noisinessOf(step models.Step, s int) noisiness {
	sigma := step.Timestep
	if step.NoiseFractions[s] == nil {
		return noisiness{stream: sigma, tokens: sigma, levels: sigma}
	}
	mask := step.NoiseFractions[s]
	shares := slices.Compact(slices.Sorted(slices.Values(mask)))
	n := noisiness{stream: sigma, tokens: sigma.Mul(ggml.Const(mask, len(mask), 1)), levels: sigma.Mul(ggml.Const(shares, len(shares)))}
	if n.frozen = slices.Max(shares) == 0; n.frozen {
		n.stream = n.levels
	}
	if len(shares) > 1 {
		index := make([]int32, len(mask))
		for token, share := range mask {
			index[token] = int32(slices.Index(shares, share))
		}
		n.index = ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), len(index))
	}
	return n
}
