package main

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// jobFrom has the options that were given as flags. The flags have checked their values.
func jobFrom(c *cli.Context) jobs.Job {
	job, set := jobs.Job{}, c.LocalFlagNames()
	for _, o := range options.All() {
		switch {
		case !o.Supported() || !slices.Contains(set, o.Name) || settingsOf(c).hides(o.Name):
		case o.Kind == options.List:
			job[o.Name] = c.StringSlice(o.Name)
		default:
			job[o.Name] = []string{c.String(o.Name)}
		}
	}
	return job
}

// wholeJobFrom also reads sd-cli's flags and the file of --from.
func wholeJobFrom(c *cli.Context) (jobs.Job, error) {
	spent, err := translatePresetFlags(c)
	if err := cmp.Or(err, translateSDCLI(c)); err != nil {
		return nil, err
	}
	job := jobFrom(c)
	for _, name := range spent {
		delete(job, name)
	}
	if isSDCLILine(c) {
		dropSDCLIDefaults(job)
	}
	return job.WithStored()
}

func configFrom(c *cli.Context) pipeline.Config { return configOf(c, jobFrom(c)) }

func configOf(c *cli.Context, job jobs.Job) pipeline.Config {
	runtime.GOMAXPROCS(min(job.Int("threads"), runtime.NumCPU())) // a value under 1 changes nothing
	config := job.Config()
	config.Notice = func(text string) { note(c, "%s", text) }
	config.Download = showDownloads(c.App.ErrWriter)
	return config
}
