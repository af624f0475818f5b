package main

import (
	"fmt"
	"io"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/reel/reel/pipeline"
)

const (
	barUnits      = 1000
	lineInterval  = 10 * time.Second       // without a terminal, between lines that report no finished step
	eventInterval = 250 * time.Millisecond // likewise between events
)

// progress shows a bar for the running stage on a terminal, and plain lines anywhere else.
type progress struct {
	log *console
	now func() time.Time
	bar *progressbar.ProgressBar

	last          pipeline.Progress
	began, loaded time.Time // of the running stage
	stepBegan     time.Time
	saidAt        time.Time // when the last plain line was written
	emittedAt     time.Time
}

func newProgress(out io.Writer) *progress {
	return &progress{log: consoleOf(out), now: time.Now}
}

// emit writes a progress event for JSON, but few between the ends of steps. fields are added to it.
func (p *progress) emit(at, last pipeline.Progress, fields ...any) {
	now := p.now()
	if at.Loading || last.Loading || at.Step != last.Step || at.Fraction == 1 || now.Sub(p.emittedAt) >= eventInterval {
		p.emittedAt = now
		fields = append([]any{"stage", at.Stage, "loading", at.Loading, "fraction", at.Fraction, "step", at.Step, "steps", at.Steps}, fields...)
		p.log.emit(progressEvent, "", fields...)
	}
}

func (p *progress) show(at pipeline.Progress) {
	now := p.now()
	last := p.last
	p.last = at
	if p.log.json != nil {
		p.showJSON(at, last, now)
		return
	}
	if at.Loading {
		p.began = now
		p.draw(fmt.Sprintf("%s: loading", at.Stage), 0)
		return
	}
	if last.Loading {
		p.loaded, p.stepBegan, p.saidAt = now, now, now
	}
	stepped := at.Step > last.Step
	text := fmt.Sprintf("%s: %.0f%%", at.Stage, 100*at.Fraction)
	if p.log.bars { // the bar shows the fraction
		text = string(at.Stage)
	}
	if stepped {
		text = fmt.Sprintf("%s: step %d/%d took %s", at.Stage, at.Step, at.Steps, seconds(now.Sub(p.stepBegan)))
		p.stepBegan = now
	}
	if at.Fraction > 0 && at.Fraction < 1 {
		text += ", " + seconds(p.remaining(now)) + " left"
	}
	p.draw(text, at.Fraction)
	if !p.log.bars && (stepped || now.Sub(p.saidAt) >= lineInterval) {
		say(p.log, "%s", text)
		p.saidAt = now
	}
	if at.Fraction == 1 {
		p.clear()
		say(p.log, "%s: done in %s (loading %s)", at.Stage, seconds(now.Sub(p.began)), seconds(p.loaded.Sub(p.began)))
	}
}

func (p *progress) showJSON(at, last pipeline.Progress, now time.Time) {
	if last.Loading {
		p.loaded = now
	}
	if at.Fraction > 0 && !last.Loading {
		p.emit(at, last, "seconds_left", inSeconds(p.remaining(now)))
	} else {
		p.emit(at, last)
	}
}

// remaining is the time that the running stage still needs, once some of it is done.
func (p *progress) remaining(now time.Time) time.Duration {
	return time.Duration(float64(now.Sub(p.loaded)) * (1/p.last.Fraction - 1))
}

func inSeconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// draw, like say, ignores a terminal that cannot be written.
func (p *progress) draw(text string, fraction float64) {
	if !p.log.bars {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions(barUnits, progressbar.OptionSetWriter(p.log.out), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetPredictTime(false),
			progressbar.OptionSetElapsedTime(false), progressbar.OptionShowDescriptionAtLineEnd())
	}
	_ = p.bar.Set(min(int(fraction*barUnits), barUnits-1))
	p.bar.Describe(text)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

func seconds(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%.3f s", d.Seconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.2f s", d.Seconds())
	case d < 100*time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return d.Round(time.Second).String()
}
