package server

import (
	"maps"
	"time"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// stageLoad is the server's own stage, in which it puts a job's model on the device.
const stageLoad pipeline.Stage = "load"

// progress is how far a job has come.
type progress struct {
	Stage    pipeline.Stage `json:"stage"`
	Step     int            `json:"step"`
	Steps    int            `json:"steps"`
	Percent  int            `json:"percent"`  // of the whole job; it never falls
	Previews int            `json:"previews"` // so far

	fraction float64 // of the stage, for one result
	finished int     // results that have been through the stage

	// Loading and planning lie before the end of the first step, so only the time after it tells the pace.
	first, last mark
}

// mark is a point in a job's progress.
type mark struct {
	time    time.Time
	percent float64
}

func (p *progress) advance(report pipeline.Progress, count int, hires bool) {
	if report.Stage != p.Stage {
		p.finished = 0
	} else if report.Fraction < p.fraction {
		p.finished++
	}
	p.Stage = report.Stage
	p.fraction = report.Fraction
	if report.Steps > 0 {
		p.Step, p.Steps = report.Step, report.Steps
	}
	sampled := 85.0 // the percentage at which the first sampling stage ends
	if hires {
		sampled = 45
	}
	span := map[pipeline.Stage][2]float64{
		pipeline.StageDenoise: {5, sampled}, pipeline.StageRefine: {sampled, 85}, pipeline.StageVideo: {85, 99},
	}[p.Stage]
	fraction := min((float64(p.finished)+p.fraction)/float64(count), 1)
	if percent := span[0] + fraction*(span[1]-span[0]); percent > p.last.percent {
		p.last = mark{time.Now(), percent}
		p.Percent = int(percent)
	}
	if p.first.time.IsZero() && report.Step > 0 {
		p.first = p.last
	}
}

// shapeOf is the same for jobs that differ only in their words, their seeds and the contents of their inputs.
func shapeOf(j *job) string {
	options := maps.Clone(j.options)
	for _, name := range []string{"prompt", "negative-prompt", "seed"} {
		delete(options, name)
	}
	return jobs.Digest(j.source.Key(), j.size, j.frames, j.format, j.preview, options)
}

// jobTimes has how long the last job of each shape took.
type jobTimes map[string]struct{ whole, afterFirstStep time.Duration }

func (t jobTimes) learn(j *job) {
	const maxShapes = 1000
	if len(t) >= maxShapes {
		clear(t)
	}
	if first := j.progress.first.time; !first.IsZero() {
		t[j.shape] = struct{ whole, afterFirstStep time.Duration }{j.ended.Sub(j.started), j.ended.Sub(first)}
	}
}

// left estimates the time that a job still needs on the device: by the last one like it, or else by its pace so far.
func (t jobTimes) left(j *job) (left time.Duration, known bool) {
	took, known := t[j.shape]
	first, last := j.progress.first, j.progress.last
	switch {
	case j.status == queued:
		return took.whole, known
	case first.time.IsZero():
		return max(took.whole-time.Since(j.started), took.afterFirstStep), known
	case known && time.Since(first.time) < took.afterFirstStep:
		return took.afterFirstStep - time.Since(first.time), true
	case last.percent > first.percent:
		perPercent := float64(last.time.Sub(first.time)) / (last.percent - first.percent)
		return max(time.Duration(perPercent*(100-last.percent))-time.Since(last.time), 0), true
	}
	return 0, false
}
