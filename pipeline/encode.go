package pipeline

import (
	"context"
	"errors"
	"image"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/input"
)

// encoder is the graph that turns the given pictures, or the given sound, of all rounds into latents.
type encoder struct {
	*graph
	given []*given // for each input and output
}

// encoderRate is the sample rate at which given sound is encoded, or 0 if none can be.
func (p *Pipeline) encoderRate() (rate int) {
	if p.animator != nil {
		rate, _ = p.animator.SampleRates()
	}
	return rate
}

// planEncoders gives none for a stream of which nothing is given.
func (p *Pipeline) planEncoders(j *job) (encoders []encoder, err error) {
	for stream, precision := range []compiler.Precision{videoStream: p.precision, audioStream: compiler.Exact} {
		var e encoder
		var inputs []*ggml.Tensor
		for _, r := range j.rounds {
			for _, g := range r.given {
				if g.stream == stream {
					e.given, inputs = append(e.given, g), append(inputs, ggml.Input("", ggml.F32, p.inputShape(g, r.size)...))
				}
			}
		}
		if inputs == nil {
			continue
		}
		e.graph, err = p.compile(j, stageSpec{stage: StageEncode, slot: j.last().streams[stream].Name, precision: precision}, func(g *graph) {
			for i, input := range inputs {
				g.inputs, g.outputs = append(g.inputs, input), append(g.outputs, p.encoded(e.given[i], input))
			}
		})
		if err != nil {
			return nil, err
		}
		encoders = append(encoders, e)
	}
	return encoders, nil
}

func (p *Pipeline) inputShape(g *given, size models.Size) []int {
	if g.sound == nil {
		return []int{len(g.frames), size.Height, size.Width, 3}
	}
	instants := len(g.sound.Samples) / g.sound.Channels
	return []int{(instants*p.encoderRate() + g.sound.SampleRate - 1) / g.sound.SampleRate, 2}
}

func (p *Pipeline) encoded(g *given, input *ggml.Tensor) *ggml.Tensor {
	if g.sound != nil {
		return p.animator.EncodeAudio(input).Slice(0, 0, g.tokens)
	}
	return p.model.EncodeVideo(input)
}

// checkEncoder says whether the VAE's file can encode pictures.
func (p *Pipeline) checkEncoder() error {
	size, present := p.model.Fit(models.Size{Width: 1, Height: 1, Frames: 1}), false
	err := p.files.Build(func() { present = p.model.EncodeVideo(ggml.Input("", ggml.F32, 1, size.Height, size.Width, 3)) != nil })
	if err == nil && !present {
		return fault.Errorf(ErrModel, "the VAE's file has no encoder, so it cannot take a picture; use the whole VAE")
	}
	return err
}

func (p *Pipeline) runEncoder(ctx context.Context, j *job, e encoder) error {
	inputs := make([][]float32, len(e.given))
	for i, g := range e.given {
		if g.sound != nil {
			inputs[i] = make([]float32, e.inputs[i].Len())
			copy(inputs[i], g.sound.forMedia().Stereo().Resampled(p.encoderRate()).Samples)
		}
		for _, frame := range g.frames {
			size := image.Pt(e.inputs[i].Dim(2), e.inputs[i].Dim(1))
			content := j.contentIn(size)
			pixels, err := p.pixels(ctx, j, frame, g.crf, content)
			if err != nil {
				return err
			}
			inputs[i] = append(inputs[i], padded(pixels, content, size)...)
		}
	}
	return p.runOnce(ctx, j, e.graph, inputs, func(i int, values []float32) error {
		e.given[i].clean = slices.Clone(values)
		return nil
	})
}

// pixels prepares a picture as the model's makers do, as [height, width, 3].
func (p *Pipeline) pixels(ctx context.Context, j *job, picture image.Image, crf int, size image.Point) ([]float32, error) {
	picture, _ = input.Unwrap(picture)
	if j.framing.content != j.framing.output {
		picture = stretched(picture, picture.Bounds(), size)
	}
	if p.animator == nil {
		return media.CoverSmooth(picture, size.X, size.Y), nil
	}
	compressed, err := media.H264RoundTrip(ctx, shrunkForH264(picture, crf), crf)
	if errors.Is(err, media.ErrNoFFmpeg) {
		j.noticef("%v, so given pictures skip the H.264 pass that makes them look like video, and may move less", err)
		compressed = picture
		j.ImageCRF = new(0) // as the result's settings must say
	} else if err != nil {
		return nil, input.Error(ctx, err)
	}
	return media.Cover(compressed, size.X, size.Y), nil
}
