package pipeline

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
)

// Stage is a part of the work. Later releases may add stages.
type Stage string

// The stages, in the order in which Generate runs them.
const (
	StageEncode  Stage = "encode" // given pictures, and then given sound
	StageText    Stage = "text"
	StageDenoise Stage = "denoise"
	StageUpscale Stage = "upscale" // with Hires, as is the next
	StageRefine  Stage = "refine"
	StageAudio   Stage = "decode audio"
	StageVideo   Stage = "decode video"
)

// Progress says how far a stage has come. Each stage starts with a report that has Loading set, and ends with one
// whose Fraction is 1.
type Progress struct {
	Stage       Stage
	Loading     bool    // the stage's weights are on their way to the device
	Fraction    float64 // of the stage's computation
	Step, Steps int     // in StageDenoise and StageRefine: finished, and in all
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
	plan            *compiler.Plan
	memory          int      // that it takes on the device
	fingerprint     [32]byte // if it has a slot
	stays           bool     // on the device after a use

	skipsFiniteCheck bool // its outputs reach the caller of run with any NaNs in them

	program   *compiler.Program                 // while it is on the device
	scan      func(output, at int, part []byte) // see compiler.Program.Scan
	following *graph                            // unless nil, is loaded behind this one
}

func latentInputs(streams []models.Stream) (inputs []*ggml.Tensor) {
	for _, s := range streams {
		inputs = append(inputs, ggml.Input("", ggml.F32, s.Tokens, s.Channels))
	}
	return inputs
}

const memoryAdvice = "make the clip smaller or shorter, use smaller model files, or use another device"

func (p *Pipeline) deviceError(stage Stage, err error) error {
	switch {
	case err == nil, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, ggml.ErrUnreadable):
		return cmp.Or(p.files.CheckSizes(), fault.Errorf(ErrModel, "%s stage: %w; start again when the model and any LoRA are whole", stage, err))
	case errors.Is(err, ErrOutOfMemory):
		return fault.Errorf(ErrOutOfMemory, "%s, %s stage: %w; %s", p.device.Name, stage, err, memoryAdvice)
	case errors.Is(err, compiler.ErrBufferLimit):
		return fault.Errorf(ErrOutOfMemory, "%s, %s stage: %w; raise the limit on buffers, or %s", p.device.Name, stage, err, memoryAdvice)
	}
	return fault.Errorf(ErrDevice, "%s failed in the %s stage: %w; check its driver, or use another back end", p.device.Name, stage, err)
}

// withLoaded has the graph and its weights on the device while use runs.
func (p *Pipeline) withLoaded(ctx context.Context, j *job, g *graph, use func() error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	j.report(Progress{Stage: g.stage, Loading: true})
	if err := p.files.CheckSizes(j.opened...); err != nil {
		return err
	}
	wanted, finished := []*graph{g}, false
	if g.following != nil {
		wanted = append(wanted, g.following)
	}
	defer func() {
		g.scan = nil
		for _, w := range wanted {
			if !finished || !w.stays { // a run that broke off leaves streamed weights out of step
				err = cmp.Or(err, p.deviceError(w.stage, w.unload()))
			}
		}
	}()
	if err = p.load(ctx, wanted...); err == nil {
		err = cmp.Or(g.program.SetUp(ctx), ctx.Err())
	}
	if err != nil {
		return p.deviceError(g.stage, err)
	}
	if j.Profile != nil {
		g.program.Timed = func(batch []*compiler.Instr, took time.Duration) { j.Profile.add(g.stage, batch[0], took) }
	}
	g.program.Scan = g.scan
	err = use()
	g.program.Timed, g.program.Scan, finished = nil, nil, err == nil
	return err
}

// run sets the first inputs, computes, and hands on each output once it is known to be finite.
func (p *Pipeline) run(ctx context.Context, g *graph, inputs [][]float32, receive func(int, []float32) error, progress func(float64)) error {
	for i, values := range inputs {
		if err := g.program.Set(g.inputs[i], ggml.Reinterpret[byte](values)); err != nil {
			return p.deviceError(g.stage, err)
		}
	}
	var refusal error
	err := g.program.Run(ctx, func(i int, data []byte) error {
		values := ggml.Reinterpret[float32](data)
		if !g.skipsFiniteCheck {
			refusal = checkFinite(g.stage, values)
		}
		if refusal == nil {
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
	return cmp.Or(p.deviceError(g.stage, err), ctx.Err())
}

// runOnce serves the stages that compute their graph a single time.
func (p *Pipeline) runOnce(ctx context.Context, j *job, g *graph, inputs [][]float32, receive func(int, []float32) error) error {
	return p.withLoaded(ctx, j, g, func() error {
		progress := func(fraction float64) { j.report(Progress{Stage: g.stage, Fraction: fraction}) }
		progress(0)
		err := p.run(ctx, g, inputs, receive, progress)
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
			return fault.Errorf(ErrNotFinite, "the %s stage gave a NaN or an infinity; a model file may be damaged, "+
				"so download it again, or try the precision f32", stage)
		}
	}
	return nil
}
