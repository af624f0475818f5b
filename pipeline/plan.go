package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/sampler"
)

// StagePlan is how a stage will use the device. Sizes are in bytes.
type StagePlan struct {
	Stage    Stage
	Memory   int64   // all that it takes on the device
	Weights  int64   // as they are stored
	Streamed int64   // those of the weights that do not fit, and are uploaded again in each run
	Runs     int     // of the stage's graph: the steps of all its windows, or the parts of a long video
	FLOPs    float64 // of one run
}

// Plan checks a request as Generate does before it starts, and says how it would run.
func (p *Pipeline) Plan(ctx context.Context, request Request) ([]StagePlan, error) {
	return withJob(ctx, p, request, func(j *job) ([]StagePlan, error) {
		graphs, err := p.compileAll(j, noPreloading)
		if err != nil {
			return nil, err
		}
		return graphs.stagePlans(j.windows, func(stream int) int {
			segments, _, _ := p.segmentsOf(j, stream)
			return len(segments)
		}), nil
	})
}

// planRecipe asks the family what to run.
func (p *Pipeline) planRecipe(params models.Params, inputs []models.Input) (models.Recipe, error) {
	recipe, err := p.model.Plan(params, inputs)
	return recipe, familyError(err)
}

// familyError says whose fault it is that a family refuses a request.
func familyError(err error) error {
	if missing, ok := errors.AsType[models.MissingPart](err); ok {
		return &PartError{Part: Part(missing.Part)}
	} else if inFile, ok := errors.AsType[*models.FileError](err); ok {
		return fault.InFile(inFile.Path, fault.Errorf(ErrModel, "%w", err))
	} else if err != nil {
		return fault.Errorf(ErrRequest, "%w", err)
	}
	return nil
}

// checkRecipe has the family refuse what it cannot run. It leaves out the hires stage, whose files are not yet open.
func (p *Pipeline) checkRecipe(j *job) error {
	params := j.params
	params.Hires = nil
	windows, err := p.planWindows(j, params, j.windowFirsts[:1])
	if err != nil {
		return err
	}
	j.notices(windows[0].recipe.Notices)
	if negative := *j.NegativePrompt; negative != "" && negative != params.Preset.NegativePrompt && !j.needsNegative(windows) {
		j.noticef("the negative prompt has no effect at a CFG scale of 1")
	}
	return nil
}

func (j *job) needsNegative(windows []window) bool {
	if sampler.CFGPlusPlus(j.Sampler) {
		return true
	}
	isGuided := func(phase models.Phase) bool { return phase.Steps() > 0 && guidance.NeedsNegative(phase.Guidance) }
	return slices.ContainsFunc(windows, func(w window) bool { return slices.ContainsFunc(w.recipe.Phases, isGuided) })
}

// openJob opens the files that a resolved job names, and gives it its recipe.
func (p *Pipeline) openJob(ctx context.Context, j *job) (err error) {
	if j.changes, err = p.openLoRAs(j, slices.Concat(j.LoRAs, j.tagged), j.taggedExperts()); err != nil {
		return err
	}
	if err := p.openInversions(j); err != nil {
		return err
	}
	if j.Hires != nil {
		if err := p.openHires(ctx, j); err != nil {
			return err
		}
	}
	if err := p.readAudio(ctx, j); err != nil {
		return err
	}
	if err := p.readMask(ctx, j); err != nil {
		return err
	}
	if j.windows, err = p.planWindows(j, j.params, j.windowFirsts); err != nil {
		return err
	}
	j.recipe = j.windows[0].recipe
	j.notices(j.recipe.Notices)
	for _, excerpt := range j.recipe.PromptImages {
		pixels, err := j.pixels(ctx, excerpt)
		if err != nil {
			return err
		}
		j.promptImages = append(j.promptImages, pixels)
	}
	p.dropStaleEncoding(j)
	return nil
}

func (p *Pipeline) openHires(ctx context.Context, j *job) (err error) {
	hires := j.params.Hires
	if p.spec.Has(models.Upscaler) {
		path := j.Hires.Upscaler
		if path == "" {
			if path, err = p.onDemand(ctx, models.Upscaler); path == "" {
				return cmp.Or[error](err, &PartError{Part: PartUpscaler})
			}
		}
		if hires.Upscaler, err = p.openExtra(j, path); err != nil {
			return fault.InFile(path, err)
		}
		p.files.NoteTensors(hires.Upscaler)
	}
	loras := j.Hires.LoRAs
	if len(loras) == 0 && j.params.Preset.WantsHiresLoRA {
		if loras, err = p.defaultHiresLoRAs(ctx, j); err != nil {
			return err
		}
	}
	hires.HasLoRA = len(loras) > 0
	j.hiresChanges, err = p.openLoRAs(j, loras, nil)
	return err
}

// defaultHiresLoRAs gives the distilled LoRA for a hires stage that names none, if there is one. That stage keeps the
// first one's LoRAs, so one that is already there is only brought up to a weight of 1.
func (p *Pipeline) defaultHiresLoRAs(ctx context.Context, j *job) ([]LoRA, error) {
	if first := j.distillation; first != nil {
		return []LoRA{{first.Path, new(max(1-first.weight(), 0))}}, nil
	}
	path, err := p.onDemand(ctx, models.HiresLoRA)
	if path == "" {
		return nil, err
	}
	return []LoRA{{Path: path}}, nil
}

// jobGraphs has the compiled graph of each stage. That of a stage which the job lacks is nil.
type jobGraphs struct {
	encoders []encoderGraph
	overlaps []encoderGraph // see compileOverlaps
	text     textGraph
	phases   [][]phaseGraphs // of each window; nil for one that is like an earlier one
	decoders decoderGraphs
}

// stagePlans lists the graphs in the order in which they run.
func (all *jobGraphs) stagePlans(windows []window, segments func(stream int) int) (stages []StagePlan) {
	add := func(g *executor.Graph, runs int) {
		if g == nil {
			return
		}
		stage := StagePlan{Stage: Stage(g.Stage), Memory: int64(g.Memory), Runs: runs, FLOPs: g.Plan.FLOPs()}
		for _, w := range g.Plan.Weights {
			stage.Weights += int64(w.Size)
			if w.Streamed {
				stage.Streamed += int64(w.Size)
			}
		}
		stages = append(stages, stage)
	}
	for _, encoder := range all.encoders {
		add(encoder.graph, len(encoder.runs))
	}
	add(all.text.graph, 1)
	for _, encoder := range all.overlaps {
		add(encoder.graph, len(encoder.runs))
	}
	uses := make([]int, len(windows))
	for _, w := range windows {
		uses[w.like]++
	}
	for i, phase := range all.phases[0] {
		add(phase.upscale, len(windows))
		if phase.prefill != nil {
			add(phase.prefill.graph, 1)
		}
		for w, phases := range all.phases {
			if phases != nil {
				add(phases[i].step, uses[w]*phase.Steps())
			}
		}
	}
	if all.decoders.audio != nil {
		add(all.decoders.audio, segments(models.AudioStream))
	}
	add(all.decoders.video, segments(models.VideoStream))
	return stages
}

// compileAll adds a size that would fit to its refusal of one that does not.
func (p *Pipeline) compileAll(j *job, preload preloader) (*jobGraphs, error) {
	all := &jobGraphs{}
	embeddings, err := p.compilePrompts(j, all, preload)
	if errors.Is(err, ErrOutOfMemory) && j.largestExcerpt() > 0 {
		return nil, fmt.Errorf("%w. A lower --window-frames holds less of an input video at once", err)
	} else if err != nil {
		return nil, err
	}
	compileRest := func(j *job, preload preloader) (err error) {
		if err := p.compileSampling(j, all, embeddings, preload); err != nil {
			return err
		}
		if all.decoders, err = p.compileDecoders(j); err != nil {
			return err
		}
		return preload(all.decoders.audio, all.decoders.video)
	}
	err = compileRest(j, preload)
	if errors.Is(err, ErrOutOfMemory) {
		if size, ok := p.sizeThatFits(j, func(j *job) error { return compileRest(j, noPreloading) }); ok {
			length := fmt.Sprint(size.Frames, " frames")
			if len(j.windows) > 1 || j.InitVideo != nil {
				length = fmt.Sprint("--window-frames ", size.Frames)
			}
			err = fmt.Errorf("%w. %dx%d with %s would fit", err, size.Width, size.Height, length)
		}
	}
	return all, err
}

// compilePrompts compiles the text stage, unless the job has an encoding. It returns tensors in the embeddings' shapes.
func (p *Pipeline) compilePrompts(j *job, all *jobGraphs, preload preloader) (_ [][]*ggml.Tensor, err error) {
	if err := p.extras.CloseExcept(j.opened, p.executor.Forget); err != nil {
		return nil, err
	}
	if j.Encoding != nil {
		return j.Encoding.embeddings, j.Encoding.check(p, j)
	}
	if all.text, err = p.compileText(j); err != nil {
		return nil, err
	}
	return all.text.embeddingsOf(0, all.text.graph.Outputs), preload(all.text.graph)
}

// checkNeededInputs is no part of resolve, which also gives a model's defaults for a request without inputs.
func (p *Pipeline) checkNeededInputs(j *job, inputsAtStart int) error {
	if p.spec.NeedsFrames && inputsAtStart == 0 {
		return fault.Errorf(ErrRequest, "this %s model animates an image; give one with --init-img, or use a text-to-video model", p.files.Family.Name)
	}
	if p.spec.NeedsMask && j.Mask == nil {
		return fault.Errorf(ErrRequest, "this %s model only inpaints; give it --init-img and --mask, or use an ordinary checkpoint", p.files.Family.Name)
	}
	return nil
}

// compileSampling compiles the stages between the text encoder and the decoders.
func (p *Pipeline) compileSampling(j *job, all *jobGraphs, embeddings [][]*ggml.Tensor, preload preloader) (err error) {
	if err := p.checkNeededInputs(j, len(j.windows[0].inputs)); err != nil {
		return err
	}
	if all.encoders, err = p.compileEncoders(j); err != nil {
		return err
	}
	for _, encoder := range all.encoders {
		if err := preload(encoder.graph); err != nil {
			return err
		}
	}
	if all.overlaps, err = p.compileOverlaps(j); err != nil {
		return err
	}
	all.phases = make([][]phaseGraphs, len(j.windows))
	for i := range j.recipe.Phases {
		for w := range j.windows {
			if j.windows[w].like != w {
				continue
			}
			phase, err := p.compilePhase(j, w, i, embeddings)
			if err != nil {
				return err
			}
			first := phase.step
			if phase.prefill != nil {
				first = phase.prefill.graph
			}
			if err := preload(phase.upscale, first, phase.preview); err != nil {
				return err
			}
			all.phases[w] = append(all.phases[w], phase)
		}
	}
	return nil
}

// sizeThatFits halves the job's pixels again and again, by turns through its sides and through its length. It
// tries one window.
func (p *Pipeline) sizeThatFits(j *job, compile func(*job) error) (models.Size, bool) {
	smaller := *j
	smaller.NoiseFile, smaller.splice, smaller.Frames = "", nil, j.windowFrames
	smaller.inputs = slices.Clone(j.inputs)
	for turn := range 16 {
		size := smaller.size()
		if turn%2 == 1 && size.Frames > 1 {
			size.Frames = (size.Frames + 1) / 2
		} else {
			size.Width, size.Height = size.Width*7/10, size.Height*7/10
		}
		size = p.fit(j, size)
		if size == smaller.size() {
			break
		}
		p.setSize(&smaller, size)
		for i, in := range smaller.inputs {
			smaller.inputs[i].Frame = min(in.Frame, size.Frames-1)
		}
		var err error
		smaller.windowFrames = size.Frames
		if smaller.windows, err = p.planWindows(&smaller, smaller.params, []int{0}); err != nil {
			continue
		}
		if smaller.recipe = smaller.windows[0].recipe; compile(&smaller) == nil {
			return size, true
		}
	}
	return models.Size{}, false
}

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
