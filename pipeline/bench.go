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
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/families"
	"github.com/reel/reel/weights"
)

// BenchOptions says what Bench times.
type BenchOptions struct {
	// Case is "step" (the default), "block" (a step with one transformer block), "vae", "audio", "text", "clip" (all
	// stages with their loading), or "ops" (single ops), all of LTX-2.3; or one pass of a model of pictures: "sd1",
	// "sdxl" or "z-image".
	Case string
	// Tokens is the number of the picture's tokens; 0 is the model's usual size, such as 768x512 with 121 frames.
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
	family, standIn := standInFor(name)
	p, err := openWith(ctx, config, func() (*files, error) { return standInFiles(family, standIn, name == "block") })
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
	size := standIn.SizeFor(options.Tokens)
	request := Request{
		Prompt: strings.Repeat("a red ball rising ", 32), Width: size.Width, Height: size.Height, Frames: size.Frames,
		Sampler: "euler", Guidance: Guidance{CFG: new(1.0)},
	}
	result := BenchResult{Name: name, Device: p.device, Tokens: p.model.Streams(size)[videoStream].Tokens}
	if name == "clip" {
		err = p.benchClip(ctx, request, &result)
	} else {
		_, err = withJob(ctx, p, request, func(j *job) (any, error) { return nil, p.benchStage(ctx, j, &result) })
	}
	if err != nil {
		return nil, err
	}
	return []BenchResult{result}, nil
}

func benchCases() (cases []string) {
	for _, family := range families.All() {
		for _, standIn := range family.Benchmarks {
			cases = append(cases, standIn.Case)
		}
	}
	return append(cases, "block", "vae", "audio", "text", "clip", "ops")
}

// standInFor gives the model with that case, or else the one with the case "step".
func standInFor(benchCase string) (models.Family, models.Benchmark) {
	for _, family := range families.All() {
		for _, standIn := range family.Benchmarks {
			if standIn.Case == benchCase {
				return family, standIn
			}
		}
	}
	return standInFor("step")
}

// standInFiles gives each tensor a part of one pool of its type, so that 30 GB of weights take two.
func standInFiles(family models.Family, standIn models.Benchmark, oneBlock bool) (*files, error) {
	sets, err := standIn.Files(oneBlock)
	if err != nil {
		return nil, err
	}
	type poolKey struct {
		ggml.Type
		gain bool // of a norm, which is near 1 where other weights are small
	}
	members := map[poolKey][]*ggml.Tensor{}
	for _, set := range sets {
		for name, t := range set.Tensors {
			key := poolKey{t.Type, strings.Contains(name, "norm") || strings.Contains(name, "std")}
			members[key] = append(members[key], t)
		}
	}
	for key, tensors := range members {
		largest := slices.MaxFunc(tensors, func(a, b *ggml.Tensor) int { return cmp.Compare(a.Len(), b.Len()) })
		scale, at := map[bool]float32{true: 1, false: 0.015}[key.gain], 0
		pool := benchmark.Random(key.Type, largest.Len(), scale)
		for _, t := range tensors {
			size := t.Type.Bytes(t.Len())
			if at+size > len(pool) {
				at = 0
			}
			t.Data, at = pool[at:][:size], at+size
		}
	}
	f := newFiles()
	for _, set := range sets {
		for _, part := range family.Detect(set) {
			if err := f.add(namedPath{part: part, path: set.Path}, func(string) (*weights.Set, error) { return set, nil }); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

func (p *Pipeline) benchClip(ctx context.Context, request Request, result *BenchResult) error {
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
	err = p.files.build(func() {
		for _, c := range p.model.Encode(p.model.Tokenize("a"), 0) {
			context = append(context, ggml.Weight("", ggml.F32, benchmark.Random(ggml.F32, c.Len(), 1), c.Shape...))
		}
	})
	if err == nil {
		r.sigmas, err = j.scheduled(steps)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the stand-in model: %w", err)
	}
	j.Encoding = &Encoding{pipeline: p, contexts: [][]*ggml.Tensor{context}}
	step, err := p.planDenoise(j, r, j.Encoding.contexts)
	return step.graph, func() error { return p.denoise(ctx, j, step, j.newTake(0)) }, err
}
