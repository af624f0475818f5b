package ltx

import (
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
)

// streamLayers holds one stream's layers outside the blocks. audioStreamLayers differs only in the names of its weights.
type streamLayers struct {
	Connector      connector    `weight:"video_embeddings_connector"`
	In             nn.Linear    `weight:"patchify_proj"`
	AdaLN          adaLNSingle  `weight:"adaln_single"`
	PromptAdaLN    adaLNSingle  `weight:"prompt_adaln_single"`
	CrossAdaLN     adaLNSingle  `weight:"av_ca_video_scale_shift_adaln_single"`
	CrossGateAdaLN adaLNSingle  `weight:"av_ca_a2v_gate_adaln_single"`
	OutTable       *ggml.Tensor `weight:"scale_shift_table"`
	Out            nn.Linear    `weight:"proj_out"`
}

type audioStreamLayers struct {
	Connector      connector    `weight:"audio_embeddings_connector"`
	In             nn.Linear    `weight:"audio_patchify_proj"`
	AdaLN          adaLNSingle  `weight:"audio_adaln_single"`
	PromptAdaLN    adaLNSingle  `weight:"audio_prompt_adaln_single"`
	CrossAdaLN     adaLNSingle  `weight:"av_ca_audio_scale_shift_adaln_single"`
	CrossGateAdaLN adaLNSingle  `weight:"av_ca_v2a_gate_adaln_single"`
	OutTable       *ggml.Tensor `weight:"audio_scale_shift_table"`
	Out            nn.Linear    `weight:"audio_proj_out"`
}

// transformer is the dual-stream DiT that denoises video and audio tokens together.
type transformer struct {
	Video  streamLayers      `weight:""`
	Audio  audioStreamLayers `weight:""`
	Blocks []block           `weight:"transformer_blocks"`
	// FirstFrame is LTX-2.5's mark on the tokens of the first latent frame, which stands for one video frame and not eight.
	FirstFrame *ggml.Tensor `weight:"keyframes_abs_pos_embedding,optional"`

	settings transformerSettings
}

func (t *transformer) streams() [2]*streamLayers {
	return [2]*streamLayers{&t.Video, (*streamLayers)(&t.Audio)}
}

// denoise returns the x0 prediction [tokens, channels] of each guidance pass and stream. All passes go through a block
// before the next block starts, so offloaded weights are needed only once in a step.
func (t *transformer) denoise(step models.Step, appended []segment) [][]*ggml.Tensor {
	sigmas := [2]streamSigmas{sigmasOf(step, video), sigmasOf(step, audio)}
	var shared [2]streamConditioning
	var timestepEmbedding, tokens pair
	for s, layers := range t.streams() {
		timestepEmbedding[s], shared[s] = t.embedTimesteps(layers, sigmas[s], sigmas[1-s])
		tokens[s] = layers.In.Forward(step.Latents[s])
	}
	tokens[video] = t.markFirstFrame(tokens[video], step.Size)
	t.setRoPE(step.Size, appended, &shared)
	shared[video].autocast = true // the audio has too few tokens to gain from it

	x := slices.Repeat([]pair{tokens}, len(step.Passes))
	for i := range t.Blocks {
		b := t.Blocks[i].modulate(&shared)
		results := map[blockInput]pair{} // STG's pass is the plain one until its first perturbed block
		for p, pass := range step.Passes {
			in := blockInput{x: x[p], promptEmbeds: pair(pass.Embeddings), isolated: pass.Isolated}
			for s, blocks := range pass.STGBlocks {
				in.skipAttention[s] = slices.Contains(blocks, i)
			}
			if sigmas[audio].frozen { // input audio is not guided, so every pass treats it as the first does
				in.promptEmbeds[audio] = step.Passes[0].Embeddings[audio]
				in.skipAttention[audio] = false
			}
			if _, ok := results[in]; !ok {
				results[in] = b.forward(in)
			}
			x[p] = results[in]
		}
	}

	const outShift, outScale = 0, 1
	x0 := make([][]*ggml.Tensor, len(step.Passes))
	for s, layers := range t.streams() {
		latent := step.Latents[s]
		vectors := timestepEmbedding[s].Add(layers.OutTable.RequireShape(2, tokens[s].Dim(1)))
		outMod := nn.NewModulation(vectors, shared[s].timestepIndex)
		for p := range step.Passes {
			h := outMod.Apply(x[p][s].LayerNorm(normEps), outShift, outScale)
			velocity := layers.Out.Forward(h).RequireShape(latent.Shape...)
			x0[p] = append(x0[p], velocity.Mul(sigmas[s].perToken).Scale(-1).Add(latent))
		}
	}
	return x0
}

// markFirstFrame takes the video's tokens [tokens, width]. Appended ones get no mark, though they may be single frames too.
func (t *transformer) markFirstFrame(x *ggml.Tensor, size models.Size) *ggml.Tensor {
	if t.FirstFrame == nil {
		return x
	}
	_, rows, columns := latentGrid(size)
	marked := x.Slice(0, 0, rows*columns).Add(t.FirstFrame.RequireShape(1, x.Dim(1)))
	if marked.Dim(0) == x.Dim(0) {
		return marked
	}
	return ggml.Concat(0, marked, x.Slice(0, marked.Dim(0), x.Dim(0)))
}

// embedTimesteps returns a stream's timestep embedding [timesteps, 1, width] and its adaLN vectors. The gate of the
// cross-attention between the streams depends on the other stream's sigma.
func (t *transformer) embedTimesteps(layers *streamLayers, own, other streamSigmas) (embedding *ggml.Tensor, c streamConditioning) {
	timesteps := own.distinct.Scale(t.settings.TimestepScale)
	embedding, c.stream = layers.AdaLN.forward(timesteps, streamVectors)
	_, c.prompt = layers.PromptAdaLN.forward(own.stream.Scale(t.settings.TimestepScale), promptVectors)
	_, c.cross = layers.CrossAdaLN.forward(timesteps, crossVectors)
	_, c.crossGate = layers.CrossGateAdaLN.forward(other.stream.Scale(t.settings.GateTimestepScale), 1)
	c.timestepIndex = own.index
	return embedding, c
}

// streamSigmas holds the sigmas of one stream's tokens. Conditioning tokens have only a fraction of the step's sigma.
type streamSigmas struct {
	stream   *ggml.Tensor // the sigma of the stream as a whole, [1]
	perToken *ggml.Tensor // [tokens, 1], or [1] if no token is conditioning
	distinct *ggml.Tensor // the distinct values of perToken
	index    *ggml.Tensor // each token's index into distinct, I32 [tokens]; nil if there is one value
	frozen   bool         // every token is noise-free conditioning
}

func sigmasOf(step models.Step, stream int) streamSigmas {
	sigma := step.Timestep
	fractions := step.NoiseFractions[stream]
	if fractions == nil {
		return streamSigmas{stream: sigma, perToken: sigma, distinct: sigma}
	}
	distinct := slices.Compact(slices.Sorted(slices.Values(fractions)))
	sigmas := streamSigmas{
		stream:   sigma,
		perToken: sigma.Mul(ggml.Const(fractions, len(fractions), 1)),
		distinct: sigma.Mul(ggml.Const(distinct, len(distinct))),
		frozen:   slices.Max(distinct) == 0,
	}
	if sigmas.frozen {
		sigmas.stream = sigmas.distinct
	}
	if len(distinct) > 1 {
		index := make([]int32, len(fractions))
		for token, fraction := range fractions {
			index[token] = int32(slices.Index(distinct, fraction))
		}
		sigmas.index = ggml.Weight("", ggml.I32, ggml.Reinterpret[byte](index), len(index))
	}
	return sigmas
}
