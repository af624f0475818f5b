package pipeline

import (
	"context"
	"errors"
	"math"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
)

// Stage is a part of the work. Later releases may add stages.
type Stage string

// The stages, in the order in which Generate runs them.
const (
	StageText    Stage = "text"
	StageDenoise Stage = "denoise"
	StageVideo   Stage = "decode video"
	StageAudio   Stage = "decode audio"
)

// Progress says how far a stage has come. Each stage starts with a report that has Loading set, and ends with one
// whose Fraction is 1.
type Progress struct {
	Stage       Stage
	Loading     bool    // the stage's weights are on their way to the device
	Fraction    float64 // of the stage's computation
	Step, Steps int     // in StageDenoise: finished, and in all
}

func (j *job) report(progress Progress) {
	if j.Progress != nil {
		j.Progress(progress)
	}
}

// graph is one stage's computation, planned but not yet on the device.
type graph struct {
	stage           Stage
	inputs, outputs []*ggml.Tensor
	plan            *ggml.Plan
}

func latentInputs(streams []models.Stream) (inputs []*ggml.Tensor) {
	for _, s := range streams {
		inputs = append(inputs, ggml.Input("", ggml.F32, s.Tokens, s.Channels))
	}
	return inputs
}

// compile plans the graph that describe fills in, and checks that the device has room for it.
func (p *Pipeline) compile(stage Stage, precision ggml.Precision, describe func(*graph)) (*graph, error) {
	g := &graph{stage: stage}
	if err := p.files.build(func() { describe(g) }); err != nil {
		return nil, err
	}
	g.plan = ggml.Compile(p.backend.Target(precision), g.outputs...)
	free, err := p.backend.FreeMemory()
	if err != nil {
		return nil, p.deviceError(stage, err)
	}
	if need := p.backend.Memory(g.plan); need > free {
		return nil, failf(ErrOutOfMemory, "the %s stage needs %.1f GiB on %s and %.1f GiB are free; %s",
			stage, float64(need)/(1<<30), p.device.Name, float64(free)/(1<<30), memoryAdvice)
	}
	return g, nil
}

const memoryAdvice = "make the clip smaller or shorter, use smaller model files, or use another device"

func (p *Pipeline) deviceError(stage Stage, err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, ErrOutOfMemory):
		return failf(ErrOutOfMemory, "%s, %s stage: %w; %s", p.device.Name, stage, err, memoryAdvice)
	}
	return failf(ErrDevice, "%s failed in the %s stage: %w; check its driver, or use another back end", p.device.Name, stage, err)
}

// loaded is a graph on the device.
type loaded struct {
	*graph
	pipeline *Pipeline
	program  *ggml.Program
}

// withLoaded has the graph and its weights on the device for as long as use runs.
func (p *Pipeline) withLoaded(ctx context.Context, j *job, g *graph, use func(*loaded) error) (err error) {
	j.report(Progress{Stage: g.stage, Loading: true})
	program, err := ggml.Load(ctx, p.backend, g.plan)
	if err != nil {
		return p.deviceError(g.stage, err)
	}
	defer func() {
		if closing := program.Close(); err == nil {
			err = p.deviceError(g.stage, closing)
		}
	}()
	return use(&loaded{g, p, program})
}

// run sets the first inputs, computes, and hands on each output once it is known to be finite.
func (l *loaded) run(ctx context.Context, inputs [][]float32, receive func(int, []float32) error, progress func(float64)) error {
	for i, values := range inputs {
		if err := l.program.Set(l.inputs[i], ggml.Reinterpret[byte](values)); err != nil {
			return l.pipeline.deviceError(l.stage, err)
		}
	}
	var refusal error
	err := l.program.Run(ctx, func(i int, data []byte) error {
		values := ggml.Reinterpret[float32](data)
		if refusal = checkFinite(l.stage, values); refusal == nil {
			refusal = receive(i, values)
		}
		return refusal
	}, func(fraction float64) {
		if fraction < 1 { // the stage reports its own end
			progress(fraction)
		}
	})
	if refusal != nil {
		return refusal
	}
	return l.pipeline.deviceError(l.stage, err)
}

// runOnce serves the stages that compute their graph a single time.
func (p *Pipeline) runOnce(ctx context.Context, j *job, g *graph, inputs [][]float32, receive func(int, []float32) error) error {
	return p.withLoaded(ctx, j, g, func(l *loaded) error {
		progress := func(fraction float64) { j.report(Progress{Stage: g.stage, Fraction: fraction}) }
		progress(0)
		err := l.run(ctx, inputs, receive, progress)
		if err == nil {
			progress(1)
		}
		return err
	})
}

func checkFinite(stage Stage, values []float32) error {
	const exponent = 0x7f800000
	for _, v := range values {
		if math.Float32bits(v)&exponent == exponent {
			return failf(ErrNotFinite, "the %s stage gave a NaN or an infinity; a model file may be damaged, "+
				"so download it again, or try the precision f32", stage)
		}
	}
	return nil
}
