package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/tools"
)

// BenchOptions says what Bench times.
type BenchOptions struct {
	// Case is "step" (the default), "block" (a step with one transformer block), "vae", "audio", "text", "clip" (all
	// stages with their loading), or "ops" (single ops), all of LTX-2.3; or one pass of an image model: "sd1",
	// "sdxl" or "z-image".
	Case string
	// Tokens is the number of image or video tokens; 0 is the model's usual size, such as 768x512 with 121 frames.
	Tokens int
}

// BenchResult is one measurement. What does not apply to it is 0.
type BenchResult struct {
	Name   string
	Device Device
	Tokens int
	Time   time.Duration
	FLOPs  float64
	Bytes  float64 // read and written
}

const maxBenchTokens = 1 << 20

// Bench times a real model's shapes with random weights, on the device that config names, through the code that
// Generate runs. It needs no file. All but "clip" leave out loading and give the median of three runs after a first.
func Bench(ctx context.Context, config Config, options BenchOptions) (results []BenchResult, err error) {
	name, err := choice("benchmark", cmp.Or(options.Case, "step"), benchCases())
	if err != nil {
		return nil, err
	}
	if options.Tokens < 0 || options.Tokens > maxBenchTokens {
		return nil, fault.Errorf(ErrRequest, "the number of tokens is %d; use 1 to %d", options.Tokens, maxBenchTokens)
	}
	synthetic := tools.SyntheticFor(name)
	p, err := openWith(ctx, config, func() (*modelfiles.Files, error) { return synthetic.Open(name == "block") })
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if name == "ops" {
		ops, err := benchmark.Ops(ctx, p.backend, p.precision)
		for _, op := range ops {
			results = append(results, BenchResult{Name: op.Name, Device: p.device, Time: op.Time, FLOPs: op.FLOPs, Bytes: op.Bytes})
		}
		return results, p.deviceError("ops", err)
	}
	size := synthetic.SizeFor(options.Tokens)
	request := Request{
		Prompt: strings.Repeat("a red ball rising ", 32), Width: size.Width, Height: size.Height, Frames: size.Frames,
		Sampler: "euler", Guidance: Guidance{CFG: new(1.0)},
	}
	result := BenchResult{Name: name, Device: p.device, Tokens: p.model.Streams(size)[videoStream].Tokens}
	if name == "clip" {
		err = p.benchGenerate(ctx, request, &result)
	} else {
		_, err = withJob(ctx, p, request, func(j *job) (any, error) { return nil, p.benchStage(ctx, j, &result) })
	}
	if err != nil {
		return nil, err
	}
	return []BenchResult{result}, nil
}

func benchCases() (cases []string) {
	for _, synthetic := range tools.Synthetics() {
		cases = append(cases, synthetic.Case)
	}
	return append(cases, "block", "vae", "audio", "text", "clip", "ops")
}

func (p *Pipeline) benchGenerate(ctx context.Context, request Request, result *BenchResult) error {
	stages, err := p.Plan(ctx, request)
	if err != nil {
		return err
	}
	for _, stage := range stages {
		result.FLOPs += float64(stage.Runs) * stage.FLOPs
	}
	began := time.Now()
	_, err = p.Generate(ctx, request)
	result.Time = time.Since(began)
	return err
}

// benchStage reads the times off the progress reports: of each step, or from the end of loading to the last.
func (p *Pipeline) benchStage(ctx context.Context, j *job, result *BenchResult) error {
	const runs = 4
	var times []time.Duration
	var last Progress
	var began time.Time
	j.Progress = func(now Progress) {
		if now.Step > last.Step || (now.Steps == 0 && now.Fraction == 1) {
			times = append(times, time.Since(began))
		}
		if last.Loading || now.Step > last.Step {
			began = time.Now()
		}
		last = now
	}
	g, run, err := p.planBench(ctx, j, result.Name, runs)
	for err == nil && len(times) < runs {
		err = run()
	}
	if err != nil {
		return err
	}
	slices.Sort(times[1:])
	result.Time, result.FLOPs = times[2], g.plan.FLOPs()
	return nil
}

func (p *Pipeline) planBench(ctx context.Context, j *job, name string, steps int) (g *graph, run func() error, err error) {
	r, latents := j.rounds[0], &Latents{}
	for _, s := range r.streams {
		latents.streams = append(latents.streams, j.newTake(0).draw(s, s.Tokens))
	}
	switch name {
	case "vae":
		g, err = p.planVideo(j)
		return g, func() error { return p.decodeVideo(ctx, j, g, latents, nil) }, err
	case "audio":
		g, err = p.planAudio(j)
		return g, func() error { _, err := p.decodeAudio(ctx, j, g, latents); return err }, err
	case "text":
		text, err := p.planText(j)
		return text.graph, func() error { _, err := p.encodeText(ctx, text); return err }, err
	}
	var context []*ggml.Tensor
	err = p.files.Build(func() {
		for _, c := range p.model.Encode(p.model.Tokenize("a"), 0) {
			context = append(context, ggml.Weight("", ggml.F32, benchmark.Random(ggml.F32, c.Len(), 1), c.Shape...))
		}
	})
	if err == nil {
		r.sigmas, err = j.scheduled(steps)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the synthetic model: %w", err)
	}
	j.Encoding = &Encoding{pipeline: p, contexts: [][]*ggml.Tensor{context}}
	step, err := p.planDenoise(j, r, j.Encoding.contexts)
	return step.graph, func() error { return p.denoise(ctx, j, step, j.newTake(0)) }, err
}
