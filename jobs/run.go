package jobs

import (
	"context"
	"image"
	"time"

	"github.com/reel/reel/pipeline"
)

// Hooks join a job to whoever runs it. Only Inputs is needed.
type Hooks struct {
	Inputs Inputs
	// Check sees the resolved request before the work starts, and may change or refuse it.
	Check    func(*pipeline.Request) error
	Progress func(pipeline.Progress)
	Preview  func(image.Image) error
}

// Outcome is what a run has made, also one that failed.
type Outcome struct {
	Saved []string // a path for each result
	Seed  int64
	// Seconds has the time of each stage without its loading, that of all loading as "load", and the "total".
	Seconds map[string]float64
}

// Run makes a job's results on a pipeline and saves them at the path. It does not read the field "output", nor those
// of the process.
func Run(ctx context.Context, p *pipeline.Pipeline, job Job, path string, hooks Hooks) (Outcome, error) {
	watch := newStopwatch()
	request, err := job.Request(ctx, hooks.Inputs)
	if err == nil {
		request, err = p.ResolveFor(ctx, request, path)
	}
	if err == nil && hooks.Check != nil {
		err = hooks.Check(&request)
	}
	if err != nil {
		return Outcome{}, err
	}
	request.OnPreview, request.Progress = hooks.Preview, watch.beside(hooks.Progress)
	saved, err := p.GenerateFiles(ctx, request, job.Files(path))
	return Outcome{saved, request.Seed, watch.stop()}, err
}

// stopwatch adds up the time between reports of progress.
type stopwatch struct {
	began, last time.Time
	running     string // what the time since the last report counts for; "" between stages
	spent       map[string]time.Duration
}

func newStopwatch() *stopwatch {
	return &stopwatch{began: time.Now(), spent: map[string]time.Duration{}}
}

// beside is a callback that tells the stopwatch, and also another callback unless that is nil.
func (s *stopwatch) beside(other func(pipeline.Progress)) func(pipeline.Progress) {
	return func(at pipeline.Progress) {
		if s.see(at); other != nil {
			other(at)
		}
	}
}

func (s *stopwatch) see(at pipeline.Progress) {
	now := time.Now()
	if s.running != "" {
		s.spent[s.running] += now.Sub(s.last)
	}
	switch s.last = now; {
	case at.Loading:
		s.running = "load"
	case at.Fraction == 1:
		s.running = ""
	default:
		s.running = string(at.Stage)
	}
}

func (s *stopwatch) stop() map[string]float64 {
	s.spent["total"] = time.Since(s.began)
	seconds := map[string]float64{}
	for name, spent := range s.spent {
		seconds[name] = inSeconds(spent)
	}
	return seconds
}

func inSeconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
