package pipeline

import (
	"context"

	"github.com/reel/reel/pipeline/internal/executor"
)

// preloader puts each of a job's graphs on the device as soon as it is compiled, so that weights are uploaded while the
// later stages are planned and the earlier ones run. It stops at the first that has no room, since that one would push
// out any later ones. No stage runs before all are planned.
type preloader func(graphs ...*executor.Graph) error

func noPreloading(...*executor.Graph) error { return nil }

// newPreloader gives one that skips nil graphs.
func (p *Pipeline) newPreloader(ctx context.Context, j *job) preloader {
	hasRoom := true
	return func(graphs ...*executor.Graph) (err error) {
		for _, g := range graphs {
			if g != nil && hasRoom {
				hasRoom, err = p.executor.Preload(ctx, p.executorJob(j), g)
			}
		}
		return err
	}
}
