package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"
	"time"

	"github.com/reel/reel/backends/benchmark"
	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/tools"
)

// BenchOptions says what Bench times.
type BenchOptions struct {
	// Case is "step" (the default), "block" (a step with one transformer block), "vae", "audio", "text", "clip" (all
	// stages with their loading), or "ops" (single ops), all of LTX-2.3; "step-2.5" or "vae-2.5" (the diffusion decoder) of
	// LTX-2.5; "wan", "wan-vae" or "wan-5b" of Wan; or one pass of an image model, such as "sd1", "sdxl", "sdxl-controlnet",
	// "z-image", "klein" or "flux".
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

const (
	maxBenchTokens = 1 << 20
	benchRuns      = 4
)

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
	p, err := openWith(ctx, config, false, func(context.Context, modelfiles.Config) (*modelfiles.Files, error) {
		return synthetic.Open(name == "block")
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if name == "ops" {
		ops, err := benchmark.Ops(ctx, p.executor.Backend, p.executor.Target(executor.Spec{Diffusion: true}))
		for _, op := range ops {
			results = append(results, BenchResult{Name: op.Name, Device: p.device, Time: op.Time, FLOPs: op.FLOPs, Bytes: op.Bytes})
		}
		return results, p.executor.Explain(p.executorJob(&job{}), "ops", err)
	}
	size := synthetic.SizeFor(options.Tokens)
	request := Request{
		Prompt: strings.Repeat("a red ball rising ", 32), Width: size.Width, Height: size.Height, Frames: size.Frames,
		Sampler: "euler", Guidance: Guidance{CFG: new(1.0)},
	}
	if p.spec.Has(models.RoleControlImage) {
		request.ControlImage = image.NewGray(image.Rect(0, 0, size.Width, size.Height))
	}
	result := BenchResult{Name: name, Device: p.device, Tokens: p.model.Streams(size)[models.VideoStream].Tokens}
	if name == "clip" {
		err = p.benchGenerate(ctx, request, &result)
	} else {
		stage := name
		if synthetic.Decodes {
			stage = "vae"
		}
		request.Steps = benchRuns
		_, err = withJob(ctx, p, request, func(j *job) (any, error) { return nil, p.benchStage(ctx, j, stage, &result) })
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
func (p *Pipeline) benchStage(ctx context.Context, j *job, stage string, result *BenchResult) error {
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
	g, run, err := p.compileBench(ctx, j, stage)
	for err == nil && len(times) < benchRuns {
		err = run()
	}
	if err != nil {
		return err
	}
	slices.Sort(times[1:])
	result.Time, result.FLOPs = times[2], g.Plan.FLOPs()
	return nil
}

// compileBench gives a case's graph, and a function that runs it on random inputs.
func (p *Pipeline) compileBench(ctx context.Context, j *job, name string) (g *executor.Graph, run func() error, err error) {
	latents := &Latents{frames: j.Frames}
	for _, s := range j.recipe.Phases[0].Streams {
		latents.streams = append(latents.streams, ggml.Reinterpret[float32](benchmark.Random(ggml.F32, s.Tokens*s.Channels, 1)))
	}
	switch name {
	case "vae":
		g, err = p.compileVideoDecoder(j)
		return g, func() error { return p.decodeVideo(ctx, j, g, latents, func(image.Image) error { return nil }) }, err
	case "audio":
		g, err = p.compileAudioDecoder(j)
		return g, func() error { _, err := p.decodeAudio(ctx, j, g, latents); return err }, err
	case "text":
		text, err := p.compileText(j)
		return text.graph, func() error { _, err := p.encodeText(ctx, text); return err }, err
	}
	c := conditioning{embeddings: make([][]*ggml.Tensor, 1), latents: map[encoded][]float32{}}
	first := &j.recipe.Phases[0]
	for _, condition := range first.Conditions {
		c.latents[encodedOf(condition)] = ggml.Reinterpret[float32](benchmark.Random(ggml.F32, condition.Tokens*first.Channels(condition), 1))
	}
	err = p.files.Build(func() {
		for _, e := range p.model.EncodePrompt(models.Prompt{Tokens: p.model.Tokenize("a")}) {
			c.embeddings[0] = append(c.embeddings[0], ggml.Weight("", ggml.F32, benchmark.Random(ggml.F32, e.Len(), 1), e.Shape...))
		}
	})
	if err != nil {
		return nil, nil, fmt.Errorf("the synthetic model: %w", err)
	}
	item, err := denoise.NewItem(j.Seed, j.RNG, "")
	if err != nil {
		return nil, nil, err
	}
	phase, err := p.compilePhase(j, 0, 0, c.embeddings)
	return phase.step, func() error { return p.runPhase(ctx, j, phase, c, item) }, err
}
