package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/weights"
)

// job is a request with everything filled in and checked.
type job struct {
	Request
	preset models.Preset
	text   string // the prompt without its tags
	tagged []LoRA
	notice func(string)
	// distillation is the first stage's LoRA that distills the model, with its total weight, or nil.
	distillation *LoRA

	rounds  []*round // the first stage, and that of Hires
	upscale func(latent *ggml.Tensor) *ggml.Tensor
	opened  []*weights.Set
}

// round is one run of the sampler.
type round struct {
	stage    Stage
	guidance []models.Guidance // of each stream
	sigmas   []float64
	changes  []lora.Change
	// dropsSound is set where the sound of the round before is the better one.
	dropsSound bool
	layout
}

// The streams, as indices.
const (
	videoStream = iota
	audioStream
)

// last is the round that gives the result.
func (j *job) last() *round { return j.rounds[len(j.rounds)-1] }

// noticef says a thing once for a request, however often that is resolved.
func (j *job) noticef(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); j.notice != nil && !slices.Contains(j.told, text) {
		j.told = append(slices.Clip(j.told), text)
		j.notice(text)
	}
}

// withJob resolves a request and does the work when it is this call's turn on the device.
func withJob[T any](ctx context.Context, p *Pipeline, request Request, work func(*job) (T, error)) (none T, err error) {
	j, err := p.resolve(request)
	if err != nil {
		return none, err
	}
	return withJobs(ctx, p, []*job{j}, func() (T, error) { return work(j) })
}

// withJobs first opens the files that the jobs name.
func withJobs[T any](ctx context.Context, p *Pipeline, jobs []*job, work func() (T, error)) (none T, err error) {
	if err := p.acquire(ctx); err != nil {
		return none, err
	}
	defer p.release()
	for _, j := range jobs {
		if j.rounds[0].changes, err = p.openLoRAs(j, slices.Concat(j.LoRAs, j.tagged)); err == nil && j.Hires != nil {
			err = p.addSecondRound(ctx, j)
		}
		if err != nil {
			return none, err
		}
	}
	return work()
}
