package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/reel/reel/pipeline"
)

// attempt is a job on its way to files. Each step does nothing after an error.
type attempt struct {
	job     Job
	request pipeline.Request // resolved
	text    time.Duration    // its share of a text stage that ran before
	err     error
	// silent is set if a result's audio was not finite, and is left out.
	silent bool

	path    string         // of the output, in a folder of drafts
	clip    *pipeline.Clip // unless nil, is yet to be saved
	sampled checkpoint
	seconds map[string]float64
}

// errSilent is how a job ends whose files are kept without their audio.
var errSilent = errors.New("the audio has a NaN or an infinity, so the video is kept without it; try the precision f32")

// render does the part that needs the device. With later, it leaves the saving of a single result to save, at the
// cost of having two clips in memory.
func (a *attempt) render(ctx context.Context, p *pipeline.Pipeline, later bool) {
	if a.err != nil {
		return
	}
	watch, request, files := newStopwatch(), a.request, a.job.Files(a.path)
	if a.text > 0 {
		watch.began, watch.spent[string(pipeline.StageText)] = watch.began.Add(-a.text), a.text
	}
	request.Progress = watch.beside(request.Progress)
	switch {
	case !a.sampled.isEmpty():
		a.resume(ctx, p, request, files)
	case later && files.Count <= 1 && files.First == 0:
		a.makeClip(ctx, p, request)
		if a.clip != nil && files.NoParameters {
			a.clip.Parameters = ""
		}
	default:
		saved, err := p.GenerateFiles(ctx, request, files)
		a.sampled.saved = len(saved)
		a.note(err)
	}
	a.seconds, a.request = watch.stop(), pipeline.Request{}
}

// note takes the error of a call that samples or decodes, and with it the latents of the next unsaved results.
func (a *attempt) note(err error) {
	unfinished, isUnfinished := errors.AsType[*pipeline.UnfinishedError](err)
	if !isUnfinished && errors.Is(err, pipeline.ErrSoundLost) {
		a.silent = true
		return
	}
	a.err = err
	if !isUnfinished || len(a.sampled.latents) > 0 {
		return
	}
	for _, latents := range unfinished.Latents {
		if a.job.Bool("hires") && latents.Settings().Flags["hires"] == nil { // only the first stage's
			break
		}
		a.sampled.latents = append(a.sampled.latents, latents)
	}
}

// makeClip holds on to the latents where that costs nothing, in case saving fails.
func (a *attempt) makeClip(ctx context.Context, p *pipeline.Pipeline, request pipeline.Request) {
	var err error
	if request.Encoding == nil {
		a.clip, err = p.Generate(ctx, request)
		a.note(err)
		return
	}
	latents, err := p.Denoise(ctx, request, request.Encoding)
	if err == nil {
		a.sampled.latents = []*pipeline.Latents{latents}
		a.clip, err = p.Decode(ctx, request, latents)
	}
	a.note(err)
}

// resume makes the results that an earlier attempt left unsaved, from their latents as far as it has those.
func (a *attempt) resume(ctx context.Context, p *pipeline.Pipeline, request pipeline.Request, files pipeline.Files) {
	paths, seed := resultPaths(files, request.Frames), request.Seed
	files.Count = 1
	for a.sampled.saved < len(paths) {
		files.Path = paths[a.sampled.saved]
		if len(a.sampled.latents) > 0 {
			a.note(p.DecodeFiles(ctx, request, a.sampled.latents[0], files))
		} else {
			request.Seed = seed + int64(a.sampled.saved)
			_, err := p.GenerateFiles(ctx, request, files)
			a.note(err)
		}
		if a.err != nil {
			return
		}
		a.sampled.advance()
	}
}

func (a *attempt) save(ctx context.Context) {
	if a.err != nil || a.clip == nil {
		return
	}
	began := time.Now()
	a.err = a.clip.SaveContext(ctx, a.path)
	a.clip, a.seconds["save"] = nil, inSeconds(time.Since(began))
	if a.err == nil {
		a.sampled.advance()
	}
}

// stopGrace is how long a process that is told to stop may take to save what it has finished.
const stopGrace = 20 * time.Second

// withGrace gives a context that ends stopGrace after another.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return graceful, func() {
		stop()
		cancel()
	}
}
