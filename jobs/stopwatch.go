package jobs

import (
	"time"

	"github.com/reel/reel/pipeline"
)

// stopwatch times a job's stages by its progress reports.
type stopwatch struct {
	began, last time.Time
	running     string // what the time since the last report counts toward; "" between stages
	spent       map[string]time.Duration
}

func newStopwatch() *stopwatch {
	return &stopwatch{began: time.Now(), spent: map[string]time.Duration{}}
}

// addEarlier counts a stage that ran before the stopwatch started.
func (s *stopwatch) addEarlier(stage pipeline.Stage, d time.Duration) {
	s.began = s.began.Add(-d)
	s.spent[string(stage)] += d
}

// wrap returns a progress callback that updates the stopwatch and then calls next, which may be nil.
func (s *stopwatch) wrap(next func(pipeline.Progress)) func(pipeline.Progress) {
	return func(progress pipeline.Progress) {
		s.update(progress)
		if next != nil {
			next(progress)
		}
	}
}

func (s *stopwatch) update(progress pipeline.Progress) {
	now := time.Now()
	if s.running != "" {
		s.spent[s.running] += now.Sub(s.last)
	}
	s.last = now
	switch {
	case progress.Loading:
		s.running = "load"
	case progress.Fraction == 1:
		s.running = ""
	default:
		s.running = string(progress.Stage)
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
