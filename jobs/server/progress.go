package server

import "github.com/reel/reel/pipeline"

// progress is how far a job has come.
type progress struct {
	Stage    pipeline.Stage `json:"stage"`
	Step     int            `json:"step"`
	Steps    int            `json:"steps"`
	Percent  int            `json:"percent"`  // of the whole job; it never falls
	Previews int            `json:"previews"` // so far

	fraction float64 // of the stage, for one result
	finished int     // results that have been through the stage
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
	p.Percent = max(p.Percent, int(span[0]+fraction*(span[1]-span[0])))
}
