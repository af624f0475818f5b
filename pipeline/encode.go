package pipeline

import (
	"cmp"
	"context"
	"errors"
	"image"
	"runtime/debug"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/input"
	"github.com/reel/reel/pipeline/internal/noise"
)

// This file is the stage that encodes a recipe's conditions with the VAEs.

// encoded is what a condition's latent depends on. Phases that agree in it share one run of the encoder.
type encoded struct {
	models.Excerpt
	stream, tokens int
	gap            models.Gap
	encoder        *models.Encoder
}

func encodedOf(c models.Condition) encoded {
	return encoded{c.Excerpt, c.Stream, c.Tokens, c.Gap, c.Encoder}
}

// encoderGraph turns conditions of one stream into latents. One graph takes all the images of all phases at once. An
// input that runs throughout the video has its own, which runs for each window.
type encoderGraph struct {
	graph *executor.Graph
	runs  [][]encoded // for each input and output
}

// toEncode lists the conditions of all windows, each once.
func (j *job) toEncode() (all []encoded) {
	seen := map[encoded]bool{}
	for _, w := range j.windows {
		for _, c := range slices.Concat(w.conditions...) {
			if c.Input != overlapInput && j.inputs[c.Input].latents == nil && !seen[c] {
				seen[c] = true
				all = append(all, c)
			}
		}
	}
	return all
}

// largestExcerpt counts the most pixels of an input video that the encoder gets at once.
func (j *job) largestExcerpt() (pixels int) {
	if len(j.windows) == 0 {
		return 0
	}
	for _, c := range slices.Concat(j.windows[0].conditions...) {
		if c.stream == models.VideoStream && j.inputs[c.Input].video != nil {
			pixels = max(pixels, c.Size.Frames*c.Size.Height*c.Size.Width)
		}
	}
	return pixels
}

// groupEncoders sorts a stream's conditions into graphs, which are not yet compiled.
func (j *job) groupEncoders(stream int) (encoders []encoderGraph) {
	var together []encoded
	for _, c := range j.toEncode() {
		if c.stream != stream {
			continue
		}
		if !j.inputs[c.Input].runsThroughout() {
			together = append(together, c)
			continue
		}
		at := slices.IndexFunc(encoders, func(e encoderGraph) bool {
			other := e.runs[0][0]
			return other.Input == c.Input && other.tokens == c.tokens && other.Size.Frames == c.Size.Frames && other.gap == c.gap
		})
		if at < 0 {
			at, encoders = len(encoders), append(encoders, encoderGraph{})
		}
		encoders[at].runs = append(encoders[at].runs, []encoded{c})
	}
	if together != nil {
		encoders = slices.Insert(encoders, 0, encoderGraph{runs: [][]encoded{together}})
	}
	return encoders
}

// compileEncoders gives none for a stream that has no condition.
func (p *Pipeline) compileEncoders(j *job) (encoders []encoderGraph, err error) {
	for s, stream := range p.model.Streams(j.lastSize) {
		codec := p.model.Codec(s)
		for i, e := range j.groupEncoders(s) {
			if codec.Encode == nil && slices.ContainsFunc(e.runs[0], func(c encoded) bool { return c.encoder == nil }) {
				return nil, fault.Errorf(ErrModel, "the VAE's file has no encoder, so it cannot take an input; use the whole VAE")
			}
			spec := executor.Spec{Slot: slotOf(stream.Name, i), NeedsF32: codec.NeedsF32, Reused: len(e.runs) > 1}
			e.graph, err = p.compileChunked(j, StageEncode, spec, func(chunkValues int) (inputs, outputs []*ggml.Tensor) {
				for _, c := range e.runs[0] {
					in := j.encoderInput(c, codec)
					inputs, outputs = append(inputs, in), append(outputs, c.encode(codec, c.gap.Fill(in), chunkValues))
				}
				return inputs, outputs
			})
			if err != nil {
				return nil, err
			}
			encoders = append(encoders, e)
		}
	}
	return encoders, nil
}

func (c encoded) encode(codec models.Codec, in *ggml.Tensor, chunkValues int) (latent *ggml.Tensor) {
	switch {
	case c.encoder != nil:
		latent = c.encoder.Encode(in)
	case codec.EncodeSampled != nil:
		latent = codec.EncodeSampled(in, chunkValues, noise.FirstOnCPU)
	case codec.EncodeChunked != nil:
		latent = codec.EncodeChunked(in, chunkValues)
	default:
		latent = codec.Encode(in)
	}
	if latent.Dim(0) != c.tokens {
		latent = latent.Slice(0, 0, c.tokens)
	}
	return latent
}

func (j *job) encoderInput(c encoded, codec models.Codec) *ggml.Tensor {
	if c.stream == models.VideoStream {
		return newInput(c.gap.Given(c.Excerpt), c.Size.Height, c.Size.Width, c.Colors())
	}
	audio := j.audioOf(c.Excerpt)
	instants := len(audio.Samples) / audio.Channels
	return newInput((instants*codec.EncodeRate+audio.SampleRate-1)/audio.SampleRate, 2)
}

// encodeConditions gives the latent of each condition.
func (p *Pipeline) encodeConditions(ctx context.Context, j *job, encoders []encoderGraph, mask frames.Inpainting) (map[encoded][]float32, error) {
	latents := p.givenConditions(j)
	for _, e := range encoders {
		for run, conditions := range e.runs {
			inputs := make([][]float32, len(conditions))
			for i, c := range conditions {
				var err error
				if c.stream == models.AudioStream {
					inputs[i] = make([]float32, e.graph.Inputs[i].Len())
					copy(inputs[i], j.audioOf(c.Excerpt).forMedia().Stereo().Resampled(p.audioCodec().EncodeRate).Samples)
				} else if inputs[i], err = j.givenPixels(ctx, c, mask); err != nil {
					return nil, err
				}
			}
			outputs, err := p.computePart(ctx, p.partOf(j, run, len(e.runs)), e.graph, inputs)
			if err != nil {
				return nil, err
			}
			for i, c := range conditions {
				latents[c] = outputs[i]
			}
			if len(e.runs) > 1 {
				debug.FreeOSMemory() // a window's pixels, before the next one's are read
			}
		}
	}
	return latents, nil
}

func (j *job) audioOf(e models.Excerpt) *Sound {
	in := j.inputs[e.Input]
	start := float64(e.FirstFrame) / cmp.Or(in.Size.FPS, e.Size.FPS)
	return in.audio.during(start, e.Size.Frames, e.Size.FPS)
}

// givenPixels has a condition's excerpt, and then any image that closes its gap.
func (j *job) givenPixels(ctx context.Context, c encoded, mask frames.Inpainting) ([]float32, error) {
	if j.inputs[c.Input].Role == models.RoleMask {
		return mask.CellPixels(), nil
	}
	pixels, err := j.pixels(ctx, c.Excerpt)
	if err == nil && c.Masked {
		mask.GrayOut(pixels, sidesOf(c.Size))
	}
	if err != nil || !c.gap.Closed {
		return pixels, err
	}
	last, err := j.closingPixels(ctx, c)
	return append(pixels, last...), err
}

func (j *job) closingPixels(ctx context.Context, c encoded) ([]float32, error) {
	c.Input, c.FirstFrame, c.Size.Frames = c.gap.Last, 0, 1
	return j.pixels(ctx, c.Excerpt)
}

// pixels gives an excerpt as [frames, height, width, colors].
func (j *job) pixels(ctx context.Context, e models.Excerpt) (pixels []float32, err error) {
	in, size := j.inputs[e.Input], sidesOf(e.Size)
	framing := j.framing
	if in.isReference() { // which does not line up with the result
		framing = frames.Framing{}
	}
	content := framing.ContentIn(size, sidesOf(j.lastSize))
	if in.video != nil {
		return j.videoPixels(ctx, e, content)
	}
	cover := media.Cover
	if e.Antialias || e.Stretch || e.Alpha {
		cover = func(m image.Image, width, height int) []float32 {
			return media.Resize(m, width, height, media.Resizing{Stretch: e.Stretch, Alpha: e.Alpha})
		}
	}
	for _, frame := range in.frames[e.FirstFrame:][:e.Size.Frames] {
		frame, _ = input.Unwrap(frame)
		if framing.Content != framing.Output {
			frame = frames.Stretch(frame, frame.Bounds(), content)
		}
		if in.Role == models.RoleControlImage && j.Canny {
			frame = frames.Edges(frame, content)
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

// videoPixels is pixels for an input video, whose frames are scaled to content and then padded.
func (j *job) videoPixels(ctx context.Context, e models.Excerpt, content image.Point) ([]float32, error) {
	in, size, step := j.inputs[e.Input], sidesOf(e.Size), max(e.FrameStep, 1)
	source := in.video.ReadFrames(ctx, j.FPS, e.FirstFrame, frames.Spanned(step, e.Size.Frames))
	return frames.Gather(source, step, e.Size.Frames, 3*size.X*size.Y, func(frame image.Image) []float32 {
		if in.Role == models.RoleControl && j.Canny {
			frame = frames.Edges(frame, content.Mul(j.control.Downscale))
		} else if in.Role == models.RoleInitVideo && j.framing.Content != j.framing.Output {
			frame = frames.Stretch(frame, frame.Bounds(), content)
		}
		cover := media.Cover
		if e.Antialias && frame.Bounds().Size() != content {
			cover = media.CoverSmooth
		}
		return frames.Pad(cover(frame, content.X, content.Y), content, size)
	})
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
	if j.Mask == nil || j.InitVideo != nil {
		return frames.Inpainting{}
	}
	source, _ := input.Unwrap(j.Image)
	mask, _ := input.Unwrap(j.Mask)
	phase := j.recipe.Phases[0]
	grid := phase.Streams[models.VideoStream].Grid
	alpha := slices.ContainsFunc(phase.Conditions, func(c models.Condition) bool { return c.Alpha })
	inpainting := j.framing.Inpaint(source, mask, sidesOf(j.lastSize), image.Pt(grid[2], grid[1]), alpha)
	j.notices(inpainting.Notices)
	return inpainting
}
