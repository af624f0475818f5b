package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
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
		for _, g := range slices.DeleteFunc([]*graph{all.text, all.step.graph, all.audio, all.video}, func(g *graph) bool { return g == nil }) {
			stage := StagePlan{Stage: g.stage, Memory: int64(p.backend.Memory(g.plan)), Runs: 1, FLOPs: g.plan.FLOPs()}
			if g.stage == StageDenoise {
				stage.Runs = j.Steps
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

// jobPlan has the graph of each stage. Those of the decoders may be nil.
type jobPlan struct {
	text, audio, video *graph
	step               denoising
	fitTogether        bool // text and step
}

// planAll adds a size that would fit to its refusal of one that does not.
func (p *Pipeline) planAll(j *job) (all jobPlan, err error) {
	if all.text, err = p.planText(j); err != nil {
		return all, err
	}
	if err = p.planClip(j, &all); errors.Is(err, ErrOutOfMemory) {
		if size, ok := p.sizeThatFits(j, all); ok {
			err = fmt.Errorf("%w. %dx%d with %d frames would fit", err, size.Width, size.Height, size.Frames)
		}
	}
	if err != nil {
		return all, err
	}
	free, err := p.freeMemory(j)
	all.fitTogether = p.backend.Memory(all.text.plan)+p.backend.Memory(all.step.plan) <= free
	return all, p.deviceError(StageText, err)
}

func (p *Pipeline) planClip(j *job, all *jobPlan) (err error) {
	all.step, err = p.planDenoise(j, all.text.outputs)
	if err == nil && !j.NoSound {
		all.audio, err = p.planAudio(j)
	}
	if err == nil && !j.NoFrames {
		all.video, err = p.planVideo(j)
	}
	return err
}

// sizeThatFits halves the clip's pixels again and again, by turns through its sides and through its length.
func (p *Pipeline) sizeThatFits(j *job, all jobPlan) (models.Size, bool) {
	smaller := *j
	smaller.NoiseFile = ""
	for turn := range 16 {
		size := smaller.size
		if turn%2 == 1 && size.Frames > 1 {
			size.Frames = (size.Frames + 1) / 2
		} else {
			size.Width, size.Height = size.Width*7/10, size.Height*7/10
		}
		if size = p.model.Fit(size); size == smaller.size {
			break
		}
		smaller.size, smaller.streams = size, p.model.Streams(size)
		smaller.Width, smaller.Height, smaller.Frames = size.Width, size.Height, size.Frames
		if p.planClip(&smaller, &all) == nil {
			return size, true
		}
	}
	return models.Size{}, false
}

// hostBytes bounds what a job holds outside the device: reel itself with its staging buffers, and the frames.
func (j *job) hostBytes() int { return 512<<20 + 4*j.Width*j.Height*j.contents().Frames }

// freeMemory is what a stage may take on the device.
func (p *Pipeline) freeMemory(j *job) (int, error) {
	free, err := p.backend.FreeMemory()
	if p.maxRAM == 0 || err != nil {
		return free, err
	}
	left := p.maxRAM - j.hostBytes()
	if left < 0 {
		return 0, fmt.Errorf("in the host's memory %w", &ggml.MemoryError{Need: j.hostBytes(), Free: p.maxRAM})
	}
	if p.device.Memory == 0 { // the processor
		free = min(free, left)
	}
	return free, nil
}

// compile plans the graph that describe fills in, and checks that the device can run it.
func (p *Pipeline) compile(j *job, stage Stage, precision ggml.Precision, describe func(*graph)) (*graph, error) {
	g := &graph{stage: stage}
	if err := p.files.build(func() { describe(g) }); err != nil {
		return nil, err
	}
	if precision == ggml.FP8 && stage != StageDenoise {
		precision = ggml.Fast
	}
	free, err := p.freeMemory(j)
	if err == nil {
		reused := stage == StageVideo || (stage == StageDenoise && j.Steps > 1) // for each piece, and for each step
		g.plan, err = ggml.Fit(p.backend, p.backend.Target(precision), free, reused, g.outputs...)
	}
	if err == nil {
		g.plan.Stepwise, g.plan.Frugal = j.Profile != nil, p.maxRAM > 0
		err = p.backend.Prepare(g.plan)
	}
	if err != nil {
		return nil, p.deviceError(stage, err)
	}
	return g, nil
}
