package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"slices"
	"sync/atomic"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/timeline"
)

// A video VAE works on this many activations at a time, or on fewer if memory is short. Tests go lower.
var largestChunk, smallestChunk = 1 << 27, 1 << 19

// A latent of more latent frames or audio tokens than this is decoded in segments. Tests go lower.
var longestSegment = [...]int{models.VideoStream: 513, models.AudioStream: 640}

// Decode gives the result that Generate would have made of the latents. Of the request it uses NoFrames, NoSound,
// DeepColor, Progress, Notice, OnFrame, Trace and Profile. Latents from a file that keep a part of their init video need
// that too: the request's InitVideo, or else the file that this machine knows by its hash.
func (p *Pipeline) Decode(ctx context.Context, request Request, latents *Latents) (*Clip, error) {
	return withLatents(ctx, p, request, latents, func(j *job) (*Clip, error) {
		j.holdsFrames = true
		decoders, err := p.compileDecoders(j)
		if err != nil {
			return nil, err
		}
		return p.decodeClip(ctx, j, decoders, latents)
	})
}

// DecodeVideo gives the frames of the latents. Of the request it uses DeepColor, Progress, Notice, OnFrame, Trace and Profile.
// If OnFrame is set, the frames go there alone and are not returned, so that a long video need not be held in memory.
func (p *Pipeline) DecodeVideo(ctx context.Context, request Request, latents *Latents) ([]image.Image, error) {
	request.NoFrames, request.NoSound = false, true
	return withLatents(ctx, p, request, latents, func(j *job) (decoded []image.Image, err error) {
		j.holdsFrames = j.OnFrame == nil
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
		if j.decodesAudio() && p.audioCodec().Decode == nil {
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
	silent := latents.frames == 1 || (latents.sound == nil && p.audioCodec().Decode == nil)
	j := &job{notice: p.noticeFor(r), lastSize: size, framing: latents.framing, splice: latents.splice, sound: latents.sound, Request: Request{
		Frames: latents.frames, FPS: size.FPS, NoSound: r.NoSound || silent, NoFrames: r.NoFrames,
		Progress: r.Progress, OnFrame: r.OnFrame, Trace: r.Trace, Profile: r.Profile, OtherInputs: r.OtherInputs, DeepColor: r.DeepColor,
	}}
	if j.splice.HasAudio() && !j.NoSound && p.audioCodec().Decode == nil {
		return none, &PartError{Part: PartAudioVAE}
	}
	if j.splice != nil && !j.NoFrames {
		if j.InitVideo, err = latents.findSource(ctx, r.InitVideo); err != nil {
			return none, err
		}
	}
	if err := p.acquire(ctx); err != nil {
		return none, err
	}
	defer p.release()
	return work(j)
}

func (p *Pipeline) canDecode(l *Latents) bool {
	if l == nil || l.family != p.files.Family.Name || p.checkSize(l.size) != nil || p.model.Fit(l.size) != l.size {
		return false
	}
	if l.frames > p.longestVideo() || l.splice != nil && !p.spec.Has(models.RoleTokenMask) {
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

func (j *job) decodesAudio() bool { return j.sound == nil || j.splice.HasAudio() }

// segmentsOf gives the segments in which a stream is decoded, and the size and the latent of each.
func (p *Pipeline) segmentsOf(j *job, stream int) ([]timeline.Segment, models.Size, models.Stream) {
	size, latent := j.lastSize, p.model.Streams(j.lastSize)[stream]
	longest, reach := longestSegment[stream], p.model.Codec(stream).Reach
	segments, rows := timeline.Segments(latent.Grid[0], longest, reach)
	if stream == models.VideoStream {
		segments, rows = timeline.VideoSegments(p.spec.Timing, latent.Grid[0], longest, reach)
		if len(segments) > 1 {
			size.Frames = p.spec.Timing.FramesOf(rows)
		}
	}
	latent.Tokens = latent.Tokens / latent.Grid[0] * rows
	latent.Grid = slices.Concat([]int{rows}, latent.Grid[1:])
	return segments, size, latent
}

// valuesOf is a segment's part of a whole latent.
func valuesOf(whole []float32, segment timeline.Segment, latent models.Stream) []float32 {
	length := latent.Tokens * latent.Channels
	return whole[segment.First*(length/latent.Grid[0]):][:length]
}

func (p *Pipeline) compileDecoders(j *job) (decoders decoderGraphs, err error) {
	if !j.NoSound && j.decodesAudio() {
		decoders.audio, err = p.compileAudioDecoder(j)
	}
	if err == nil && !j.NoFrames {
		decoders.video, err = p.compileVideoDecoder(j)
	}
	return decoders, err
}

// compileVideoDecoder gives nil if all frames are the init video's.
func (p *Pipeline) compileVideoDecoder(j *job) (*executor.Graph, error) {
	if j.splice != nil && !j.splice.HasVideo() {
		return nil, nil
	}
	_, size, stream := p.segmentsOf(j, models.VideoStream)
	spec := executor.Spec{Slot: "decoder", NeedsF32: p.model.Codec(models.VideoStream).NeedsF32, Reused: size.Frames > 1}
	return p.compileChunked(j, StageVideo, spec, func(chunkValues int) (inputs, outputs []*ggml.Tensor) {
		latent := newInput(stream.Tokens, stream.Channels)
		outputs = p.buildVideoDecoder(size, latent, chunkValues, !p.config.TinyVAEForPreviews)
		return append([]*ggml.Tensor{latent}, models.NoiseOf(outputs)...), outputs
	})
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
	_, _, stream := p.segmentsOf(j, models.AudioStream)
	codec := p.audioCodec()
	return p.compile(j, StageAudio, executor.Spec{Slot: "decoder", NeedsF32: codec.NeedsF32}, func() (inputs, outputs []*ggml.Tensor) {
		latent := newInput(stream.Tokens, stream.Channels)
		return []*ggml.Tensor{latent}, codec.Decode(j.lastSize, latent, largestChunk)
	})
}

// decodeFunc runs the last stage, and gives keep each frame.
type decodeFunc func(keep func(image.Image) error) error

// decodeBatch decodes a batch's audio, beside the first frames if the device allows, and hands each item on to use. An item
// whose audio alone is not finite goes on without it.
func (p *Pipeline) decodeBatch(ctx context.Context, j *job, decoders decoderGraphs, latents []*Latents, use func(item int, audio *Sound, decode decodeFunc) error) (err error) {
	if decoders.audio != nil && decoders.video != nil && len(decoders.video.Inputs) == 1 { // more inputs are noise, which is drawn later
		segments, _, stream := p.segmentsOf(j, models.VideoStream)
		first := [][]float32{valuesOf(latents[0].streams[models.VideoStream], segments[0], stream)}
		stop, failure := p.executor.Start(ctx, p.executorJob(j), decoders.video, decoders.audio, first)
		if failure != nil {
			return &UnfinishedError{Err: failure, Latents: latents}
		}
		defer func() { err = cmp.Or(err, stop()) }()
	}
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
	assembly := frames.Assembly{Frames: j.Frames, Framing: latents.framing, Overlay: latents.overlay, Splice: j.splice, Timing: p.spec.Timing}
	if j.splice != nil {
		grid := latents.layout[models.VideoStream].Grid
		assembly.Grid = latents.framing.Grid(sidesOf(j.lastSize), image.Pt(grid[2], grid[1]))
		source := j.InitVideo.source
		if j.DeepColor {
			source, assembly.Deep = source.Deep(), true
		}
		assembly.Source = source.ReadFrames(ctx, j.FPS, 0, j.Frames)
	}
	decode := func(add func(draw.Image) error) error {
		noise, err := latents.decoderNoise(g)
		if err != nil {
			return err
		}
		segments, size, stream := p.segmentsOf(j, models.VideoStream)
		for i, segment := range segments {
			index, latent := -1, valuesOf(latents.streams[models.VideoStream], segment, stream)
			err := p.decodeFrames(ctx, j, p.partOf(j, i, len(segments)), g, size, append([][]float32{latent}, noise...),
				func(frame draw.Image) error {
					if index++; len(segments) > 1 && !segment.Keeps(p.spec.Timing.LatentFrame(index)) {
						return ctx.Err()
					}
					return add(frame)
				})
			if err != nil {
				return err
			}
		}
		return nil
	}
	return assembly.Run(decode, func(index int, frame image.Image) error { return j.deliver(ctx, index, frame, keep) })
}

// decodeFrames runs the video decoder once, on a latent of that size.
func (p *Pipeline) decodeFrames(
	ctx context.Context, j *job, part *executor.Job, g *executor.Graph, size models.Size, inputs [][]float32, add func(draw.Image) error,
) error {
	var traced []float32
	colors := g.Outputs[0].Dim(3)
	if j.Trace != nil {
		traced = make([]float32, colors*size.Width*size.Height*size.Frames)
	}
	var notFinite atomic.Pointer[error]
	done := 0 // frames
	chunk := frames.NewChunk(g.Outputs[0].Shape, j.DeepColor)
	scan := func(_, at int, values []float32) {
		if err := executor.CheckFinite(g.Stage, values); err != nil {
			notFinite.Store(&err)
		}
		chunk.Paint(at, values)
		if traced != nil {
			copy(traced[colors*size.Width*size.Height*done+at:], values)
		}
	}
	receive := func(output int, _ []float32) error {
		if err := notFinite.Load(); err != nil {
			return *err
		}
		decoded := chunk.Frames()
		if output+1 < len(g.Outputs) {
			chunk = frames.NewChunk(g.Outputs[output+1].Shape, j.DeepColor)
		}
		for i, frame := range decoded {
			decoded[i] = nil // a cropped frame is a copy
			if err := add(frame); err != nil {
				return err
			}
			done++
		}
		return nil
	}
	if err := p.executor.RunOnce(ctx, part, g, executor.Call{Inputs: inputs, Scan: scan, Receive: receive}); err != nil {
		return err
	}
	j.Trace.add("frames", traced, []int{size.Frames, size.Height, size.Width, colors}, []int{3, 0, 1, 2})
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
	if !j.decodesAudio() {
		return latents.sound.during(0, j.Frames, j.FPS), nil
	}
	latent := latents.streams[models.AudioStream]
	if err := executor.CheckFinite(string(StageDenoise), latent); err != nil {
		return nil, err
	}
	last := len(g.Outputs) - 1
	audio := &Sound{SampleRate: p.audioCodec().DecodeRate, Channels: g.Outputs[last].Dim(1)}
	segments, _, stream := p.segmentsOf(j, models.AudioStream)
	for i, segment := range segments {
		outputs, err := p.computePart(ctx, p.partOf(j, i, len(segments)), g, [][]float32{valuesOf(latent, segment, stream)})
		if err != nil {
			return nil, err
		}
		if last > 0 {
			j.Trace.add("mel", outputs[0], g.Outputs[0].Shape, []int{2, 0, 1})
		}
		j.Trace.add("waveform", outputs[last], g.Outputs[last].Shape, []int{1, 0})
		samples := outputs[last]
		if len(segments) > 1 {
			perToken := int(float64(audio.SampleRate)/p.spec.Timing.AudioRate) * audio.Channels
			samples = samples[(segment.From-segment.First)*perToken : min((segment.To-segment.First)*perToken, len(samples))]
		}
		audio.Samples = append(audio.Samples, samples...)
	}
	if j.splice.HasAudio() {
		audio = soundOf(j.splice.MixAudio(latents.sound.forMedia(), audio.forMedia(), j.FPS))
	}
	return audio.during(0, j.Frames, j.FPS), nil // the model's may be a little short
}
