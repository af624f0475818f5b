package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func batchCommand() *cli.Command {
	const own group = "0. The batch"
	defaults := optionFlags(true, func(f options.Option) bool {
		return f.Name != "output" && (f.Scope != options.Command || f.Name == "from")
	})
	return &cli.Command{
		Name:  "batch",
		Usage: "run a file of jobs; run again, it does only what is missing or changed",
		UsageText: `reel batch prompts.txt --out-dir clips
reel batch shots.csv --out-dir clips --model ltx-2.3-distilled --backend cuda0,cuda1
reel batch shots.jsonl --out-dir clips --model ltx-2.3-distilled --nats nats://render-host:4222`,
		Description: "The file is JSON Lines, CSV, .xlsx, or text with a prompt on each line. Its fields are named as the long flags,\n" +
			"which are the defaults of its rows. Those of the model and the device hold for all rows.",
		Flags: slices.Concat([]cli.Flag{
			own.text("out-dir", "`FOLDER` for the outputs and for results.jsonl"),
			own.text("output o", "`EXTENSION`, such as .webm, of the names that rows without an output get (default: .mp4 or .png)"),
			own.toggle("overwrite", "replace files that this batch did not write"),
			own.toggle("dry-run", "check every row and print it as JSON, without running it"),
		}, natsFlags(own), defaults, sdCLIFlags()),
		Args:   true,
		Action: withOperands(batch),
	}
}

func batch(c *cli.Context, operands []string) error {
	started := time.Now()
	file, err := onePath(c, operands)
	if err != nil {
		return err
	}
	if c.String("out-dir") == "" {
		return usagef("name a folder for the outputs with --out-dir")
	}
	defaults, err := wholeJobFrom(c)
	if err != nil {
		return err
	}
	log := newSharedLog(c)
	defer log.display.clear()
	b := jobs.Batch{
		File: file, Folder: c.String("out-dir"), Defaults: defaults, Config: log.config(c, defaults), Overwrite: c.Bool("overwrite"),
		Presets: log.presets, Report: log.report, Progress: log.progress,
	}
	if c.IsSet("nats") {
		b.Server = new(natsFrom(c))
	} else if at := slices.IndexFunc(natsFlags(""), func(f cli.Flag) bool { return c.IsSet(f.Names()[0]) }); at >= 0 {
		return usagef("--%s has no effect without --nats; add that, or leave it out", natsFlags("")[at].Names()[0])
	}
	if c.Bool("dry-run") {
		var failure error
		err := b.Check(c.Context, func(r jobs.Record, job jobs.Job) { failure = cmp.Or(failure, showJob(c.App.Writer, r, job)) })
		return errors.Join(err, failure)
	}
	count, err := b.Run(c.Context)
	if count.Jobs > 0 {
		log.say("%d jobs: %d done in %s, %d done before, %d failed, %d left", count.Jobs, count.Done, seconds(time.Since(started)),
			count.Earlier, count.Failed, count.Jobs-count.Done-count.Earlier-count.Failed)
	}
	return err
}

func showJob(w io.Writer, r jobs.Record, job jobs.Job) error {
	out := json.NewEncoder(w)
	out.SetEscapeHTML(false)
	return out.Encode(struct {
		Line   int      `json:"line"`
		Output string   `json:"output"`
		Status string   `json:"status"`
		Preset string   `json:"preset,omitempty"`
		Job    jobs.Job `json:"job"`
	}{r.Line, r.Output, r.Status, r.Preset, job})
}

// sharedLog takes the lines of several devices, and on a terminal keeps a bar below them.
type sharedLog struct {
	mutex   sync.Mutex
	display *progress
	told    map[string]time.Time
	ended   float64 // the share of the jobs
}

func newSharedLog(c *cli.Context) *sharedLog {
	return &sharedLog{display: newProgress(c.App.ErrWriter), told: map[string]time.Time{}}
}

func (l *sharedLog) say(format string, args ...any) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.display.clear()
	say(l.display.out, "%s", harmless(fmt.Sprintf(format, args...)))
}

// config says a notice that job after job would give only now and then.
func (l *sharedLog) config(c *cli.Context, job jobs.Job) pipeline.Config {
	config := configOf(c, job)
	config.Notice = func(text string) {
		l.mutex.Lock()
		isNew := time.Since(l.told[text]) > 10*time.Minute
		if isNew {
			l.told[text] = time.Now()
		}
		l.mutex.Unlock()
		if isNew {
			l.say("note: %s", text)
		}
	}
	return config
}

func (l *sharedLog) presets(counts map[string]int) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		l.say("preset: %s, for %d of the jobs", name, counts[name])
	}
}

func (l *sharedLog) report(r jobs.Record, count jobs.Count) {
	ended := count.Earlier + count.Done + count.Failed
	if r.Status == jobs.Done {
		l.say("%d/%d: wrote %s%s", ended, count.Jobs, r.Output, describeEffort(r.Effort))
	} else {
		l.say("%d/%d: line %d failed: %s", ended, count.Jobs, r.Line, r.Error)
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.ended = float64(ended) / float64(count.Jobs)
}

func describeEffort(e jobs.Effort) string {
	text := fmt.Sprintf(" in %s on %s", seconds(time.Duration(e.Seconds["total"]*float64(time.Second))), e.Device)
	if e.Worker != "" {
		text += " of " + e.Worker
	}
	return text + ", with the preset " + e.Preset
}

func (l *sharedLog) progress(output string, at pipeline.Progress) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.display.draw(fmt.Sprintf("%s %.0f%%: %.40s", at.Stage, 100*at.Fraction, harmless(output)), l.ended)
}
