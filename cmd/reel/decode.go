package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

func decodeCommand() *cli.Command {
	return &cli.Command{
		Name:      "decode",
		Usage:     "finish a job whose latents were kept because decoding or saving failed",
		UsageText: "reel decode reel-abcd2345.latents -o fox.mp4   (with the job's model, unless flags name another)",
		Flags:     append(processFlags(), optionFlags(false, isDecodeOutput)...),
		Args:      true,
		Action:    withOperands(decode),
	}
}

func isDecodeOutput(o options.Option) bool {
	return o.Scope == options.Output && o.Name != "batch-count"
}

func decode(c *cli.Context, operands []string) (err error) {
	path, err := onePath(c, operands)
	if err != nil {
		return err
	}
	latents, err := pipeline.ReadLatents(path)
	if err != nil {
		return err
	}
	settings := latents.Settings()
	job, err := jobFrom(c).OverModelSettings(path, settings)
	if err != nil {
		return err
	}
	run := jobs.NewRun(job, c.String("output"))
	if !c.IsSet("output") {
		release := reserveDefaultName(&run.Files, jobs.Job(settings.Flags).Int("video-frames"))
		defer release()
	}
	settingsOf(c).encode(&run.Files)
	if err := run.Files.Check(c.Context); err != nil {
		return err
	}
	config := configOf(c, job)
	config.Int8Attention = false // no decoder uses it, so a device without it will do
	p, err := pipeline.Open(c.Context, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	for _, source := range settings.Sources { // the output must not replace an input of the original job
		run.Request.OtherInputs = append(run.Request.OtherInputs, source.Path)
	}
	display := newProgress(c.App.ErrWriter)
	run.Request.Progress = display.show
	err = run.Decode(c.Context, p, latents)
	display.clear()
	if err == nil {
		logOf(c).emit(resultEvent, fmt.Sprintf("wrote %s; %s is no longer needed", run.Files.Path, path), "files", run.Saved)
	}
	return err
}
