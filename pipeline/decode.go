package pipeline

import (
	"context"
	"errors"
	"image"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/reel/reel/ggml"
)

// The video decoder works on this many activations at a time, or on fewer if memory is short.
const largestPiece, smallestPiece = 1 << 27, 1 << 19

// DecodeVideo gives the frames of the latents. Of the request it uses Progress, OnFrame and Trace. If OnFrame is
// set, the frames go there alone and are not returned, so that a long clip need not be held in memory.
func (p *Pipeline) DecodeVideo(ctx context.Context, request Request, latents *Latents) ([]image.Image, error) {
	return withLatents(ctx, p, request, latents, func(j *job) ([]image.Image, error) {
		g, err := p.planVideo(j)
		if err != nil {
			return nil, err
		}
		return p.decodeVideo(ctx, j, g, latents, j.OnFrame == nil)
	})
}

// DecodeAudio gives the sound of the latents. Of the request it uses Progress and Trace.
func (p *Pipeline) DecodeAudio(ctx context.Context, request Request, latents *Latents) (*Sound, error) {
	return withLatents(ctx, p, request, latents, func(j *job) (*Sound, error) {
		if p.model.SampleRate() == 0 {
			return nil, &PartError{Part: PartAudioVAE}
		}
		g, err := p.planAudio(j)
		if err != nil {
			return nil, err
		}
		return p.decodeAudio(ctx, j, g, latents)
	})
}

func withLatents[T any](ctx context.Context, p *Pipeline, r Request, latents *Latents, work func(*job) (T, error)) (none T, err error) {
	if latents == nil || latents.family != p.files.family.Name {
		return none, failf(ErrRequest, "the latents are not of this model; call Denoise")
	}
	size := latents.size
	return withJob(ctx, p, Request{
		Width: size.Width, Height: size.Height, Frames: size.Frames, FPS: size.FPS, NoSound: true,
		Progress: r.Progress, OnFrame: r.OnFrame, Trace: r.Trace,
	}, work)
}

func (p *Pipeline) planVideo(j *job) (g *graph, err error) {
	for piece := largestPiece; piece >= smallestPiece; piece /= 4 {
		g, err = p.compile(StageVideo, p.precision, func(g *graph) {
			g.inputs = latentInputs(j.streams[videoStream:][:1])
			g.outputs = p.model.DecodeVideo(j.size, g.inputs[0], piece)
		})
		if !errors.Is(err, ErrOutOfMemory) {
			break
		}
	}
	return g, err
}

func (p *Pipeline) decodeVideo(ctx context.Context, j *job, g *graph, latents *Latents, keep bool) ([]image.Image, error) {
	var frames []image.Image
	var traced []float32
	done := 0
	err := p.runOnce(ctx, j, g, latents.streams[videoStream:][:1], func(_ int, values []float32) error {
		if j.Trace != nil {
			traced = append(slices.Grow(traced, 3*j.Width*j.Height*j.Frames-len(traced)), values...)
		}
		for _, frame := range toImages(values, j.Width, j.Height) {
			if keep {
				frames = append(frames, frame)
			}
			if j.OnFrame != nil {
				if err := j.OnFrame(done, frame); err != nil {
					return err
				}
			}
			done++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	j.Trace.add("frames", traced, []int{j.Frames, j.Height, j.Width, 3}, []int{3, 0, 1, 2})
	return frames, nil
}

// toImages rounds frames [n, height, width, 3] in 0..1 to 8 bits.
func toImages(values []float32, width, height int) []image.Image {
	frames := make([]image.Image, len(values)/(3*width*height))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i := range frames {
		workers.Go(func() error {
			frame := image.NewRGBA(image.Rect(0, 0, width, height))
			pixels := ggml.Reinterpret[[4]byte](frame.Pix)
			for at, rgb := range ggml.Reinterpret[[3]float32](values)[i*width*height:][:width*height] {
				pixels[at] = [4]byte{byte(rgb[0]*255 + 0.5), byte(rgb[1]*255 + 0.5), byte(rgb[2]*255 + 0.5), 255}
			}
			frames[i] = frame
			return nil
		})
	}
	_ = workers.Wait() // none fails
	return frames
}

// planAudio is always exact: the vocoder is over a hundred convolutions in a row, and 16 bits spoil its sound.
func (p *Pipeline) planAudio(j *job) (*graph, error) {
	return p.compile(StageAudio, ggml.Exact, func(g *graph) {
		g.inputs = latentInputs(j.streams[audioStream:][:1])
		mel, waveform := p.model.DecodeAudio(g.inputs[0])
		g.outputs = []*ggml.Tensor{mel, waveform}
	})
}

func (p *Pipeline) decodeAudio(ctx context.Context, j *job, g *graph, latents *Latents) (*Sound, error) {
	sound := &Sound{SampleRate: p.model.SampleRate(), Channels: g.outputs[1].Dim(1)}
	err := p.runOnce(ctx, j, g, latents.streams[audioStream:][:1], func(i int, values []float32) error {
		if i == 0 {
			j.Trace.add("mel", values, g.outputs[i].Shape, []int{2, 0, 1})
			return nil
		}
		sound.Samples = slices.Clone(values)
		j.Trace.add("waveform", values, g.outputs[i].Shape, []int{1, 0})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return sound, nil
}
