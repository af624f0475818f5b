package main

import (
	"errors"
	"fmt"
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
		Usage:     "make a clip or a picture",
		UsageText: generateExamples(),
		Flags:     generateFlags(),
		Action:    generate,
	}
}

func generate(c *cli.Context) (err error) {
	started, log := time.Now(), c.App.ErrWriter
	job, err := wholeJobFrom(c)
	if err != nil {
		return err
	}
	request, err := job.Request(c.Context, jobs.InFolder(""))
	if err != nil {
		return err
	}
	if c.IsSet("output") {
		if err := pipeline.CheckOutput(c.Context, c.String("output")); err != nil {
			return err
		}
	}
	if c.IsSet("from") {
		request.OtherInputs = append(request.OtherInputs, c.String("from"))
	}
	keepInputSize(c, &request)
	if err := checkEmbeddings(c, request); err != nil {
		return err
	}
	previews, err := wantsPreviews(c)
	if err != nil {
		return err
	}
	if c.IsSet("trace") {
		if request.Trace, err = pipeline.NewTrace(c.String("trace")); err != nil {
			return err
		}
	}
	if c.Bool("profile") {
		request.Profile = &pipeline.Profile{}
	}
	config := configOf(c, job)
	p, err := pipeline.Open(c.Context, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if config.Model == "" && config.DiffusionModel == "" {
		note(c, "this downloads the real model and runs it:\n  %s", realModelCommand())
	}
	presetSource := "as asked"
	if request.Preset == "" {
		presetSource = "from the model's files"
	}
	files := job.Files(c.String("output"))
	if files.Path == "" {
		if request, err = p.Resolve(request); err != nil {
			return err
		}
		defer reserveDefaultName(&files, request.Frames == 1)()
	}
	if request, err = p.ResolveForFiles(c.Context, request, files); err != nil {
		return err
	}
	if err := checkPrediction(c, p, request); err != nil {
		return err
	}
	say(log, "device: %s (%s)", p.Device().Name, p.Device().Description)
	say(log, "preset: %s (%s), %d steps of %s", request.Preset, presetSource, request.Steps, request.Sampler)
	say(log, "clip:   %s, seed %d", describe(request), request.Seed)
	if previews {
		var path string
		if request.OnPreview, path, err = p.PreviewFile(c.Context, request, c.String("preview-path")); err != nil {
			return err
		}
		say(log, "preview: %s", path)
	}
	if c.Bool("dry-run") {
		return showPlan(c, p, request)
	}
	display := newProgress(log)
	request.Progress = display.show
	saved, err := p.GenerateFiles(c.Context, request, files)
	display.clear()
	if err == nil && request.Trace != nil {
		err = request.Trace.Save()
	}
	if err == nil && request.Profile != nil {
		showProfile(c.App.Writer, request.Profile)
	}
	if len(saved) > 0 {
		say(log, "wrote %s in %s", strings.Join(saved, ", "), seconds(time.Since(started)))
	}
	return keepLatents(err, files)
}

// wantsPreviews checks the preview's flags, before any download.
func wantsPreviews(c *cli.Context) (bool, error) {
	switch mode := strings.ToLower(c.String("preview")); mode {
	case "", "none":
		return false, nil
	case "vae", "tae", "proj": // the library takes the quickest decoder that it has
	default:
		return false, usagef("--preview is %q; use vae, tae, proj or none", mode)
	}
	if !c.IsSet("preview-path") {
		return true, nil
	}
	return true, pipeline.CheckOutput(c.Context, c.String("preview-path"))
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
	return fmt.Sprintf("%s, %d frames at %v fps", size, r.Frames, r.FPS)
}

// reserveDefaultName sets the path to output.mp4, or to output-2.mp4 and so on if that exists, alone or with the number
// of a result, or if another run has reserved it.
func reserveDefaultName(files *pipeline.Files, image bool) (release func()) {
	extension := ".mp4"
	if image {
		extension = ".png"
	}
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
