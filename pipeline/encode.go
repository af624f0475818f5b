package pipeline

import (
	"cmp"
	"context"
	"errors"
	"image"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
)

// This file is the stage that encodes a recipe's conditions with the VAEs.

// encoded is what a condition's latent depends on. Phases that agree in it share one run of the encoder.
type encoded struct {
	models.Excerpt
	stream, tokens int
}

func encodedOf(c models.Condition) encoded { return encoded{c.Excerpt, c.Stream, c.Tokens} }

// encoderGraph turns the conditions of one stream, of all phases, into latents.
type encoderGraph struct {
	graph      *executor.Graph
	conditions []encoded // for each input and output
}

// compileEncoders gives none for a stream that has no condition.
func (p *Pipeline) compileEncoders(j *job) (encoders []encoderGraph, err error) {
	for s, stream := range p.model.Streams(j.lastSize) {
		var e encoderGraph
		for _, phase := range j.recipe.Phases {
			for _, c := range phase.Conditions {
				if c.Stream == s && !slices.Contains(e.conditions, encodedOf(c)) {
					e.conditions = append(e.conditions, encodedOf(c))
				}
			}
		}
		if len(e.conditions) == 0 {
			continue
		}
		codec := p.model.Codec(s)
		if codec.Encode == nil {
			return nil, fault.Errorf(ErrModel, "the VAE's file has no encoder, so it cannot take an input; use the whole VAE")
		}
		e.graph, err = p.compile(j, StageEncode, executor.Spec{Slot: stream.Name, NeedsF32: codec.NeedsF32}, func() (inputs, outputs []*ggml.Tensor) {
			for _, c := range e.conditions {
				in := j.encoderInput(c, codec)
				latent := codec.Encode(in)
				if latent.Dim(0) != c.tokens {
					latent = latent.Slice(0, 0, c.tokens)
				}
				inputs, outputs = append(inputs, in), append(outputs, latent)
			}
			return inputs, outputs
		})
		if err != nil {
			return nil, err
		}
		encoders = append(encoders, e)
	}
	return encoders, nil
}

func (j *job) encoderInput(c encoded, codec models.Codec) *ggml.Tensor {
	if c.stream == models.VideoStream {
		return newInput(c.Size.Frames, c.Size.Height, c.Size.Width, 3)
	}
	audio := j.audioOf(c.Excerpt)
	instants := len(audio.Samples) / audio.Channels
	return newInput((instants*codec.EncodeRate+audio.SampleRate-1)/audio.SampleRate, 2)
}

// encodeConditions gives the latent of each condition.
func (p *Pipeline) encodeConditions(ctx context.Context, j *job, encoders []encoderGraph) (map[encoded][]float32, error) {
	latents := map[encoded][]float32{}
	for _, e := range encoders {
		inputs := make([][]float32, len(e.conditions))
		for i, c := range e.conditions {
			var err error
			if c.stream == models.AudioStream {
				inputs[i] = make([]float32, e.graph.Inputs[i].Len())
				copy(inputs[i], j.audioOf(c.Excerpt).forMedia().Stereo().Resampled(p.audioCodec().EncodeRate).Samples)
			} else if inputs[i], err = j.pixels(ctx, c.Excerpt); err != nil {
				return nil, err
			}
		}
		outputs, err := p.compute(ctx, j, e.graph, inputs)
		if err != nil {
			return nil, err
		}
		for i, c := range e.conditions {
			latents[c] = outputs[i]
		}
	}
	return latents, nil
}

func (j *job) audioOf(e models.Excerpt) *Sound {
	in := j.inputs[e.Input]
	start := float64(e.FirstFrame) / cmp.Or(in.Size.FPS, e.Size.FPS)
	return in.audio.during(start, e.Size.Frames, e.Size.FPS)
}

// pixels gives an excerpt as [frames, height, width, 3].
func (j *job) pixels(ctx context.Context, e models.Excerpt) (pixels []float32, err error) {
	in, size := j.inputs[e.Input], sidesOf(e.Size)
	framing := j.framing
	if in.Role == models.RoleReference { // which does not line up with the result
		framing = frames.Framing{}
	}
	content := framing.ContentIn(size, sidesOf(j.lastSize))
	cover := media.Cover
	if e.Antialias {
		cover = media.CoverSmooth
	}
	for _, frame := range in.frames[e.FirstFrame:][:e.Size.Frames] {
		frame, _ = input.Unwrap(frame)
		if framing.Content != framing.Output {
			frame = frames.Stretch(frame, frame.Bounds(), content)
		}
		if e.CRF != 0 {
			if frame, err = j.throughH264(ctx, frame, e.CRF); err != nil {
				return nil, err
			}
		}
		pixels = append(pixels, frames.Pad(cover(frame, content.X, content.Y), content, size)...)
	}
	return pixels, nil
}

func (j *job) throughH264(ctx context.Context, frame image.Image, crf int) (image.Image, error) {
	compressed, err := frames.ThroughH264(ctx, frame, crf)
	if errors.Is(err, media.ErrNoFFmpeg) {
		j.noticef("%v, so input images skip the H.264 pass that makes them look like video, and may move less", err)
		j.ImageCRF = new(0) // as the result's settings must say
		return frame, nil
	} else if err != nil {
		return nil, input.Error(ctx, err)
	}
	return compressed, nil
}

// inpainting reads the job's mask, if it has one.
func (j *job) inpainting() frames.Inpainting {
	if j.Mask == nil {
		return frames.Inpainting{}
	}
	source, _ := input.Unwrap(j.Image)
	mask, _ := input.Unwrap(j.Mask)
	grid := j.recipe.Phases[0].Streams[models.VideoStream].Grid
	inpainting := j.framing.Inpaint(source, mask, sidesOf(j.lastSize), image.Pt(grid[2], grid[1]))
	j.notices(inpainting.Notices)
	return inpainting
}
