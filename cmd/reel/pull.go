package main

import (
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline"
	"github.com/reel/reel/weights/hub"
)

func pullCommand() *cli.Command {
	return &cli.Command{
		Name:      "pull",
		Usage:     "download models from the Hugging Face Hub, and print the paths of their files",
		ArgsUsage: "NAME...",
		Description: "A NAME is one from reel models, or the OWNER/REPOSITORY of a diffusers model.\n" +
			"HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE work as for huggingface_hub.",
		Args: true,
		Action: withOperands(func(c *cli.Context, names []string) error {
			if len(names) == 0 || slices.Contains(names, "") {
				return usagef("name a model, as in: reel pull %s; reel models lists them", exampleModel(models.Video))
			}
			for _, name := range names {
				config := configFrom(c)
				config.Model = name
				paths, err := pipeline.Pull(c.Context, config)
				if err != nil {
					return err
				}
				say(c.App.Writer, "%s", strings.Join(paths, "\n"))
			}
			return nil
		}),
	}
}

func modelsCommand() *cli.Command {
	return &cli.Command{
		Name:  "models",
		Usage: "list the models that --model takes by name, and which of them are downloaded",
		Action: func(c *cli.Context) error {
			named, err := pipeline.Models()
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(c.App.Writer, 0, 0, 2, ' ', 0)
			say(table, "NAME\tSIZE\tPRESENT\tDESCRIPTION")
			for _, model := range named {
				size, present := "", "no"
				if model.Size > 0 {
					size = hub.Bytes(model.Size)
				}
				if model.Present {
					present = "yes"
				}
				say(table, "%s\t%s\t%s\t%s", model.Name, size, present, model.Description)
			}
			s := settingsOf(c)
			for _, name := range slices.Sorted(maps.Keys(s.models)) {
				if namesModel(s.models[name].has) {
					say(table, "%s\t\t\tfrom %s", harmless(name), harmless(s.path))
				}
			}
			return table.Flush()
		},
	}
}

// showDownloads shows a bar on a terminal, and a line now and then anywhere else.
func showDownloads(out io.Writer) func(pipeline.Download) {
	const window = 3 * time.Second // over which the speed is measured
	p := newProgress(out)
	var last pipeline.Download
	var windowBegan time.Time
	var received int64 // bytes in this window
	var speed string
	return func(at pipeline.Download) {
		now := p.now()
		if windowBegan.IsZero() {
			windowBegan, p.saidAt = now, now
		}
		if at.File == last.File { // a new file may start with what an earlier download left
			received += max(at.Done-last.Done, 0)
		}
		elapsed := now.Sub(windowBegan)
		if elapsed >= window && received > 0 {
			rate := float64(received) / elapsed.Seconds()
			remaining := time.Duration(float64(at.Total-at.Done) / rate * float64(time.Second))
			speed = fmt.Sprintf(", %.1f MB/s, %s left", rate/1e6, seconds(remaining))
			windowBegan = now
			received = 0
		}
		text := fmt.Sprintf("%s of %s%s", hub.Bytes(at.Done), hub.Bytes(at.Total), speed)
		fields := []any{"file", at.File, "bytes", at.Done, "total_bytes", at.Total}
		switch {
		case at.Done == at.Total && at != last:
			p.clear()
			p.log.emit(downloadEvent, "download: done, "+hub.Bytes(at.Total), fields...)
			windowBegan = time.Time{}
			received = 0
			speed = ""
		case at.Done == at.Total:
		case p.log.json != nil:
			if now.Sub(p.emittedAt) >= eventInterval {
				p.emittedAt = now
				p.log.emit(downloadEvent, "", fields...)
			}
		case p.log.bars:
			p.draw(text, float64(at.Done)/float64(at.Total))
		case now.Sub(p.saidAt) >= lineInterval:
			say(out, "download: %s (%s)", text, path.Base(at.File))
			p.saidAt = now
		}
		last = at
	}
}
