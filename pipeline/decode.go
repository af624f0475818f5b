package pipeline

import (
	"context"
	"errors"
	"fmt"
	"image"
	"slices"
	"sync/atomic"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
)

// The video decoder works on this many activations at a time, or on fewer if memory is short.
const largestChunk = 1 << 27

var smallestChunk = 1 << 19 // tests go lower

// Decode gives the result that Generate would have made of the latents. Of the request it uses NoFrames, NoSound,
// DeepColor, Progress, OnFrame, Trace and Profile.
func (p *Pipeline) Decode(ctx context.Context, request Request, latents *Latents) (*Clip, error) {
	return withLatents(ctx, p, request, latents, func(j *job) (*Clip, error) {
		decoders, err := p.compileDecoders(j)
		if err != nil {
			return nil, err
		}
		return p.decodeClip(ctx, j, decoders, latents)
	})
}

// DecodeVideo gives the frames of the latents. Of the request it uses DeepColor, Progress, OnFrame, Trace and Profile.
// If OnFrame is set, the frames go there alone and are not returned, so that a long video need not be held in memory.
func (p *Pipeline) DecodeVideo(ctx context.Context, request Request, latents *Latents) ([]image.Image, error) {
	request.NoFrames, request.NoSound = false, true
	return withLatents(ctx, p, request, latents, func(j *job) (decoded []image.Image, err error) {
		g, err := p.compileVideoDecoder(j)
		if err != nil {
			return nil, err
		}
		err = p.decodeVideo(ctx, j, g, latents, func(frame image.Image) error {
			if j.OnFrame == nil {
				decoded = append(decoded, frame)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		return decoded, nil
	})
}

// DecodeAudio gives the audio of the latents. Of the request it uses Progress, Trace and Profile.
func (p *Pipeline) DecodeAudio(ctx context.Context, request Request, latents *Latents) (*Sound, error) {
	request.NoFrames = true
	return withLatents(ctx, p, request, latents, func(j *job) (*Sound, error) {
		if j.Audio == nil && p.audioCodec().Decode == nil {
			return nil, &PartError{Part: PartAudioVAE}
		}
		j.NoSound = false
		decoders, err := p.compileDecoders(j)
		if err != nil {
			return nil, err
		}
		return p.decodeAudio(ctx, j, decoders.audio, latents)
	})
}

// withLatents is withJob for a job that only decodes.
func withLatents[T any](ctx context.Context, p *Pipeline, r Request, latents *Latents, work func(*job) (T, error)) (none T, err error) {
	if !p.opened() {
		return none, ErrClosed
	}
	if !p.canDecode(latents) {
		return none, fault.Errorf(ErrRequest, "the latents are not of this model; call Denoise")
	}
	size := latents.size
	silent := size.Frames == 1 || (latents.sound == nil && p.audioCodec().Decode == nil)
	j := &job{notice: p.config.Notice, lastSize: size, framing: latents.framing, trimmed: latents.trimmed, Request: Request{
		Frames: size.Frames, FPS: size.FPS, Audio: latents.sound, NoSound: r.NoSound || silent, NoFrames: r.NoFrames,
		Progress: r.Progress, OnFrame: r.OnFrame, Trace: r.Trace, Profile: r.Profile, OtherInputs: r.OtherInputs, DeepColor: r.DeepColor,
	}}
	if err := p.acquire(ctx); err != nil {
		return none, err
	}
	defer p.release()
	return work(j)
}

func (p *Pipeline) canDecode(l *Latents) bool {
	if l == nil || l.family != p.files.Family.Name || checkSize(l.size) != nil || p.model.Fit(l.size) != l.size {
		return false
	}
	return slices.EqualFunc(l.layout, p.model.Streams(l.size), func(a, b models.Stream) bool { return slices.Equal(a.Grid, b.Grid) })
}

// audioCodec is the zero value for a model without audio.
func (p *Pipeline) audioCodec() models.Codec {
	if !p.spec.Has(models.Audio) {
		return models.Codec{}
	}
	return p.model.Codec(models.AudioStream)
}

// decoderGraphs has nil for a stream that is not decoded.
type decoderGraphs struct{ audio, video *executor.Graph }

func (p *Pipeline) compileDecoders(j *job) (decoders decoderGraphs, err error) {
	if !j.NoSound && j.Audio == nil {
		decoders.audio, err = p.compileAudioDecoder(j)
	}
	if err == nil && !j.NoFrames {
		decoders.video, err = p.compileVideoDecoder(j)
	}
	return decoders, err
}

func (p *Pipeline) compileVideoDecoder(j *job) (g *executor.Graph, err error) {
	stream := p.model.Streams(j.lastSize)[models.VideoStream]
	spec := executor.Spec{Slot: "decoder", NeedsF32: p.model.Codec(models.VideoStream).NeedsF32, Reused: j.lastSize.Frames > 1}
	for chunk := largestChunk; chunk >= smallestChunk; chunk /= 4 {
		g, err = p.compile(j, StageVideo, spec, func() (inputs, outputs []*ggml.Tensor) {
			latent := newInput(stream.Tokens, stream.Channels)
			return []*ggml.Tensor{latent}, p.buildVideoDecoder(j.lastSize, latent, chunk, !p.config.TinyVAEForPreviews)
		})
		if !errors.Is(err, ErrOutOfMemory) {
			break
		}
	}
	return g, err
}

// buildVideoDecoder gives chunks of frames, from the tiny VAE if that is allowed and the model has one.
func (p *Pipeline) buildVideoDecoder(size models.Size, latent *ggml.Tensor, chunkValues int, allowsTiny bool) []*ggml.Tensor {
	codec := p.model.Codec(models.VideoStream)
	if allowsTiny && codec.DecodeTiny != nil {
		return []*ggml.Tensor{codec.DecodeTiny(size, latent)}
	}
	return codec.Decode(size, latent, chunkValues)
}

func (p *Pipeline) compileAudioDecoder(j *job) (*executor.Graph, error) {
	stream, codec := p.model.Streams(j.lastSize)[models.AudioStream], p.audioCodec()
	return p.compile(j, StageAudio, executor.Spec{Slot: "decoder", NeedsF32: codec.NeedsF32}, func() (inputs, outputs []*ggml.Tensor) {
		latent := newInput(stream.Tokens, stream.Channels)
		return []*ggml.Tensor{latent}, codec.Decode(j.lastSize, latent, largestChunk)
	})
}

// decodeFunc runs the last stage, and gives keep each frame.
type decodeFunc func(keep func(image.Image) error) error

// decodeBatch decodes a batch's audio, and hands each item on to use. An item whose audio alone is not finite goes on
// without it.
func (p *Pipeline) decodeBatch(ctx context.Context, j *job, decoders decoderGraphs, latents []*Latents, use func(item int, audio *Sound, decode decodeFunc) error) error {
	var audioLost error
	audio := make([]*Sound, len(latents))
	for i := 0; i < len(latents) && !j.NoSound; i++ {
		var err error
		audio[i], err = p.decodeAudio(ctx, j, decoders.audio, latents[i])
		if errors.Is(err, ErrNotFinite) && !j.NoFrames {
			audioLost = fault.Errorf(ErrSoundLost, "the video is kept, but without sound: %s", err.Error())
		} else if err != nil {
			return &UnfinishedError{Err: err, Latents: latents}
		}
	}
	for i := range latents {
		err := use(i, audio[i], func(keep func(image.Image) error) error {
			if j.NoFrames {
				return nil
			}
			return p.decodeVideo(ctx, j, decoders.video, latents[i], keep)
		})
		if err != nil && audioLost != nil && slices.Contains(audio[:i], nil) {
			err = fmt.Errorf("%w; before that, %w", err, audioLost)
		}
		if err != nil {
			return &UnfinishedError{Err: err, Latents: latents[i:]}
		}
	}
	return audioLost
}

func (p *Pipeline) decodeClip(ctx context.Context, j *job, decoders decoderGraphs, latents *Latents) (*Clip, error) {
	clip := &Clip{FPS: j.FPS, Parameters: p.decodedParameters(latents), inputs: slices.Concat(latents.inputs, p.inputsOf(j))}
	j.Trace.protect(clip.inputs)
	err := p.decodeBatch(ctx, j, decoders, []*Latents{latents}, func(_ int, audio *Sound, decode decodeFunc) error {
		clip.Sound = audio
		return decode(func(frame image.Image) error {
			clip.Frames = append(clip.Frames, frame)
			return nil
		})
	})
	if err != nil && !errors.Is(err, ErrSoundLost) {
		return nil, err
	}
	return clip, err
}

// decodeVideo gives each frame to the request's OnFrame, if it has one, and to keep.
func (p *Pipeline) decodeVideo(ctx context.Context, j *job, g *executor.Graph, latents *Latents, keep func(image.Image) error) error {
	size := j.lastSize
	var traced []float32
	if j.Trace != nil {
		traced = make([]float32, 3*size.Width*size.Height*size.Frames)
	}
	var notFinite atomic.Pointer[error]
	done, decodedFrames := 0, 0 // of the result, and of the model
	chunk := frames.NewChunk(g.Outputs[0].Dim(0), size.Width, size.Height, j.DeepColor)
	scan := func(_, at int, values []float32) {
		if err := executor.CheckFinite(g.Stage, values); err != nil {
			notFinite.Store(&err)
		}
		chunk.Paint(at, values)
		if traced != nil {
			copy(traced[3*size.Width*size.Height*decodedFrames+at:], values)
		}
	}
	receive := func(output int, _ []float32) error {
		if err := notFinite.Load(); err != nil {
			return *err
		}
		decoded := chunk.Frames()
		decodedFrames += len(decoded)
		if output+1 < len(g.Outputs) {
			chunk = frames.NewChunk(g.Outputs[output+1].Dim(0), size.Width, size.Height, j.DeepColor)
		}
		for i := range min(len(decoded), j.outputSize().Frames-done) {
			frame := latents.framing.Finish(decoded[i], latents.overlay)
			decoded[i] = nil // a cropped frame is a copy
			if err := j.deliver(ctx, done, frame, keep); err != nil {
				return err
			}
			done++
		}
		return nil
	}
	call := executor.Call{Inputs: [][]float32{latents.streams[models.VideoStream]}, Scan: scan, Receive: receive}
	if err := p.executor.RunOnce(ctx, p.executorJob(j), g, call); err != nil {
		return err
	}
	j.Trace.add("frames", traced, []int{size.Frames, size.Height, size.Width, 3}, []int{3, 0, 1, 2})
	return nil
}

func (j *job) deliver(ctx context.Context, index int, frame image.Image, keep func(image.Image) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if j.OnFrame != nil {
		if err := j.OnFrame(index, frame); err != nil {
			return err
		}
	}
	return keep(frame)
}

func (p *Pipeline) decodeAudio(ctx context.Context, j *job, g *executor.Graph, latents *Latents) (*Sound, error) {
	if latents.sound != nil {
		return latents.sound.during(0, j.outputSize().Frames, j.FPS), nil
	}
	latent := latents.streams[models.AudioStream]
	if err := executor.CheckFinite(string(StageDenoise), latent); err != nil {
		return nil, err
	}
	outputs, err := p.compute(ctx, j, g, [][]float32{latent})
	if err != nil {
		return nil, err
	}
	last := len(outputs) - 1
	if last > 0 {
		j.Trace.add("mel", outputs[0], g.Outputs[0].Shape, []int{2, 0, 1})
	}
	j.Trace.add("waveform", outputs[last], g.Outputs[last].Shape, []int{1, 0})
	audio := &Sound{SampleRate: p.audioCodec().DecodeRate, Channels: g.Outputs[last].Dim(1), Samples: outputs[last]}
	return audio.during(0, j.outputSize().Frames, j.FPS), nil // the model's may be a little short
}
