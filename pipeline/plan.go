package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
)

// StagePlan is how a stage will use the device. Sizes are in bytes.
type StagePlan struct {
	Stage    Stage
	Memory   int64   // all that it takes on the device
	Weights  int64   // as they are stored
	Streamed int64   // those of the weights that do not fit, and are uploaded again in each run
	Runs     int     // of the stage's graph: the steps, or 1
	FLOPs    float64 // of one run
}

// Plan checks a request as Generate does before it starts, and says how it would run.
func (p *Pipeline) Plan(ctx context.Context, request Request) ([]StagePlan, error) {
	return withJob(ctx, p, request, func(j *job) (stages []StagePlan, err error) {
		all, err := p.planAll(j)
		if err != nil {
			return nil, err
		}
		for _, g := range all.graphs() {
			stage := StagePlan{Stage: g.stage, Memory: int64(g.memory), Runs: 1, FLOPs: g.plan.FLOPs()}
			for _, d := range all.steps {
				if d.graph == g {
					stage.Runs = len(d.round.sigmas) - 1
				}
			}
			for _, w := range g.plan.Weights {
				if stage.Weights += int64(w.Size); w.Streamed {
					stage.Streamed += int64(w.Size)
				}
			}
			stages = append(stages, stage)
		}
		return stages, nil
	})
}

// jobPlan has the graph of each stage. That of a stage which the job lacks is nil.
type jobPlan struct {
	encoders []encoder
	text     textGraph
	steps    []denoising // of each round
	upscale  *graph
	decoders
}

type decoders struct{ audio, video *graph }

// graphs lists them in the order in which they run.
func (all *jobPlan) graphs() (graphs []*graph) {
	for _, e := range all.encoders {
		graphs = append(graphs, e.graph)
	}
	graphs = append(graphs, all.text.graph, all.steps[0].graph, all.upscale)
	for _, d := range all.steps[1:] {
		graphs = append(graphs, d.graph)
	}
	return slices.DeleteFunc(append(graphs, all.audio, all.video), func(g *graph) bool { return g == nil })
}

// planAll adds a size that would fit to its refusal of one that does not.
func (p *Pipeline) planAll(j *job) (all jobPlan, err error) {
	if j.Encoding != nil {
		err = j.Encoding.check(p, j)
	} else {
		all.text, err = p.planText(j)
	}
	if err != nil {
		return all, err
	}
	if err = p.planClip(j, &all); errors.Is(err, ErrOutOfMemory) {
		if size, ok := p.sizeThatFits(j, all); ok {
			err = fmt.Errorf("%w. %dx%d with %d frames would fit", err, size.Width, size.Height, size.Frames)
		}
	}
	if err != nil || j.Encoding != nil {
		return all, err
	}
	free, err := p.freeMemory(j)
	if first := all.steps[0].graph; first.stays && all.text.memory+first.memory <= free {
		all.text.following = first // which then arrives while the text encoder runs
	}
	return all, p.deviceError(StageText, err)
}

func (p *Pipeline) planClip(j *job, all *jobPlan) (err error) {
	if j.Encoding != nil {
		err = p.planSampling(j, all, j.Encoding.contexts)
	} else {
		err = p.planSampling(j, all, all.text.contextsOf(0, all.text.outputs))
	}
	if err == nil {
		all.decoders, err = p.planDecoders(j)
	}
	return err
}

func (p *Pipeline) planSampling(j *job, all *jobPlan, contexts [][]*ggml.Tensor) (err error) {
	if err = p.extras.CloseExcept(j.opened, p.forgetGraphs); err == nil && len(j.pictures()) > 0 {
		err = p.checkEncoder()
	}
	if err == nil {
		all.encoders, err = p.planEncoders(j)
	}
	if err == nil && j.Hires != nil {
		all.upscale, err = p.planUpscale(j)
	}
	all.steps = make([]denoising, len(j.rounds))
	for i := 0; i < len(j.rounds) && err == nil; i++ {
		all.steps[i], err = p.planDenoise(j, j.rounds[i], contexts)
	}
	return err
}

// sizeThatFits halves the clip's pixels again and again, by turns through its sides and through its length.
func (p *Pipeline) sizeThatFits(j *job, all jobPlan) (models.Size, bool) {
	smaller := *j
	smaller.NoiseFile = ""
	for turn := range 16 {
		size := smaller.size()
		if turn%2 == 1 && size.Frames > 1 {
			size.Frames = (size.Frames + 1) / 2
		} else {
			size.Width, size.Height = size.Width*7/10, size.Height*7/10
		}
		if size = p.model.Fit(size); size == smaller.size() {
			break
		}
		smaller.Width, smaller.Height, smaller.Frames, smaller.rounds = size.Width, size.Height, size.Frames, nil
		for i, r := range j.rounds {
			smaller.rounds = append(smaller.rounds, new(*r))
			smaller.rounds[i].layout = p.layOut(&smaller, []models.Size{size, p.resultSize(&smaller.Request)}[i], i == 0)
		}
		if p.planClip(&smaller, &all) == nil {
			return size, true
		}
	}
	return models.Size{}, false
}

// stageSpec says how to compile a stage's graph.
type stageSpec struct {
	stage     Stage
	slot      string // under which, with the stage, the graph is kept for the next call; "" if it is not
	precision compiler.Precision
	allowsFP8 bool // it runs the diffusion model, which alone may have 8-bit matmuls
	reused    bool // its weights serve many times
	reserved  int  // bytes of the device that another graph takes meanwhile
	changes   []lora.Change
}

// compile plans the graph that describe fills in, and checks that the device can run it.
func (p *Pipeline) compile(j *job, spec stageSpec, describe func(*graph)) (*graph, error) {
	g := &graph{stage: spec.stage}
	err := p.files.Build(func() {
		describe(g)
		g.outputs = lora.Apply(spec.changes, g.outputs)
	})
	if err != nil {
		return nil, err
	}
	switch {
	case spec.precision == compiler.FP8 && !spec.allowsFP8:
		spec.precision = compiler.Fast
	case spec.precision == compiler.Fast && spec.allowsFP8:
		spec.precision = compiler.Mixed
	}
	free, err := p.freeMemory(j)
	if err != nil {
		return nil, p.deviceError(spec.stage, err)
	}
	slot, free := string(spec.stage)+"/"+spec.slot, max(free-spec.reserved, 0)
	if spec.slot != "" {
		// The processor reads the weights where they are, and has better uses for the rest of the memory.
		g.fingerprint, g.stays = ggml.Fingerprint(g.inputs, g.outputs), p.device.Memory > 0
	}
	if old := p.graphs[slot]; old != nil && old.fingerprint == g.fingerprint && old.memory <= free && old.plan.Unbatched == (j.Profile != nil) {
		return old, nil
	}
	unread := ggml.ReadMapped(func() {
		g.plan, err = compiler.Fit(p.backend, p.backend.Target(spec.precision), free, spec.reused, g.outputs...)
	})
	if err = cmp.Or(unread, err); err == nil {
		g.memory, g.plan.Unbatched, g.plan.ForgetWeights = p.backend.Memory(g.plan), j.Profile != nil, p.config.MaxRAM > 0
		err = p.backend.Prepare(g.plan)
	}
	if err == nil && spec.slot != "" {
		err, p.graphs[slot] = p.graphs[slot].unload(), g
	}
	if err != nil {
		return nil, p.deviceError(spec.stage, err)
	}
	return g, nil
}
