package main

import (
	"errors"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "repeat a device's self-check, and test every op and weight type on it against a reference implementation",
		Flags: append(deviceOptions(),
			group("").toggle("quick", "skip the cases that have real models' sizes"),
			group("").toggle("verbose v", "list the cases that pass too"),
			group("").text("report", "write what a bug report needs to this `file`, with no personal data")),
		Action: check,
	}
}

func check(c *cli.Context) error {
	config := configFrom(c)
	if !c.IsSet("report") {
		return runCheck(c, config, c.App.Writer)
	}
	report, err := startBugReport(c.String("report"), config)
	if err != nil {
		return err
	}
	config.Notice = func(text string) {
		note(c, "%s", text)
		say(report, "note: %s", text)
	}
	err = runCheck(c, config, io.MultiWriter(report, c.App.Writer))
	if writeErr := report.finish(err); writeErr != nil {
		return errors.Join(err, writeErr)
	}
	say(c.App.ErrWriter, "wrote %s", harmless(c.String("report")))
	return err
}

func runCheck(c *cli.Context, config pipeline.Config, w io.Writer) error {
	var passed, failed, skipped int
	device := ""
	report := func(result pipeline.CheckResult) {
		if result.Device.Name != device {
			device = result.Device.Name
			say(w, "checking %s", deviceTitle(result.Device))
		}
		switch {
		case result.Err != nil:
			failed++
			say(w, "FAIL %s: %v", result.Name, result.Err)
		case result.Skipped:
			skipped++
			say(w, "skip %s: too large for the free memory or for a buffer", result.Name)
		default:
			passed++
			if c.Bool("verbose") {
				say(w, "ok   %s", result.Name)
			}
		}
	}
	err := pipeline.Check(c.Context, config, pipeline.CheckOptions{Quick: c.Bool("quick"), Report: report})
	if passed+failed+skipped > 0 {
		say(w, "%d passed, %d failed, %d skipped", passed, failed, skipped)
	}
	return err
}
