package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/batch"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
)

func batchCommand() *cli.Command {
	const own group = "0. The batch"
	defaults := optionFlags(true, func(o options.Option) bool {
		return o.Name != "output" && (o.Scope != options.Command || o.Name == "from" || o.Name == "sweep")
	})
	return &cli.Command{
		Name:  "batch",
		Usage: "run a file of prompts or jobs; a second run does only what is missing or changed",
		UsageText: fmt.Sprintf(`reel batch prompts.txt --out-dir videos
reel batch shots.csv --out-dir shots --join film.mp4   # a row's input may be another row's output
reel batch shots.csv --out-dir videos --model %[1]s --backend cuda0,cuda1   # on several GPUs
reel batch shots.jsonl --out-dir videos --model %[1]s --nats nats://render-host:4222   # on several machines`, exampleModel(models.Video)),
		Description: "The file is JSON Lines, CSV, .xlsx, or text with a prompt on each line. Its columns are named like the long flags.\n" +
			"The flags are defaults for the rows, and those of the model and the device apply to all rows.",
		Flags: slices.Concat([]cli.Flag{
			own.text("out-dir", "`FOLDER` to write the outputs and results.jsonl to"),
			own.text("output o", "file `EXTENSION`, such as .webm, for rows that name no output (default: .mp4 or .png)"),
			own.text("join", "also join the rows' videos, in their order, into one film in this `FILE`"),
			own.toggle("overwrite", "replace files that this batch did not write"),
			own.toggle("dry-run", "check every row and print it as JSON, without running it"),
		}, natsFlags(own), defaults, sdCLIFlags()),
		Args:   true,
		Action: withOperands(runBatch),
	}
}

func runBatch(c *cli.Context, operands []string) error {
	started := time.Now()
	file, err := onePath(c, operands)
	if err != nil {
		return err
	}
	if c.String("out-dir") == "" {
		return usagef("name a folder for the outputs with --out-dir")
	}
	if c.IsSet("join") && c.String("join") == "" {
		return usagef("--join is empty; give it a value or leave the flag out")
	}
	defaults, err := wholeJobFrom(c)
	if err != nil {
		return err
	}
	log := newSharedLog(c)
	defer log.display.clear()
	b := batch.Batch{
		File: file, Folder: c.String("out-dir"), Defaults: defaults, Config: log.config(c, defaults), Overwrite: c.Bool("overwrite"),
		Optional: settingsOf(c).optional(), Film: c.String("join"), Presets: log.presets, Report: log.report, Progress: log.progress,
	}
	if usesNATS(c) {
		b.Submit = natsFrom(c).Submit
		if names := absentModel(defaults); names != nil {
			b.Headers = func(ctx context.Context) ([]byte, error) { return natsFrom(c).Headers(ctx, names, b.Config.Notice) }
		}
	}
	if err := refuseNATSFlags(c); err != nil {
		return err
	}
	if c.Bool("dry-run") {
		var failure error
		err := b.Check(c.Context, func(r batch.Record, job jobs.Job) { failure = cmp.Or(failure, showJob(c.App.Writer, r, job)) })
		return errors.Join(err, failure)
	}
	count, err := b.Run(c.Context)
	if count.Jobs > 0 {
		left, elapsed := count.Jobs-count.Done-count.Earlier-count.Failed, time.Since(started)
		text := fmt.Sprintf("%s: %d done in %s, %d done before, %d failed, %d left",
			jobs.Plural(count.Jobs, "job"), count.Done, seconds(elapsed), count.Earlier, count.Failed, left)
		log.emit(summaryEvent, text,
			"jobs", count.Jobs, "done", count.Done, "done_before", count.Earlier, "failed", count.Failed, "left", left, "seconds", inSeconds(elapsed))
	}
	if err == nil && b.Film != "" {
		log.emit(resultEvent, "wrote the film "+b.Film, "files", []string{b.Film})
	}
	return err
}

func showJob(w io.Writer, r batch.Record, job jobs.Job) error {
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

// sharedLog serializes the log lines of several devices. On a terminal it keeps a progress bar below them.
type sharedLog struct {
	mutex   sync.Mutex
	display *progress
	folder  string // of a batch
	noticed map[string]time.Time
	last    map[string]pipeline.Progress // of the running jobs, by output
	ended   float64                      // the fraction of the jobs that have ended
}

func newSharedLog(c *cli.Context) *sharedLog {
	return &sharedLog{
		display: newProgress(c.App.ErrWriter), folder: c.String("out-dir"), noticed: map[string]time.Time{}, last: map[string]pipeline.Progress{},
	}
}

func (l *sharedLog) emit(kind, text string, fields ...any) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.display.clear()
	l.display.log.emit(kind, text, fields...)
}

// config is configOf with notices that are not repeated within ten minutes, since every job may give the same one.
func (l *sharedLog) config(c *cli.Context, job jobs.Job) pipeline.Config {
	config := configOf(c, job)
	config.Notice = func(text string) {
		l.mutex.Lock()
		isNew := time.Since(l.noticed[text]) > 10*time.Minute
		if isNew {
			l.noticed[text] = time.Now()
		}
		l.mutex.Unlock()
		if isNew {
			l.emit(noteEvent, text)
		}
	}
	return config
}

func (l *sharedLog) presets(counts map[string]int) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		l.emit(logEvent, fmt.Sprintf("preset: %s, for %d of the jobs", name, counts[name]))
	}
}

func (l *sharedLog) report(r batch.Record, count batch.Count) {
	ended := count.Earlier + count.Done + count.Failed
	fields := append(statsFields(r.Output, r.Stats), "line", r.Line, "ended", ended, "jobs", count.Jobs)
	if r.Status == batch.Done {
		var files []string
		for _, file := range r.Files {
			files = append(files, filepath.Join(l.folder, file.Path))
		}
		l.emit(resultEvent, fmt.Sprintf("%d/%d: wrote %s%s", ended, count.Jobs, r.Output, describeStats(r.Stats)), append(fields, "files", files)...)
	} else {
		l.emit(failedEvent, fmt.Sprintf("%d/%d: line %d failed: %s", ended, count.Jobs, r.Line, r.Error), append(fields, "error", r.Error)...)
	}
	l.forget(r.Output)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.ended = float64(ended) / float64(count.Jobs)
}

func statsFields(output string, s jobs.Stats) []any {
	return []any{"output", output, "seconds", s.Seconds["total"], "device", s.Device, "worker", s.Worker, "preset", s.Preset}
}

func describeStats(s jobs.Stats) string {
	if s.Device == "" { // a contact sheet
		return ""
	}
	text := fmt.Sprintf(" in %s on %s", seconds(time.Duration(s.Seconds["total"]*float64(time.Second))), s.Device)
	if s.Worker != "" {
		text += " of " + s.Worker
	}
	return text + ", with the preset " + s.Preset
}

func (l *sharedLog) emitProgress(output string, progress pipeline.Progress) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.display.emit(progress, l.last[output], "output", output)
	l.last[output] = progress
}

// forget is for a job that has ended.
func (l *sharedLog) forget(output string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	delete(l.last, output)
}

func (l *sharedLog) progress(output string, progress pipeline.Progress) {
	l.emitProgress(output, progress)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.display.draw(fmt.Sprintf("%s %.0f%%: %.40s", progress.Stage, 100*progress.Fraction, harmless(output)), l.ended)
}
