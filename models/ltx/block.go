package ltx

import (
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/nn"
)

// The two streams, as indices.
const (
	video = iota
	audio
)

type pair = [2]*ggml.Tensor

// Indices of the adaLN vectors of a stream's own layers. Text attention runs second, but its vectors come last.
const (
	selfShift = iota
	selfScale
	selfGate
	mlpShift
	mlpScale
	mlpGate
	textShift
	textScale
	textGate
	streamVectors
)

// Indices of the adaLN vectors of the prompt embeddings.
const (
	promptShift = iota
	promptScale
	promptVectors
)

// Indices of the adaLN vectors of the cross-attention between the streams. Here scale comes before shift.
const (
	toVideoScale = iota
	toVideoShift
	toAudioScale
	toAudioShift
	crossVectors // the table has one more, the gate
)

// blockStream holds one stream's layers in a block. audioBlockStream differs only in the names of its weights.
type blockStream struct {
	SelfAttention   attention    `weight:"attn1"`
	TextAttention   attention    `weight:"attn2"`
	FeedForward     feedForward  `weight:"ff"`
	CrossAttention  attention    `weight:"audio_to_video_attn"`
	ScaleShiftTable *ggml.Tensor `weight:"scale_shift_table"`
	PromptTable     *ggml.Tensor `weight:"prompt_scale_shift_table"`
	CrossTable      *ggml.Tensor `weight:"scale_shift_table_a2v_ca_video"`
}

type audioBlockStream struct {
	SelfAttention   attention    `weight:"audio_attn1"`
	TextAttention   attention    `weight:"audio_attn2"`
	FeedForward     feedForward  `weight:"audio_ff"`
	CrossAttention  attention    `weight:"video_to_audio_attn"`
	ScaleShiftTable *ggml.Tensor `weight:"audio_scale_shift_table"`
	PromptTable     *ggml.Tensor `weight:"audio_prompt_scale_shift_table"`
	CrossTable      *ggml.Tensor `weight:"scale_shift_table_a2v_ca_audio"`
}

type block struct {
	Video blockStream      `weight:""`
	Audio audioBlockStream `weight:""`
}

// streamConditioning holds what all blocks share for one stream during a step.
type streamConditioning struct {
	stream, prompt, cross, crossGate *ggml.Tensor // adaLN vectors, [timesteps, count, width]

	timestepIndex       *ggml.Tensor // each token's timestep, I32 [tokens]; nil if there is only one
	selfRoPE, crossRoPE *rope
	autocast            bool // the residual stream may be stored in 16 bits, as in the reference implementation
}

// addResidual adds a layer's output to the residual stream.
func (c *streamConditioning) addResidual(x, update *ggml.Tensor) *ggml.Tensor {
	if c.autocast {
		return x.Add(update).Autocast()
	}
	return x.Add(update)
}

// modulatedStream is a blockStream whose scale-shift tables have been added to the step's adaLN vectors. All guidance
// passes share it.
type modulatedStream struct {
	*blockStream
	*streamConditioning
	streamMod, promptMod, crossMod, gateMod nn.Modulation

	prompts map[*ggml.Tensor]keysAndValues // by their embeddings
}

func (s *blockStream) modulate(c *streamConditioning) modulatedStream {
	width := c.stream.Dim(-1)
	s.CrossTable.RequireShape(crossVectors+1, width)
	return modulatedStream{
		blockStream: s, streamConditioning: c,
		streamMod: nn.NewModulation(c.stream.Add(s.ScaleShiftTable.RequireShape(streamVectors, width)), c.timestepIndex),
		promptMod: nn.NewModulation(c.prompt.Add(s.PromptTable.RequireShape(promptVectors, width)), nil),
		crossMod:  nn.NewModulation(c.cross.Add(s.CrossTable.Slice(0, 0, crossVectors)), c.timestepIndex),
		gateMod:   nn.NewModulation(c.crossGate.Add(s.CrossTable.Slice(0, crossVectors, crossVectors+1)), nil),
		prompts:   map[*ggml.Tensor]keysAndValues{},
	}
}

// modulatedBlock is a block that is ready for the guidance passes of one step.
type modulatedBlock [2]modulatedStream

func (b *block) modulate(c *[2]streamConditioning) modulatedBlock {
	return modulatedBlock{b.Video.modulate(&c[video]), (*blockStream)(&b.Audio).modulate(&c[audio])}
}

// blockInput is what a guidance pass brings to a block.
type blockInput struct {
	x, promptEmbeds pair    // [tokens, width] for each stream
	skipAttention   [2]bool // STG's perturbation
	isolated        bool    // modality guidance's, which skips the cross-attention between the streams
}

// forward runs one guidance pass through the block.
func (b *modulatedBlock) forward(in blockInput) pair {
	x := in.x
	order := [...]int{audio, video} // the audio's small ops start first, and can run beside the video's
	for _, s := range order {
		x[s] = b[s].attend(x[s], in.promptEmbeds[s], in.skipAttention[s])
	}
	if !in.isolated {
		input := x // both directions read the streams from before either update
		toVideo := b.crossAttend(video, audio, input, toVideoShift, toVideoScale)
		x[video] = b[video].addResidual(x[video], toVideo)
		toAudio := b.crossAttend(audio, video, input, toAudioShift, toAudioScale)
		x[audio] = b[audio].addResidual(x[audio], toAudio)
	}
	for _, s := range order {
		mod := b[s].streamMod
		h := mod.Apply(rmsNorm(x[s]), mlpShift, mlpScale)
		h = b[s].FeedForward.forward(h)
		x[s] = b[s].addResidual(x[s], mod.Gate(h, mlpGate))
	}
	return x
}

// attend runs self-attention, and then cross-attention to the prompt embeddings.
func (m *modulatedStream) attend(x, promptEmbeds *ggml.Tensor, skipAttention bool) *ggml.Tensor {
	h := m.streamMod.Apply(rmsNorm(x), selfShift, selfScale)
	if skipAttention {
		h = m.SelfAttention.valuesOnly(h)
	} else {
		h = m.SelfAttention.forward(h, h, m.selfRoPE, m.selfRoPE)
	}
	x = m.addResidual(x, m.streamMod.Gate(h, selfGate))

	h = m.streamMod.Apply(rmsNorm(x), textShift, textScale)
	h = m.TextAttention.attend(h, nil, func() keysAndValues { return m.projectPrompt(promptEmbeds) })
	return m.addResidual(x, m.streamMod.Gate(h, textGate))
}

// projectPrompt is computed once for the passes of a step that have the same prompt. It cannot serve other steps,
// because the timestep modulates the embeddings.
func (m *modulatedStream) projectPrompt(embeds *ggml.Tensor) keysAndValues {
	if _, ok := m.prompts[embeds]; !ok {
		m.prompts[embeds] = m.TextAttention.project(m.promptMod.Apply(embeds, promptShift, promptScale), nil)
	}
	return m.prompts[embeds]
}

// crossAttend returns the update [tokens, width] that the stream to gets by attending to the stream from. RoPE encodes
// only time here, the one axis that both streams have.
func (b *modulatedBlock) crossAttend(to, from int, streams pair, shift, scale int) *ggml.Tensor {
	x := b[to].crossMod.Apply(rmsNorm(streams[to]), shift, scale)
	y := b[from].crossMod.Apply(rmsNorm(streams[from]), shift, scale)
	h := b[to].CrossAttention.forward(x, y, b[to].crossRoPE, b[from].crossRoPE)
	return b[to].gateMod.Gate(h, 0)
}
