package main

import (
	"runtime"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/pipeline"
)

// jobFrom has the fields that were given as flags, which have checked their values.
func jobFrom(c *cli.Context) jobs.Job {
	job := jobs.Job{}
	for _, f := range options.All() {
		switch {
		case !c.IsSet(f.Name):
		case f.Kind == options.List:
			job[f.Name] = c.StringSlice(f.Name)
		default:
			job[f.Name] = []string{c.String(f.Name)}
		}
	}
	return job
}

// wholeJobFrom also reads sd-cli's flags and the file of --from.
func wholeJobFrom(c *cli.Context) (jobs.Job, error) {
	if err := translateSDCLI(c); err != nil {
		return nil, err
	}
	job := jobFrom(c)
	if isSDCLILine(c) {
		dropSDCLIDefaults(job)
	}
	return job.WithStored()
}

func configFrom(c *cli.Context) pipeline.Config { return configOf(c, jobFrom(c)) }

func configOf(c *cli.Context, job jobs.Job) pipeline.Config {
	runtime.GOMAXPROCS(min(job.Int("threads"), runtime.NumCPU())) // which less than 1 leaves as it is
	config := job.Config()
	config.Notice, config.Download = func(text string) { note(c, "%s", text) }, showDownloads(c.App.ErrWriter)
	return config
}
