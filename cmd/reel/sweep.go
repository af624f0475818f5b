package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// sweepRun is reel generate with --sweep.
type sweepRun struct {
	*jobs.Sweep
	c      *cli.Context
	job    jobs.Job
	maxRAM int64
	sheet  pipeline.Files
	p      *pipeline.Pipeline
}

// generateSweep checks every combination before it runs the first. It holds only one's inputs at a time.
func generateSweep(c *cli.Context, job jobs.Job, sweep *jobs.Sweep) (err error) {
	for _, name := range []string{"trace", "profile"} {
		if c.IsSet(name) {
			return usagef("--%s follows a single job; leave it or --sweep out", name)
		}
	}
	if job.Int("seed") < 0 { // the results are to differ only in what is swept
		job["seed"] = []string{strconv.Itoa(int(rand.Int32()))}
	}
	config := newSharedLog(c).config(c, job)
	s := &sweepRun{Sweep: sweep, c: c, job: job, maxRAM: config.MaxRAM, sheet: job.Files(c.String("output"))}
	first, err := readRun(c, s.Cells[0].Over(job), s.maxRAM)
	if err == nil && s.sheet.Path != "" {
		err = s.Check(s.sheet)
	}
	if err != nil {
		return err
	}
	if s.p, err = pipeline.Open(c.Context, config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.p.Close()) }()
	if s.sheet.Path == "" {
		request, err := s.p.Resolve(first.Request)
		if err != nil {
			return err
		}
		release := reserveDefaultName(&s.sheet, request.Frames)
		defer release()
	}
	if err := errors.Join(s.Check(s.sheet), checkPrediction(c, s.p)); err != nil {
		return err
	}
	if err := s.eachCell(s.plan); err != nil || c.Bool("dry-run") {
		return err
	}
	if err := s.eachCell(s.generate); err != nil {
		return err
	}
	if err := s.SaveSheet(c.Context, s.results(), s.sheet); err != nil {
		return err
	}
	logOf(c).emit(resultEvent, "wrote the contact sheet "+s.sheet.Path, "files", []string{s.sheet.Path})
	return nil
}

func (s *sweepRun) results() (paths []string) {
	for _, cell := range s.Cells {
		paths = append(paths, cell.Path(s.sheet.Path))
	}
	return paths
}

// eachCell reads and resolves each combination's run, and passes it on with a title.
func (s *sweepRun) eachCell(use func(run *jobs.Run, title string) error) error {
	for i, cell := range s.Cells {
		label := harmless(strings.ReplaceAll(cell.Label, "\n", ", "))
		run, err := readRun(s.c, cell.Over(s.job), s.maxRAM)
		if err == nil {
			run.Files.Path, run.Files.Derived = cell.Path(s.sheet.Path), true
			settingsOf(s.c).encode(&run.Files)
			err = run.Resolve(s.c.Context, s.p)
		}
		if err == nil {
			err = use(run, fmt.Sprintf("%d/%d: %s", i+1, len(s.Cells), label))
		}
		if err != nil {
			return fmt.Errorf("with %.100s: %w", label, err)
		}
	}
	return nil
}

func (s *sweepRun) plan(run *jobs.Run, title string) error {
	if err := s.p.CheckInputs(run.Request, append(s.results(), s.sheet.Path)...); err != nil {
		return err
	}
	if s.c.Bool("dry-run") {
		say(s.c.App.Writer, "%s", title)
		return showPlan(s.c, s.p, run.Request)
	}
	_, err := s.p.Plan(s.c.Context, run.Request)
	return err
}

func (s *sweepRun) generate(run *jobs.Run, title string) error {
	say(s.c.App.ErrWriter, "%s", title)
	showRun(s.c.App.ErrWriter, s.p, run)
	if err := addPreviews(s.c, s.p, run); err != nil {
		return err
	}
	return generateAndReport(s.c, s.p, run, time.Now())
}
