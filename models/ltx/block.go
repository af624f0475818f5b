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

// The vectors that modulate a stream's own layers. Text attention runs second but comes last here.
const (
	selfShift = iota
	selfScale
	selfGate
	feedShift
	feedScale
	feedGate
	textShift
	textScale
	textGate
	ownVectors
)

// The vectors that modulate the context.
const (
	promptShift = iota
	promptScale
	promptVectors
)

// The vectors for attention between the streams. Here scale comes before shift.
const (
	toVideoScale = iota
	toVideoShift
	toAudioScale
	toAudioShift
	crossVectors // the table has one more, the gate
)

// side is one stream's part of a block. The two structs differ only in the names of their weights.
type side struct {
	Self        attention    `weight:"attn1"`
	Text        attention    `weight:"attn2"`
	FeedForward feedForward  `weight:"ff"`
	Cross       attention    `weight:"audio_to_video_attn"`
	OwnTable    *ggml.Tensor `weight:"scale_shift_table"`
	PromptTable *ggml.Tensor `weight:"prompt_scale_shift_table"`
	CrossTable  *ggml.Tensor `weight:"scale_shift_table_a2v_ca_video"`
}

type audioSide struct {
	Self        attention    `weight:"audio_attn1"`
	Text        attention    `weight:"audio_attn2"`
	FeedForward feedForward  `weight:"audio_ff"`
	Cross       attention    `weight:"video_to_audio_attn"`
	OwnTable    *ggml.Tensor `weight:"audio_scale_shift_table"`
	PromptTable *ggml.Tensor `weight:"audio_prompt_scale_shift_table"`
	CrossTable  *ggml.Tensor `weight:"scale_shift_table_a2v_ca_audio"`
}

type block struct {
	Video side      `weight:""`
	Audio audioSide `weight:""`
}

// conditions is what all blocks share of one stream: vectors [levels, count, width] and rotations.
type conditions struct {
	own, prompt, cross, crossGate *ggml.Tensor
	level                         *ggml.Tensor // of each token; nil if all have the first
	selfRope, timeRope            *rope
	narrow                        bool // the stream may be stored in 16 bits, as the model's makers store it
}

// add is the stream after a layer.
func (c *conditions) add(x, update *ggml.Tensor) *ggml.Tensor {
	if c.narrow {
		return x.Add(update).Autocast()
	}
	return x.Add(update)
}

// modulated is a side with its tables added to the shared vectors, which is the same for all passes.
type modulated struct {
	*side
	*conditions
	ownMod, promptMod, crossMod, gateMod nn.Modulation
}

func (s *side) modulate(c *conditions) modulated {
	width := c.own.Dim(-1)
	s.CrossTable.RequireShape(crossVectors+1, width)
	return modulated{
		side: s, conditions: c,
		ownMod:    nn.NewModulation(c.own.Add(s.OwnTable.RequireShape(ownVectors, width)), c.level),
		promptMod: nn.NewModulation(c.prompt.Add(s.PromptTable.RequireShape(promptVectors, width)), nil),
		crossMod:  nn.NewModulation(c.cross.Add(s.CrossTable.Slice(0, 0, crossVectors)), c.level),
		gateMod:   nn.NewModulation(c.crossGate.Add(s.CrossTable.Slice(0, crossVectors, crossVectors+1)), nil),
	}
}

// modulatedBlock is a block ready for the passes of one step.
type modulatedBlock [2]modulated

func (b *block) modulate(c *[2]conditions) modulatedBlock {
	return modulatedBlock{b.Video.modulate(&c[video]), (*side)(&b.Audio).modulate(&c[audio])}
}

// forward runs one pass through the block. x holds [tokens, width] for each stream.
func (b *modulatedBlock) forward(x, context pair, bypass [2]bool, isolated bool) pair {
	order := [...]int{audio, video} // the audio's small ops start first, and can run beside the video's
	for _, s := range order {
		x[s] = b[s].attend(x[s], context[s], bypass[s])
	}
	if !isolated {
		before := x // both directions read the streams as they are now
		x[video] = b[video].add(x[video], b.receive(video, audio, before, toVideoShift, toVideoScale))
		x[audio] = b[audio].add(x[audio], b.receive(audio, video, before, toAudioShift, toAudioScale))
	}
	for _, s := range order {
		m := b[s].ownMod
		x[s] = b[s].add(x[s], m.Gate(b[s].FeedForward.forward(m.Apply(rms(x[s]), feedShift, feedScale)), feedGate))
	}
	return x
}

// attend is self-attention, then attention to the prompt.
func (m *modulated) attend(x, context *ggml.Tensor, bypass bool) *ggml.Tensor {
	h := m.ownMod.Apply(rms(x), selfShift, selfScale)
	if bypass {
		h = m.Self.bypass(h)
	} else {
		h = m.Self.forward(h, h, m.selfRope, m.selfRope)
	}
	x = m.add(x, m.ownMod.Gate(h, selfGate))

	h = m.Text.forward(m.ownMod.Apply(rms(x), textShift, textScale), m.promptMod.Apply(context, promptShift, promptScale), nil, nil)
	return m.add(x, m.ownMod.Gate(h, textGate))
}

// receive is what one stream takes from the other. They meet by their positions in time alone.
func (b *modulatedBlock) receive(to, from int, streams pair, shift, scale int) *ggml.Tensor {
	x, y := b[to].crossMod.Apply(rms(streams[to]), shift, scale), b[from].crossMod.Apply(rms(streams[from]), shift, scale)
	return b[to].gateMod.Gate(b[to].Cross.forward(x, y, b[to].timeRope, b[from].timeRope), 0)
}
