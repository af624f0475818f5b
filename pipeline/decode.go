package pipeline

import (
	"context"
	"errors"
	"image"
	"sync/atomic"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
)

// The video decoder works on this many activations at a time, or on fewer if memory is short.
const largestPiece = 1 << 27

var smallestPiece = 1 << 19 // tests go lower

// Decode gives the clip that Generate would have made of the latents. Of the request it uses NoFrames, NoSound, Progress,
// OnFrame, Trace and Profile.
func (p *Pipeline) Decode(ctx context.Context, request Request, latents *Latents) (*Clip, error) {
	return withLatents(ctx, p, request, latents, func(j *job) (*Clip, error) {
		all, err := p.planDecoders(j)
		if err != nil {
			return nil, err
		}
		return p.decodeClip(ctx, j, all, latents)
	})
}

// DecodeVideo gives the frames of the latents. Of the request it uses Progress, OnFrame, Trace and Profile.
// If OnFrame is set, the frames go there alone and are not returned, so that a long clip need not be held in memory.
func (p *Pipeline) DecodeVideo(ctx context.Context, request Request, latents *Latents) ([]image.Image, error) {
	request.NoFrames, request.NoSound = false, true
	return withLatents(ctx, p, request, latents, func(j *job) (frames []image.Image, err error) {
		all, err := p.planDecoders(j)
		if err == nil {
			err = p.decodeVideo(ctx, j, all.video, latents, func(frame image.Image) error {
				if j.OnFrame == nil {
					frames = append(frames, frame)
				}
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
		return frames, nil
	})
}

// DecodeAudio gives the sound of the latents. Of the request it uses Progress, Trace and Profile.
func (p *Pipeline) DecodeAudio(ctx context.Context, request Request, latents *Latents) (*Sound, error) {
	request.NoFrames, request.NoSound = true, false
	return withLatents(ctx, p, request, latents, func(j *job) (*Sound, error) {
		if j.NoSound = false; j.Audio == nil && p.sampleRate() == 0 {
			return nil, &PartError{Part: PartAudioVAE}
		}
		all, err := p.planDecoders(j)
		if err != nil {
			return nil, err
		}
		return p.decodeAudio(ctx, j, all.audio, latents)
	})
}

func withLatents[T any](ctx context.Context, p *Pipeline, r Request, latents *Latents, work func(*job) (T, error)) (none T, err error) {
	if !p.opened() {
		return none, ErrClosed
	}
	foreign := fault.Errorf(ErrRequest, "the latents are not of this model; call Denoise")
	if latents == nil || latents.family != p.files.Family.Name {
		return none, foreign
	}
	size := latents.size
	return withJob(ctx, p, Request{
		Width: size.Width, Height: size.Height, Frames: size.Frames, FPS: size.FPS, NoSound: true, NoFrames: r.NoFrames,
		Progress: r.Progress, OnFrame: r.OnFrame, Trace: r.Trace, Profile: r.Profile, OtherInputs: r.OtherInputs,
		Steps: 1, // decoding needs no recipe, so a model that does not tell its own is no error
	}, func(j *job) (T, error) {
		if j.size() != size || !latents.fits(j.last().streams) {
			return none, foreign
		}
		j.framing = latents.framing
		j.Audio, j.NoSound = latents.sound, r.NoSound || j.Frames == 1 || (latents.sound == nil && p.sampleRate() == 0)
		return work(j)
	})
}

func (p *Pipeline) planDecoders(j *job) (all decoders, err error) {
	if !j.NoSound && j.Audio == nil {
		all.audio, err = p.planAudio(j)
	}
	if err == nil && !j.NoFrames {
		all.video, err = p.planVideo(j)
	}
	return all, err
}

func (p *Pipeline) planVideo(j *job) (g *graph, err error) {
	r := j.last()
	for piece := largestPiece; piece >= smallestPiece; piece /= 4 {
		g, err = p.compile(j, stageSpec{stage: StageVideo, slot: "decoder", precision: p.precision, reused: r.size.Frames > 1}, func(g *graph) {
			g.inputs = latentInputs(r.streams[videoStream:][:1])
			if sketch := p.sketch(r.size, g.inputs[0]); sketch != nil && !p.config.TinyVAEForPreviews {
				g.outputs = []*ggml.Tensor{sketch}
			} else {
				g.outputs = p.model.DecodeVideo(r.size, g.inputs[0], piece)
			}
		})
		if !errors.Is(err, ErrOutOfMemory) {
			break
		}
	}
	return g, err
}

// decodeVideo gives each frame to the request's OnFrame and to keep, unless those are nil.
func (p *Pipeline) decodeVideo(ctx context.Context, j *job, g *graph, latents *Latents, keep func(image.Image) error) error {
	var traced []float32
	size := j.last().size
	if j.Trace != nil {
		traced = make([]float32, 3*size.Width*size.Height*size.Frames)
	}
	var failure atomic.Pointer[error]
	done, piece := 0, blankFrames(g.outputs[0].Dim(0), size.Width, size.Height)
	g.scan = func(_, at int, part []byte) {
		values := ggml.Reinterpret[float32](part)
		if err := checkFinite(StageVideo, values); err != nil {
			failure.Store(&err)
		}
		if paint(piece(), at/4, values); traced != nil {
			copy(traced[3*size.Width*size.Height*done+at/4:], values)
		}
	}
	err := p.runOnce(ctx, j, g, latents.streams[videoStream:][:1], func(output int, _ []float32) (err error) {
		if err := failure.Load(); err != nil {
			return *err
		}
		frames := piece()
		if output+1 < len(g.outputs) {
			piece = blankFrames(g.outputs[output+1].Dim(0), size.Width, size.Height)
		}
		for i := 0; i < len(frames) && err == nil; i, done = i+1, done+1 {
			frame := latents.finishFrame(frames[i])
			frames[i] = nil // a cropped frame is a copy
			if err = ctx.Err(); err == nil && j.OnFrame != nil {
				err = j.OnFrame(done, frame)
			}
			if err == nil && keep != nil {
				err = keep(frame)
			}
		}
		return err
	})
	if err == nil {
		j.Trace.add("frames", traced, []int{size.Frames, size.Height, size.Width, 3}, []int{3, 0, 1, 2})
	}
	return err
}

// planAudio is always exact: the vocoder is over a hundred convolutions in a row, and 16 bits spoil its sound.
func (p *Pipeline) planAudio(j *job) (*graph, error) {
	return p.compile(j, stageSpec{stage: StageAudio, slot: "decoder", precision: compiler.Exact}, func(g *graph) {
		g.inputs = latentInputs(j.last().streams[audioStream:][:1])
		mel, waveform := p.animator.DecodeAudio(g.inputs[0])
		g.outputs = []*ggml.Tensor{mel, waveform}
	})
}

func (p *Pipeline) decodeAudio(ctx context.Context, j *job, g *graph, latents *Latents) (*Sound, error) {
	if latents.sound != nil {
		return latents.sound.during(0, j.Frames, j.FPS), nil
	}
	if err := checkFinite(StageDenoise, latents.streams[audioStream]); err != nil {
		return nil, err
	}
	sound := &Sound{SampleRate: p.sampleRate(), Channels: g.outputs[1].Dim(1)}
	err := p.runOnce(ctx, j, g, latents.streams[audioStream:][:1], func(i int, values []float32) error {
		if i == 0 {
			j.Trace.add("mel", values, g.outputs[i].Shape, []int{2, 0, 1})
			return nil
		}
		sound.Samples = values
		sound = sound.during(0, j.Frames, j.FPS) // the model's is up to 50 ms short
		j.Trace.add("waveform", values, g.outputs[i].Shape, []int{1, 0})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return sound, nil
}

// sampleRate is that of decoded sound, or 0 if none can be.
func (p *Pipeline) sampleRate() (rate int) {
	if p.animator != nil {
		_, rate = p.animator.SampleRates()
	}
	return rate
}
