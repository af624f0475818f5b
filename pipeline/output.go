package pipeline

import (
	"context"
	"errors"
	"image"
	"slices"
	"sync"

	"github.com/reel/reel/media"
)

// GenerateFile makes a clip and saves it as Clip.SaveContext does, writing frames while later ones decode.
// It fits the request to the file as ResolveFor does.
func (p *Pipeline) GenerateFile(ctx context.Context, request Request, path string) error {
	_, err := p.GenerateFiles(ctx, request, Files{Path: path})
	return err
}

// Files says where the results of a request go.
type Files struct {
	Path string
	// Count, if above 1, is a number of results whose seeds count up from the request's. They are named name_0.png
	// and so on; single pictures take the place of a %d in the path instead.
	Count int
	First int // the first of those numbers, or of a sequence's
	// NoParameters leaves the settings out of the files.
	NoParameters bool
	// NoReplace refuses to replace any file, as suits a Path that the program chose and not its user.
	NoReplace bool
}

// GenerateFiles is GenerateFile for several results, each stage of which is loaded once. It returns the paths of
// those that it has saved, also with an error. A numbered result replaces only what an earlier call with the same
// Path and First wrote.
func (p *Pipeline) GenerateFiles(ctx context.Context, request Request, files Files) (saved []string, err error) {
	request, out, err := p.resolveFiles(ctx, request, files)
	if err != nil {
		return nil, err
	}
	_, err = withJob(ctx, p, request, func(j *job) (any, error) {
		out.inputs = p.inputsOf(j) // now with the files that the model has brought along
		if err := out.refuseInputs(j.Trace); err != nil {
			return nil, err
		}
		all, latents, err := p.planAndSample(ctx, j, len(out.paths))
		if unfinished, ok := errors.AsType[*UnfinishedError](err); ok {
			unfinished.Paths = out.paths[:len(unfinished.Latents)]
		}
		if err != nil {
			return nil, err
		}
		return nil, p.decodeTo(ctx, j, all, latents, out)
	})
	return out.paths[:out.saved], err
}

// DecodeFile is Decode that saves the clip as GenerateFile does.
func (p *Pipeline) DecodeFile(ctx context.Context, request Request, latents *Latents, path string) error {
	return p.DecodeFiles(ctx, request, latents, Files{Path: path})
}

// DecodeFiles is DecodeFile with the options of Files, but for Count. It finishes one of an UnfinishedError's results.
func (p *Pipeline) DecodeFiles(ctx context.Context, request Request, latents *Latents, files Files) error {
	files.Count = 1
	_, err := withLatents(ctx, p, request, latents, func(j *job) (any, error) {
		if output, err := media.ParseOutput(files.Path); err == nil && output.Kind == media.KindAudio {
			j.NoFrames = true
		}
		out, err := newOutputs(ctx, files, p.contents(&j.Request), slices.Concat(latents.inputs, p.inputsOf(j)))
		if err == nil {
			err = out.refuseInputs(j.Trace)
		}
		if err != nil {
			return nil, err
		}
		all, err := p.planDecoders(j)
		if err != nil {
			return nil, err
		}
		return nil, p.decodeTo(ctx, j, all, []*Latents{latents}, out)
	})
	return err
}

func (p *Pipeline) decodeTo(ctx context.Context, j *job, all decoders, latents []*Latents, out *outputs) error {
	err := p.finish(ctx, j, all, latents, func(i int, sound *Sound, decode decodeFunc) error {
		clip := media.Video{Frames: out.contents.Frames, Size: image.Pt(out.contents.Width, out.contents.Height), FPS: j.FPS, Audio: sound.forMedia()}
		if !out.NoParameters {
			clip.Parameters = p.decodedParameters(latents[i])
		}
		err := saveWhileDecoding(ctx, out, i, clip, decode)
		if err == nil {
			out.saved++
		}
		return err
	})
	if unfinished, ok := errors.AsType[*UnfinishedError](err); ok {
		unfinished.Paths = out.paths[out.saved:]
	}
	return err
}

// CheckOutput says whether reel can write that kind of file at the path. It needs no model, and so no download.
func CheckOutput(ctx context.Context, path string) error {
	if err := ended(ctx); err != nil {
		return err
	}
	output, err := media.ParseOutput(path)
	if err == nil {
		_, err = output.Check(ctx, media.Contents{Frames: 1, Width: 2, Height: 2, FPS: 1, Audio: output.Kind == media.KindAudio})
	}
	return outputError(ctx, path, err)
}

// ResolveFor is Resolve for a clip that is to be saved at a path. It checks that saving will work, before the
// costly part, and fits the request to the file: one frame by default for a picture, no frames for a WAV.
func (p *Pipeline) ResolveFor(ctx context.Context, request Request, path string) (Request, error) {
	return p.ResolveForFiles(ctx, request, Files{Path: path})
}

// ResolveForFiles is ResolveFor for the files of GenerateFiles.
func (p *Pipeline) ResolveForFiles(ctx context.Context, request Request, files Files) (Request, error) {
	request, _, err := p.resolveFiles(ctx, request, files)
	return request, err
}

func (p *Pipeline) resolveFiles(ctx context.Context, request Request, files Files) (Request, *outputs, error) {
	if err := ended(ctx); err != nil {
		return Request{}, nil, err
	}
	output, err := media.ParseOutput(files.Path)
	if err != nil {
		return Request{}, nil, outputError(ctx, files.Path, err)
	}
	if output.Kind == media.KindImage && request.Frames == 0 {
		request.Frames = 1
	}
	request.NoFrames = request.NoFrames || output.Kind == media.KindAudio
	j, err := p.resolve(request)
	if err != nil {
		return Request{}, nil, err
	}
	out, err := newOutputs(ctx, files, p.contents(&j.Request), p.inputsOf(j))
	if err == nil {
		err = out.refuseInputs(j.Trace)
	}
	if err != nil {
		return Request{}, nil, err
	}
	if out.notice != "" {
		j.noticef("%s", out.notice)
	}
	return j.Request, out, nil
}

// contents describes the clip of a resolved request.
func (p *Pipeline) contents(r *Request) media.Contents {
	size := p.outputSize(r)
	contents := media.Contents{Frames: size.Frames, Width: size.Width, Height: size.Height, FPS: size.FPS, Audio: !r.NoSound}
	if r.NoFrames {
		contents.Frames = 0
	}
	return contents
}

// saveWhileDecoding decodes on the caller's goroutine, which callbacks are promised, and saves on another.
func saveWhileDecoding(ctx context.Context, out *outputs, result int, clip media.Video, decode decodeFunc) error {
	frames, saved := make(chan image.Image, clip.Frames), make(chan error, 1)
	saving, abandon := context.WithCancel(ctx)
	var saver sync.WaitGroup
	defer saver.Wait() // until it has removed its temporary file, also if a callback panics
	defer abandon()
	clip.Next = func() (image.Image, error) {
		select {
		case frame := <-frames:
			return frame, nil
		case <-saving.Done():
			return nil, saving.Err()
		}
	}
	saver.Go(func() {
		saved <- out.save(saving, result, clip)
		abandon()
	})
	// The last frame is held back, so that no file appears unless all of the decoding succeeds.
	var held image.Image
	err := decode(func(frame image.Image) error {
		if held != nil {
			frames <- held
		}
		held = frame
		return saving.Err()
	})
	if err != nil && !errors.Is(err, saving.Err()) {
		return err
	}
	if err == nil && held != nil {
		frames <- held
	}
	return outputError(ctx, out.paths[result], <-saved)
}
