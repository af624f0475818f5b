package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/reel/reel/internal/cache"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/internal/options"
	"github.com/reel/reel/jobs"
	"github.com/reel/reel/jobs/server"
	"github.com/reel/reel/pipeline"
)

// keptHeaders lets a server start, and resume its jobs, while the workers are away.
const keptHeaders cache.Table[[]byte] = "headers-v1"

// useWorkers has a server send its jobs through NATS. It then opens no GPU, and downloads nothing.
func useWorkers(c *cli.Context, config *server.Config) (disconnect func(), _ error) {
	notice := newSharedLog(c).config(c, config.Defaults).Notice
	fleet, err := natsFrom(c).Open(c.Context, notice)
	if err != nil {
		return nil, err
	}
	config.Remote = fleet
	if modelNames(config.Defaults) == nil {
		if err := awaitAnyModel(c.Context, fleet, config, notice); err != nil {
			fleet.Close()
			return nil, err
		}
	}
	var started atomic.Bool // only the default model is waited for, since a request would hold up all others
	config.Open = func(ctx context.Context, model pipeline.Config) (*pipeline.Pipeline, error) {
		waits := !started.Swap(true)
		names := absentModel(filesOf(model))
		if names == nil {
			model.Notice = notice
			return pipeline.Open(ctx, model)
		}
		key := jobs.Digest(c.String("nats"), names)
		for {
			headers, err := natsFrom(c).Headers(ctx, names, notice)
			if headers != nil {
				_ = keptHeaders.Store(key, headers) // without them, the next start waits for a worker
			} else if headers = keptHeaders.Load(key); headers == nil && err != nil {
				return nil, err
			}
			switch {
			case headers != nil:
				return pipeline.OpenHeaders(ctx, headers, notice)
			case !waits:
				return nil, fault.Errorf(pipeline.ErrModel, "neither this machine nor a running worker has %s", names[0])
			}
			if err := awaitWorker(ctx, notice); err != nil {
				return nil, err
			}
		}
	}
	return fleet.Close, nil
}

// awaitAnyModel makes the first of the workers' models the default one.
func awaitAnyModel(ctx context.Context, workers jobs.Remote, config *server.Config, notice func(string)) error {
	for {
		models, err := workers.Models(ctx)
		if err != nil {
			return err
		}
		if len(models) > 0 {
			config.Model = slices.Min(slices.Collect(maps.Keys(models)))
			config.Defaults = jobs.Job(config.Defaults).Over(models[config.Model])
			notice(fmt.Sprintf("no model is named, so the default is the workers' %s", config.Model))
			return nil
		}
		if err := awaitWorker(ctx, notice); err != nil {
			return err
		}
	}
}

func awaitWorker(ctx context.Context, notice func(string)) error {
	notice("waiting for a worker; start one with reel worker")
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// filesOf has the options that name a config's files.
func filesOf(config pipeline.Config) jobs.Job {
	job := jobs.Job{}
	for _, o := range options.All() {
		for _, value := range o.Values(config) {
			if isModelFile(o) {
				job[o.Name] = []string{options.Spell(value)}
			}
		}
	}
	return job
}
