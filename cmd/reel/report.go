package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/pipeline"
)

// The commands in this file make nothing; they report on the machine or on a prompt.

func devicesCommand() *cli.Command {
	return &cli.Command{
		Name:  "devices",
		Usage: "list the GPUs with their VRAM and the CPU, fastest first, and say why a back end is absent",
		Action: func(c *cli.Context) error {
			for _, device := range pipeline.Devices() {
				text := device.Description
				if device.Memory > 0 {
					text += fmt.Sprintf(", %.1f GiB", float64(device.Memory)/(1<<30))
				}
				if device.MaxBuffer > 0 {
					text += fmt.Sprintf(" in buffers of up to %d MiB", device.MaxBuffer>>20)
				}
				if device.Err != nil {
					text = "unavailable: " + device.Err.Error()
				}
				say(c.App.Writer, "%-8s %s", device.Name, text)
			}
			return nil
		},
	}
}

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "test every op and weight type on a device against a reference implementation",
		Flags: append(deviceOptions(),
			group("").toggle("quick", "skip the cases that have real models' sizes"),
			group("").toggle("verbose v", "list the cases that pass too")),
		Action: func(c *cli.Context) error {
			var passed, failed, skipped int
			report := func(result pipeline.CheckResult) {
				if passed+failed+skipped == 0 {
					say(c.App.Writer, "checking %s (%s)", result.Device.Name, result.Device.Description)
				}
				switch {
				case result.Err != nil:
					failed++
					say(c.App.Writer, "FAIL %s: %v", result.Name, result.Err)
				case result.Skipped:
					skipped++
					say(c.App.Writer, "skip %s: too large for the free memory or for a buffer", result.Name)
				default:
					passed++
					if c.Bool("verbose") {
						say(c.App.Writer, "ok   %s", result.Name)
					}
				}
			}
			err := pipeline.Check(c.Context, configFrom(c), pipeline.CheckOptions{Quick: c.Bool("quick"), Report: report})
			if passed+failed+skipped > 0 {
				say(c.App.Writer, "%d passed, %d failed, %d skipped", passed, failed, skipped)
			}
			return err
		},
	}
}

func tokenizeCommand() *cli.Command {
	return &cli.Command{
		Name:  "tokenize",
		Usage: "print the token ids of a prompt",
		Flags: []cli.Flag{
			group("").text("llm", "text encoder's GGUF `file`, folder or tokenizer.json (default: the demo's)"),
			group("").text("prompt p", "`text` to tokenize"),
		},
		Action: func(c *cli.Context) error {
			if !c.IsSet("prompt") {
				return usagef("give the text with -p")
			}
			ids, err := pipeline.Tokenize(c.String("llm"), c.String("prompt"))
			if err == nil {
				_, err = fmt.Fprintln(c.App.Writer, strings.Trim(fmt.Sprint(ids), "[]"))
			}
			return err
		},
	}
}
