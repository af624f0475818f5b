package pipeline

import (
	"context"
	"errors"
	"fmt"
	"image"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/timeline"
	"github.com/reel/reel/weights"
)

// job is a request with everything filled in and checked. It is resolved, opened, compiled, sampled and decoded.
// A job that only decodes has no more than its Request, lastSize, framing, splice and sound.
type job struct {
	Request
	notice func(string)

	// holdsFrames is set where the caller gets all frames at once.
	holdsFrames bool

	// Set by resolve, which needs no turn on the device.
	params models.Params
	inputs []conditioningInput
	text   string // the prompt without its tags
	tagged []LoRA
	// distillation is the first stage's LoRA that distills the model, with its total weight, or nil.
	distillation *LoRA
	// lastSize is that at which the model ends. Like those of params it has all the frames that the model works on,
	// which may be more or fewer than the result's Frames.
	lastSize models.Size
	framing  frames.Framing
	edit     edit
	splice   *timeline.Splice // nil unless the job keepsSource
	control  *models.Control  // nil without a control video

	windowFirsts          []int // the first frame of each window
	windowFrames, overlap int

	// Set by openJob.
	windows               []window
	recipe                models.Recipe // of the first window
	sound                 *Sound        // unless nil, the result's audio, but for any part that the splice replaces
	changes, hiresChanges []lora.Change
	inversions            []models.Inversion
	opened                []*weights.Set // the LoRAs, the inversions and the upscaler
	promptImages          [][]float32    // the pixels of the recipe's

	prefillBytes int // on the host, once a phase with a Prefill is compiled
}

func (p *Pipeline) noticeFor(r Request) func(string) {
	if r.Notice != nil {
		return r.Notice
	}
	return p.config.Notice
}

// noticef says a thing once for a request, however often that is resolved.
func (j *job) noticef(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); j.notice != nil && !slices.Contains(j.told, text) {
		j.told = append(slices.Clip(j.told), text)
		j.notice(text)
	}
}

func (j *job) notices(texts []string) {
	for _, text := range texts {
		j.noticef("%s", text)
	}
}

func sidesOf(size models.Size) image.Point { return image.Pt(size.Width, size.Height) }

// withJob resolves a request, and does the work when it is this call's turn on the device.
func withJob[T any](ctx context.Context, p *Pipeline, request Request, work func(*job) (T, error)) (none T, err error) {
	if request, err = p.ResolveDuration(ctx, request); err != nil {
		return none, err
	}
	j, err := p.resolve(request)
	if err != nil {
		return none, err
	}
	return withResolved(ctx, p, []*job{j}, func() (T, error) { return work(j) })
}

// withResolved waits for this call's turn on the device, opens the jobs, and does the work.
func withResolved[T any](ctx context.Context, p *Pipeline, jobs []*job, work func() (T, error)) (none T, err error) {
	if err := p.acquire(ctx); err != nil {
		return none, err
	}
	defer p.release()
	for _, j := range jobs {
		if err := p.openJob(ctx, j); err != nil {
			return none, err
		}
	}
	defer func() {
		if dropErr := p.executor.DropPreloaded(); dropErr != nil {
			err = errors.Join(err, dropErr)
		}
	}()
	return work()
}

// executorJob is what the executor needs to know of a job.
func (p *Pipeline) executorJob(j *job) *executor.Job {
	e := &executor.Job{
		Host:       p.hostBudget(j),
		CheckFiles: func() error { return p.files.CheckSizes(j.opened...) },
		Progress: func(stage string, loading bool, fraction float64) {
			j.report(Progress{Stage: Stage(stage), Loading: loading, Fraction: fraction})
		},
	}
	if j.Profile != nil {
		e.Timed = j.Profile.add
	}
	return e
}

// compile has build make a stage's graph, and compiles that for the device.
func (p *Pipeline) compile(j *job, stage Stage, spec executor.Spec, build func() (inputs, outputs []*ggml.Tensor)) (*executor.Graph, error) {
	spec.Stage = string(stage)
	if err := p.files.Build(func() { spec.Inputs, spec.Outputs = build() }); err != nil {
		return nil, err
	}
	return p.executor.Compile(p.executorJob(j), spec)
}

// compileChunked is compile for a VAE's graph, in chunks that are as large as memory allows.
func (p *Pipeline) compileChunked(j *job, stage Stage, spec executor.Spec, build func(chunkValues int) (inputs, outputs []*ggml.Tensor)) (g *executor.Graph, err error) {
	for chunk := largestChunk; chunk >= smallestChunk; chunk /= 4 {
		if p.spec.Has(models.Image) {
			// Each band of an image would upload streamed weights again, so smaller chunks come first.
			spec.Resident, spec.OneStream = chunk/4 >= smallestChunk, chunk < largestChunk
		}
		g, err = p.compile(j, stage, spec, func() (inputs, outputs []*ggml.Tensor) { return build(chunk) })
		if !errors.Is(err, ErrOutOfMemory) {
			break
		}
	}
	return g, err
}

// compute runs a graph of a stage that has a single run, and returns its outputs.
func (p *Pipeline) compute(ctx context.Context, j *job, g *executor.Graph, inputs [][]float32) ([][]float32, error) {
	return p.computePart(ctx, p.executorJob(j), g, inputs)
}

// partOf is the executor's job for one of a graph's runs, which report their progress together.
func (p *Pipeline) partOf(j *job, run, runs int) *executor.Job {
	e := p.executorJob(j)
	report := e.Progress
	e.Progress = func(stage string, loading bool, fraction float64) {
		if run == 0 || !loading {
			report(stage, loading, (float64(run)+fraction)/float64(runs))
		}
	}
	return e
}

func (p *Pipeline) computePart(ctx context.Context, part *executor.Job, g *executor.Graph, inputs [][]float32) ([][]float32, error) {
	outputs := make([][]float32, len(g.Outputs))
	err := p.executor.RunOnce(ctx, part, g, executor.Call{
		Inputs: inputs,
		Receive: func(i int, values []float32) error {
			outputs[i] = slices.Clone(values)
			return nil
		},
	})
	return outputs, err
}

func newInput(shape ...int) *ggml.Tensor { return ggml.Input("", ggml.F32, shape...) }
