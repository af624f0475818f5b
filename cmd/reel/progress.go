package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/reel/reel/pipeline"
)

const (
	barUnits     = 1000
	lineInterval = 10 * time.Second // without a terminal, between lines that report no finished step
)

// progress shows a bar for the running stage on a terminal, and plain lines anywhere else.
type progress struct {
	out      io.Writer
	terminal bool
	now      func() time.Time
	bar      *progressbar.ProgressBar

	last          pipeline.Progress
	began, loaded time.Time // of the running stage
	stepBegan     time.Time
	saidAt        time.Time // when the last plain line was written
}

func newProgress(out io.Writer) *progress {
	file, ok := out.(*os.File)
	return &progress{out: out, terminal: ok && term.IsTerminal(int(file.Fd())), now: time.Now}
}

func (p *progress) show(at pipeline.Progress) {
	now := p.now()
	last := p.last
	p.last = at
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
	if p.terminal { // the bar shows the fraction
		text = string(at.Stage)
	}
	if stepped {
		text = fmt.Sprintf("%s: step %d/%d took %s", at.Stage, at.Step, at.Steps, seconds(now.Sub(p.stepBegan)))
		p.stepBegan = now
	}
	if at.Fraction > 0 && at.Fraction < 1 {
		remaining := time.Duration(float64(now.Sub(p.loaded)) * (1/at.Fraction - 1))
		text += ", " + seconds(remaining) + " left"
	}
	p.draw(text, at.Fraction)
	if !p.terminal && (stepped || now.Sub(p.saidAt) >= lineInterval) {
		say(p.out, "%s", text)
		p.saidAt = now
	}
	if at.Fraction == 1 {
		p.clear()
		say(p.out, "%s: done in %s (loading %s)", at.Stage, seconds(now.Sub(p.began)), seconds(p.loaded.Sub(p.began)))
	}
}

// draw, like say, ignores a terminal that cannot be written.
func (p *progress) draw(text string, fraction float64) {
	if !p.terminal {
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions(barUnits, progressbar.OptionSetWriter(p.out), progressbar.OptionSetWidth(20),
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
