package jobs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/media"
	"github.com/reel/reel/pipeline"
)

// Run turns one job's options into files. The command line, batches, workers, the server and the C library all use it:
// they call Read, Resolve, Generate and, with SaveLater, Save. Between those steps they may set the Request's callbacks.
type Run struct {
	Job Job
	// Request is set by Read and completed by Resolve. Generate clears it, to free the decoded inputs.
	Request pipeline.Request
	Files   pipeline.Files
	// SaveLater makes Generate leave a single result in Clip, so that Save can overlap the next job.
	SaveLater bool

	Clip  *pipeline.Clip // a result that is not saved yet
	Saved []string       // a path for each saved result, also after an error
	// Unfinished has the results after those whose sampling has ended.
	Unfinished []Unfinished
	// Seconds has the time of each stage without its loading, and also "load", "save" and "total".
	Seconds map[string]float64

	audioLost bool
	textTime  time.Duration // this job's fraction of a text stage that EncodePrompts ran for several
}

// ErrAudioLost is the pipeline.ErrSoundLost of a run that has made all of its results, but not all of their audio.
var ErrAudioLost = fault.Errorf(pipeline.ErrSoundLost, "the audio has a NaN or an infinity, so the video is kept without it; "+
	"a model file may be damaged, so download it again, or try the precision f32")

// HasResults reports whether a run that ended with err has made all of its results.
func HasResults(err error) bool { return err == nil || errors.Is(err, ErrAudioLost) }

// NewRun starts a run that saves to path. The job's own "output" option is not read.
func NewRun(job Job, path string) *Run {
	return &Run{Job: job, Files: job.Files(path)}
}

// Read checks the options and decodes the files that they name. It needs no model, so it can come before a download.
// maxRAM is the process's cap on host memory in bytes, or 0.
func (r *Run) Read(ctx context.Context, inputs Inputs, maxRAM int64) (err error) {
	r.Request, err = r.Job.RequestWithin(ctx, inputs, maxRAM)
	return err
}

// Resolve fills in the preset's defaults, and checks that the files can be written.
func (r *Run) Resolve(ctx context.Context, p *pipeline.Pipeline) error {
	resolved, err := p.ResolveForFiles(ctx, r.Request, r.Files)
	if err != nil {
		return err
	}
	r.Request = resolved
	return nil
}

// ResultPaths has the path of each result of a resolved run. That of a frame sequence keeps its %d.
func (r *Run) ResultPaths() []string {
	output, _ := media.ParseOutput(r.Files.Path) // Resolve has checked it
	output.First = r.Files.First
	paths := make([]string, max(r.Files.Count, 1))
	for i := range paths {
		paths[i] = output.Result(i, len(paths), r.Request.Frames)
	}
	return paths
}

// EncodePrompts encodes the prompts of several resolved runs with one load of the text encoder. After an error each
// run's Generate encodes its own.
func EncodePrompts(ctx context.Context, p *pipeline.Pipeline, runs ...*Run) error {
	began := time.Now()
	requests := make([]pipeline.Request, len(runs))
	for i, r := range runs {
		requests[i] = r.Request
	}
	encodings, err := p.EncodePrompts(ctx, requests)
	elapsed := time.Since(began)
	for i, encoding := range encodings {
		runs[i].Request.Encoding = encoding
		runs[i].textTime = elapsed / time.Duration(len(encodings))
	}
	return err
}

// mostFramesInMemory is up to where SaveLater holds a result. A longer one is saved while it is decoded, if it has a path.
const mostFramesInMemory = 256

// Generate does all the work that needs the device. After LoadCheckpoint it makes only what is missing.
func (r *Run) Generate(ctx context.Context, p *pipeline.Pipeline) error {
	return r.timed(func() error {
		isSingle := r.Files.Count <= 1 && r.Files.First == 0
		switch {
		case r.HasCheckpoint():
			return r.resume(ctx, p)
		case r.SaveLater && isSingle && (r.Request.Frames <= mostFramesInMemory || r.Files.Path == ""):
			return r.generateInMemory(ctx, p)
		}
		saved, err := p.GenerateFiles(ctx, r.Request, r.Files)
		r.Saved = saved
		return r.absorb(err)
	})
}

// Decode is Generate for one result whose latents an earlier process kept. It needs neither Read nor Resolve.
func (r *Run) Decode(ctx context.Context, p *pipeline.Pipeline, latents *pipeline.Latents) error {
	return r.timed(func() error {
		err := r.absorb(p.DecodeFiles(ctx, r.Request, latents, r.Files))
		if err == nil {
			r.markSaved(r.Files.Path)
		}
		return err
	})
}

// Save writes the Clip, if there is one. Call it only if Generate's error HasResults; it then replaces that error.
func (r *Run) Save(ctx context.Context) error {
	if r.Clip == nil {
		return r.outcome(nil)
	}
	began := time.Now()
	err := r.Clip.SaveFiles(ctx, r.Files)
	r.Seconds["save"] = inSeconds(time.Since(began))
	r.Clip = nil
	if err == nil {
		r.markSaved(r.Files.Path)
	}
	return r.outcome(err)
}

func (r *Run) timed(work func() error) error {
	watch := newStopwatch()
	if r.textTime > 0 {
		watch.addEarlier(pipeline.StageText, r.textTime)
	}
	r.Request.Progress = watch.wrap(r.Request.Progress)
	err := work()
	r.Seconds = watch.stop()
	r.Request = pipeline.Request{}
	return r.outcome(err)
}

func (r *Run) outcome(failure error) error {
	if failure == nil && r.audioLost {
		return ErrAudioLost
	}
	return failure
}

// absorb records the lost audio and the finished latents that a pipeline's error reports. It returns the error only
// if results are missing.
func (r *Run) absorb(err error) error {
	audioLost := errors.Is(err, pipeline.ErrSoundLost)
	r.audioLost = r.audioLost || audioLost
	unfinished, isUnfinished := errors.AsType[*pipeline.UnfinishedError](err)
	if audioLost && !isUnfinished {
		return nil
	}
	if isUnfinished && len(r.Unfinished) == 0 {
		for i, latents := range unfinished.Latents {
			path := r.Files.Path
			if i < len(unfinished.Paths) {
				path = unfinished.Paths[i]
			}
			r.Unfinished = append(r.Unfinished, Unfinished{latents, path})
		}
	}
	return err
}

func (r *Run) markSaved(path string) {
	r.Saved = append(r.Saved, path)
	if len(r.Unfinished) > 0 {
		r.Unfinished = r.Unfinished[1:]
	}
}

// generateInMemory sets Clip. With encoded prompts it also keeps the latents until Save has succeeded.
func (r *Run) generateInMemory(ctx context.Context, p *pipeline.Pipeline) (err error) {
	if r.Request.Encoding == nil {
		r.Clip, err = p.Generate(ctx, r.Request)
	} else {
		r.Clip, err = r.denoiseAndDecode(ctx, p)
	}
	if r.Clip != nil && r.Files.NoParameters {
		r.Clip.Parameters = ""
	}
	return r.absorb(err)
}

func (r *Run) denoiseAndDecode(ctx context.Context, p *pipeline.Pipeline) (*pipeline.Clip, error) {
	latents, err := p.Denoise(ctx, r.Request, r.Request.Encoding)
	if err != nil {
		return nil, err
	}
	r.Unfinished = []Unfinished{{latents, r.Files.Path}}
	return p.Decode(ctx, r.Request, latents)
}

// resume makes the unsaved results one by one, from their latents where the checkpoint has those.
func (r *Run) resume(ctx context.Context, p *pipeline.Pipeline) error {
	paths := r.ResultPaths()
	for i := len(r.Saved); i < len(paths); i++ {
		files := r.Files
		files.Path = paths[i]
		files.Count = 1
		var err error
		if len(r.Unfinished) > 0 {
			err = p.DecodeFiles(ctx, r.Request, r.Unfinished[0].Latents, files)
		} else {
			request := r.Request
			request.Seed += int64(i)
			_, err = p.GenerateFiles(ctx, request, files)
		}
		if err := r.absorb(err); err != nil {
			return err
		}
		r.markSaved(files.Path)
	}
	return nil
}

// stopGrace is how long a process that is told to stop may take to save what it has finished.
const stopGrace = 20 * time.Second

// WithGrace returns a context for Save that ends stopGrace after its parent.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return graceful, func() {
		stop()
		cancel()
	}
}

// Plural is a count with its noun, such as "1 step" or "8 steps".
func Plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

// DefaultExtension is that of an output which the user did not name.
func DefaultExtension(frames int) string {
	if frames == 1 {
		return ".png"
	}
	return ".mp4"
}
