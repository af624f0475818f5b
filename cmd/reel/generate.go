package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/atomicfile"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func generateCommand() *cli.Command {
	return &cli.Command{
		Name:      "generate",
		Usage:     "generate a video or an image: text-to-video, image-to-video, text-to-image, img2img, inpainting",
		UsageText: generateExamples(),
		Flags:     generateFlags(),
		Action:    generate,
	}
}

func generate(c *cli.Context) (err error) {
	started := time.Now()
	job, err := wholeJobFrom(c)
	if err != nil {
		return err
	}
	if err := checkPreviews(c); err != nil {
		return err
	}
	sweep, err := jobs.ParseSweep(job)
	if err != nil {
		return err
	}
	if sweep != nil {
		return generateSweep(c, job, sweep)
	}
	config := configOf(c, job)
	config.SingleJob = ownsProcess
	run, err := readRun(c, job, config.MaxRAM)
	if err != nil {
		return err
	}

	p, err := pipeline.Open(c.Context, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if config.Model == "" && config.DiffusionModel == "" {
		note(c, "this downloads the real model and runs it:\n  %s", realModelCommand())
	}
	if run.Files.Path == "" {
		run.Request, err = p.Resolve(run.Request)
		if err != nil {
			return err
		}
		release := reserveDefaultName(&run.Files, run.Request.Frames)
		defer release()
		settingsOf(c).encode(&run.Files)
	}
	if err := run.Resolve(c.Context, p); err != nil {
		return err
	}
	if err := checkPrediction(c, p); err != nil {
		return err
	}
	showRun(c.App.ErrWriter, p, run)
	if err := addPreviews(c, p, run); err != nil {
		return err
	}
	if c.Bool("dry-run") {
		return showPlan(c, p, run.Request)
	}
	return generateAndReport(c, p, run, started)
}

// readRun reads the inputs and checks the outputs, so that a mistake in them shows before any download.
func readRun(c *cli.Context, job jobs.Job, maxRAM int64) (*jobs.Run, error) {
	run := jobs.NewRun(job, c.String("output"))
	if err := run.Read(c.Context, jobs.InFolder(""), maxRAM); err != nil {
		return nil, err
	}
	if c.IsSet("output") {
		settingsOf(c).encode(&run.Files)
		if err := run.Files.Check(c.Context); err != nil {
			return nil, err
		}
	}
	if c.IsSet("from") {
		run.Request.OtherInputs = append(run.Request.OtherInputs, c.String("from"))
	}
	keepInputSize(c, &run.Request)
	if c.IsSet("trace") {
		trace, err := pipeline.NewTrace(c.String("trace"))
		if err != nil {
			return nil, err
		}
		run.Request.Trace = trace
	}
	if c.Bool("profile") {
		run.Request.Profile = &pipeline.Profile{}
	}
	return run, nil
}

func showRun(log io.Writer, p *pipeline.Pipeline, run *jobs.Run) {
	presetSource := "from the model's files"
	if run.Job.Has("preset") {
		presetSource = "as asked"
	}
	r := run.Request
	steps := r.Steps + r.HighNoise.Steps
	if outline, err := p.Outline(r); err == nil && (r.Hires == nil || r.ExactSize) { // the model may work at another size
		r.Width, r.Height, r.Hires = outline.Width, outline.Height, nil
	}
	text := fmt.Sprintf("device: %s (%s)\npreset: %s (%s), %s of %s\noutput: %s, seed %d",
		p.Device().Name, p.Device().Description, r.Preset, presetSource, jobs.Plural(steps, "step"), r.Sampler, describe(r), r.Seed)
	consoleOf(log).emit(startEvent, text, "device", p.Device().Name, "preset", r.Preset, "steps", steps, "seed", r.Seed)
}

func generateAndReport(c *cli.Context, p *pipeline.Pipeline, run *jobs.Run, started time.Time) error {
	trace := run.Request.Trace
	profile := run.Request.Profile
	display := newProgress(c.App.ErrWriter)
	run.Request.Progress = display.show
	err := run.Generate(c.Context, p)
	display.clear()
	if err == nil && trace != nil {
		err = trace.Save()
	}
	if err == nil && profile != nil {
		showProfile(c.App.Writer, profile)
	}
	if len(run.Saved) > 0 {
		showWritten(c, started, run.Saved...)
	}
	if len(run.Unfinished) > 0 {
		return keptError{err, run.KeepLatents(err)}
	}
	return err
}

func showWritten(c *cli.Context, started time.Time, files ...string) {
	elapsed := time.Since(started)
	logOf(c).emit(resultEvent, fmt.Sprintf("wrote %s in %s", strings.Join(files, ", "), seconds(elapsed)), "files", files, "seconds", inSeconds(elapsed))
}

// keptError is a job's failure with the commands that finish it.
type keptError struct {
	error
	advice string
}

func (e keptError) Unwrap() error { return e.error }

func wantsPreviews(c *cli.Context) bool {
	return c.String("preview") != "" && !strings.EqualFold(c.String("preview"), "none")
}

// checkPreviews checks the preview's flags, before any download. The library takes the quickest decoder that it has.
func checkPreviews(c *cli.Context) error {
	mode := strings.ToLower(c.String("preview"))
	switch {
	case !wantsPreviews(c):
		return nil
	case mode != "vae" && mode != "tae" && mode != "proj":
		return usagef("--preview is %q; use vae, tae, proj or none", mode)
	case !c.IsSet("preview-path"):
		return nil
	}
	return pipeline.CheckOutput(c.Context, c.String("preview-path"))
}

func addPreviews(c *cli.Context, p *pipeline.Pipeline, run *jobs.Run) error {
	if !wantsPreviews(c) {
		return nil
	}
	save, path, err := p.PreviewFile(c.Context, run.Request, c.String("preview-path"))
	if err != nil {
		return err
	}
	run.Request.OnPreview = save
	say(c.App.ErrWriter, "preview: %s", path)
	return nil
}

func showPlan(c *cli.Context, p *pipeline.Pipeline, request pipeline.Request) error {
	stages, err := p.Plan(c.Context, request)
	if err != nil {
		return err
	}
	const gib = 1 << 30
	say(c.App.Writer, "%-13s %11s %11s %12s %5s %11s", "stage", "memory GiB", "weights GiB", "streamed GiB", "runs", "TFLOP a run")
	for _, s := range stages {
		say(c.App.Writer, "%-13s %11.2f %11.2f %12.2f %5d %11.3f",
			s.Stage, float64(s.Memory)/gib, float64(s.Weights)/gib, float64(s.Streamed)/gib, s.Runs, s.FLOPs/1e12)
	}
	return nil
}

func describe(r pipeline.Request) string {
	size := fmt.Sprintf("%dx%d", r.Width, r.Height)
	if r.Hires != nil {
		size += fmt.Sprintf(" and then %v times that", r.Hires.Scale)
	}
	if r.Frames == 1 {
		return size + ", one frame"
	}
	if r.AutoDuration {
		return fmt.Sprintf("%s, up to %d frames at %v fps", size, r.Frames, r.FPS)
	}
	return fmt.Sprintf("%s, %d frames at %v fps", size, r.Frames, r.FPS)
}

// reserveDefaultName sets the path to the first of output.mp4, output-2.mp4 and so on that is free. A name is taken if
// the file exists, also with a batch index, or if another process has reserved it.
func reserveDefaultName(files *pipeline.Files, frames int) (release func()) {
	extension := jobs.DefaultExtension(frames)
	files.NoReplace = true
	stem := "output"
	for n := 2; ; n++ {
		files.Path = stem + extension
		release, err := atomicfile.Reserve(files.Path)
		if err == nil {
			numbered, _ := filepath.Glob(stem + "_[0-9]*" + extension)
			if numbered == nil {
				return release
			}
			release()
		} else if !errors.Is(err, fs.ErrExist) {
			return func() {} // checking the output will say what is wrong with the folder
		}
		stem = fmt.Sprint("output-", n)
	}
}
