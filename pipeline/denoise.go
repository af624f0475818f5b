package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/pipeline/internal/denoise"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/frames"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/sampler"
	"github.com/reel/reel/weights"
)

// This file puts a recipe's phase on the device, and connects it to the denoising loop.

const (
	previewSide  = 512 // at most
	previewChunk = 1 << 24
)

// phaseGraphs is a phase, compiled.
type phaseGraphs struct {
	*models.Phase
	index int // in its window's recipe

	upscale *executor.Graph // nil unless the phase resizes the last one's latent
	prefill *prefill        // nil unless the phase has one
	// step's inputs are the latents, the timestep, the conditions to attend to and the embeddings. Its outputs are,
	// stream after stream, the x0 of each pass.
	step    *executor.Graph // nil if the phase has no steps
	preview *executor.Graph // nil without OnPreview

	guidance   *guidance.Plan
	startNoise [][]float32 // from a file, or nil
}

func stageOf(phase *models.Phase) Stage {
	if phase.Hires {
		return StageRefine
	}
	return StageDenoise
}

// slotOf tells apart the graphs of one stage that a job uses side by side.
func slotOf(name string, number int) string {
	if number == 0 {
		return name
	}
	return name + "/" + strconv.Itoa(number)
}

// compilePhase uses only the shapes of the embeddings.
func (p *Pipeline) compilePhase(j *job, window, index int, embeddings [][]*ggml.Tensor) (g phaseGraphs, err error) {
	phases := j.windows[window].recipe.Phases
	g = phaseGraphs{Phase: &phases[index], index: index}
	if g.Steps() == 0 {
		return g, nil
	}
	inStage := index - slices.IndexFunc(phases, func(phase models.Phase) bool { return phase.Hires == g.Hires })
	if g.Upscale != nil {
		g.upscale, err = p.compile(j, StageUpscale, executor.Spec{Slot: slotOf("upscaler", inStage)}, func() (inputs, outputs []*ggml.Tensor) {
			latent := newInput(phases[index-1].Streams[models.VideoStream].Grid...)
			return []*ggml.Tensor{latent}, []*ggml.Tensor{g.Upscale(latent)}
		})
		if err != nil {
			return g, err
		}
	}
	spec := executor.Spec{Slot: slotOf(string(g.Part), inStage*len(j.windows)+window), Diffusion: true, Reused: g.Steps() > 1}
	if j.OnPreview != nil {
		if g.preview, err = p.compilePreview(j, g.Phase, executor.Spec{Slot: "preview"}); err != nil {
			return g, err
		}
		spec.Reserved = g.preview.Memory
	}
	changes := j.changes
	if g.Hires {
		changes = slices.Concat(j.changes, j.hiresChanges)
	}
	if g.Prefill != nil {
		if g.prefill, err = p.compilePrefill(j, g.Phase, spec.Slot, embeddings[0], changes); err != nil {
			return g, err
		}
	}
	build := func() (inputs, outputs []*ggml.Tensor) {
		var prompts [2][]*ggml.Tensor // the second is the negative prompt
		for i := range embeddings {
			for _, embedding := range embeddings[i] {
				prompts[i] = append(prompts[i], newInput(embedding.Shape...))
			}
		}
		g.guidance = guidance.New(g.Guidance, j.STGBlocks, prompts[0], prompts[1], sampler.CFGPlusPlus(j.Sampler))
		step := g.NewStep(g.guidance.Passes...)
		if g.prefill != nil {
			step.Prefilled = g.prefill.results
		}
		estimates := g.Denoise(step)
		for s := range g.Streams {
			for _, pass := range estimates {
				outputs = append(outputs, pass[s])
			}
		}
		return slices.Concat(step.Latents, []*ggml.Tensor{step.Timestep}, step.Conditions, prompts[0], prompts[1]), lora.Apply(changes, outputs)
	}
	g.step, err = p.compile(j, stageOf(g.Phase), spec, build)
	if short, ok := errors.AsType[*compiler.MemoryError](err); ok && g.preview != nil { // a large decoder must then stream its weights
		beside := executor.Spec{Slot: spec.Slot + "/preview", Reserved: short.Need + short.Need/4}
		if smaller, failure := p.compilePreview(j, g.Phase, beside); failure == nil {
			g.preview, spec.Reserved = smaller, smaller.Memory
			g.step, err = p.compile(j, stageOf(g.Phase), spec, build)
		}
	}
	if err == nil && j.NoiseFile != "" && g.Start != models.Continued {
		g.startNoise, err = readNoise(j.NoiseFile, g.Phase)
	}
	return g, err
}

// prefill is a phase's Prefill, compiled. To the step's graph its results are weights, so they take 16 bits, and are
// streamed if they do not fit the device. That graph must not be loaded before they are filled.
type prefill struct {
	graph   *executor.Graph // its inputs are the conditions to attend to and the prompt's embeddings
	results []*ggml.Tensor
	filled  bool
}

func (p *Pipeline) compilePrefill(j *job, phase *models.Phase, slot string, embeddings []*ggml.Tensor, changes []lora.Change) (f *prefill, err error) {
	f = &prefill{}
	spec := executor.Spec{Slot: slot + "/prefill", Diffusion: true}
	f.graph, err = p.compile(j, stageOf(phase), spec, func() (inputs, outputs []*ggml.Tensor) {
		for _, embedding := range embeddings {
			inputs = append(inputs, newInput(embedding.Shape...))
		}
		step := phase.NewStep(models.Pass{Embeddings: inputs})
		return slices.Concat(step.Conditions, inputs), lora.Apply(changes, step.Prefilled)
	})
	if err != nil {
		return nil, err
	}
	kind := p.executor.Target(spec).MatrixType
	j.prefillBytes = 0
	for _, output := range f.graph.Outputs {
		j.prefillBytes += len(j.recipe.Phases) * kind.Bytes(output.Len())
	}
	if err := p.executor.CheckHost(p.executorJob(j), f.graph.Stage); err != nil {
		return nil, fmt.Errorf("%w. Fewer reference images, or a lower --ref-resolution, take less", err)
	}
	for _, output := range f.graph.Outputs {
		// With a name, they count by their address, so that no later job takes this step's graph for its own.
		f.results = append(f.results, ggml.Weight("prefill", kind, make([]byte, kind.Bytes(output.Len())), output.Shape...))
	}
	return f, nil
}

// runPrefill takes the step's inputs after the timestep. To the progress reports it is a part of loading.
func (p *Pipeline) runPrefill(ctx context.Context, j *job, f *prefill, constants [][]float32) error {
	onDevice := p.executorJob(j)
	err := p.executor.WithLoaded(ctx, onDevice, f.graph, nil, func() error {
		return p.executor.Run(ctx, onDevice, f.graph, executor.Call{
			Inputs: constants[:len(f.graph.Inputs)],
			Scan: func(output, at int, values []float32) {
				result := f.results[output]
				result.Type.Encode(result.Data[result.Type.Bytes(at):], values)
			},
			Receive: func(int, []float32) error { return nil },
		})
	})
	f.filled = err == nil
	return err
}

// readNoise reads the starting noise of each of a phase's streams.
func readNoise(path string, phase *models.Phase) (streams [][]float32, err error) {
	file, err := weights.Open(path)
	if err != nil {
		return nil, fault.Errorf(ErrRequest, "%w", err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for s, stream := range phase.Streams {
		name, shape := stream.Name, []int{phase.Tokens(s), stream.Channels}
		if phase.Hires {
			name += ".2"
		}
		t := file.Tensors[name]
		if t == nil || t.Type != ggml.F32 || t.Data == nil || !slices.Equal(t.Shape, shape) {
			return nil, fault.Errorf(ErrRequest, "%s is not noise for this size: it needs an F32 tensor %q of %v", path, name, shape)
		}
		streams = append(streams, slices.Clone(ggml.Reinterpret[float32](t.Data)))
	}
	return streams, nil
}

// compilePreview decodes one frame from the middle of a video, and of the latent only what that needs most: its own
// latent frame and the one before.
func (p *Pipeline) compilePreview(j *job, phase *models.Phase, spec executor.Spec) (*executor.Graph, error) {
	video, size := phase.Streams[models.VideoStream], phase.Size
	last, cells := video.Grid[0]/2, video.Tokens/video.Grid[0]
	size.Frames = 1 + (size.Frames-1)/max(video.Grid[0]-1, 1)
	return p.compile(j, stageOf(phase), spec, func() (inputs, outputs []*ggml.Tensor) {
		latent := newInput(video.Tokens, video.Channels)
		chunks := p.buildVideoDecoder(size, latent.Slice(0, max(last-1, 0)*cells, (last+1)*cells), previewChunk, true)
		chunk := chunks[len(chunks)-1]
		frame := chunk.Slice(0, chunk.Dim(0)-1, chunk.Dim(0))
		if frame.Dim(3) == 4 { // over white
			frame = frame.Slice(3, 0, 3).Shift(-1).Mul(frame.Slice(3, 3, 4)).Shift(1)
		}
		return append([]*ggml.Tensor{latent}, models.NoiseOf(chunks)...), []*ggml.Tensor{frame}
	})
}

// conditioning is what the stages before denoising have made of a job's inputs.
type conditioning struct {
	embeddings [][]*ggml.Tensor
	latents    map[encoded][]float32
	inpainting frames.Inpainting

	item, items int         // the batch item that is being denoised, and their number
	window      int         // likewise
	overlap     [][]float32 // its latents as far as the windows before it have made them
}

// phaseRun is one batch item's way through a phase.
type phaseRun struct {
	phaseGraphs
	job      *job
	window   int
	item     *denoise.Item
	executor *executor.Executor
	onDevice *executor.Job

	constants [][]float32   // the step's inputs after the timestep, until they are on the device, where they stay
	estimates [][][]float32 // of each stream and pass
	calls     int           // of the model

	// Windows, and phases that continue each other, count their steps together.
	stepsBefore, stageSteps int
	// So do a batch's items in the progress reports, if they take turns between those phases.
	reportedBefore, reportedSteps int
	done                          float64 // the fraction last reported
	previewed                     int     // steps
}

// runPhase takes a batch item through a phase.
func (p *Pipeline) runPhase(ctx context.Context, j *job, g phaseGraphs, c conditioning, item *denoise.Item) error {
	r := &phaseRun{phaseGraphs: g, job: j, window: c.window, item: item, executor: p.executor, onDevice: p.executorJob(j)}
	for i, phase := range j.recipe.Phases {
		if phase.Hires == g.Hires {
			r.stageSteps += phase.Steps()
		}
		if phase.Hires == g.Hires && i < g.index {
			r.stepsBefore += phase.Steps()
		}
	}
	hasExperts := !g.Hires && slices.ContainsFunc(j.recipe.Phases, func(phase models.Phase) bool { return phase.Start == models.Continued })
	r.stepsBefore += c.window * r.stageSteps
	r.stageSteps *= len(j.windows)
	r.reportedBefore, r.reportedSteps = r.stepsBefore, r.stageSteps
	if hasExperts && len(j.windows) == 1 {
		r.reportedBefore, r.reportedSteps = c.items*r.stepsBefore+c.item*g.Steps(), c.items*r.stageSteps
	}
	loop := denoise.Loop{
		Phase: g.Phase, InpaintMask: c.inpainting.Cells, StartNoise: g.startNoise,
		Flow: j.params.Preset.Flow(), Sampler: j.Sampler, Eta: j.Eta, StepCache: j.StepCache, Guidance: g.guidance,
		Check: r.check,
		Predict: func(step int, latents [][]float32, timestep []float32) ([][][]float32, error) {
			return r.predict(ctx, step, latents, timestep)
		},
	}
	if g.preview != nil {
		loop.Preview = func(step int, x0 []float32) error { return r.showPreview(ctx, step, x0) }
	}
	if j.OnStep != nil {
		loop.OnStep = r.showStep
	}
	if j.CustomSampler != nil {
		loop.CustomSampler = func(step denoise.SamplerStep) error { return j.CustomSampler(SamplerStep(step)) }
	}
	for i, condition := range g.Conditions {
		key := j.windows[c.window].conditions[g.index][i]
		latent := c.latents[key]
		if key.Input == overlapInput && !p.spec.Timing.EncodesOverlap {
			latent = c.overlap[key.stream][:key.tokens*g.Streams[key.stream].Channels]
		}
		loop.Conditions = append(loop.Conditions, latent)
		if condition.Use == models.Attend {
			r.constants = append(r.constants, item.Noised(latent, condition))
		}
	}
	if g.step == nil {
		_, err := loop.Run(item)
		return err
	}
	for _, embedding := range slices.Concat(c.embeddings...) {
		r.constants = append(r.constants, ggml.Reinterpret[float32](embedding.Data))
	}
	if g.prefill != nil && !g.prefill.filled {
		if err := p.runPrefill(ctx, j, g.prefill, r.constants); err != nil {
			return err
		}
	}
	r.estimates = make([][][]float32, len(g.Streams))
	for i, output := range g.step.Outputs {
		stream := i / len(g.guidance.Passes)
		r.estimates[stream] = append(r.estimates[stream], make([]float32, output.Len()))
	}

	part := p.partOf(j, c.window, len(j.windows))
	if hasExperts { // only the first says that it is loading
		part = p.partOf(j, r.reportedBefore, r.reportedSteps)
	}
	return p.executor.WithLoaded(ctx, part, g.step, g.preview, func() error {
		skipped, err := loop.Run(item)
		if err != nil {
			return err
		}
		r.report(g.Steps(), 0)
		if j.StepCache > 0 {
			j.noticef("the step cache saved %d of the model's runs in %d steps", skipped, g.Steps())
		}
		return nil
	})
}

// report never goes back, though a sampler may run the model twice in a step.
func (r *phaseRun) report(step int, fraction float64) {
	step += r.reportedBefore
	r.done = max(r.done, (float64(step)+fraction)/float64(r.reportedSteps))
	r.job.report(Progress{Stage: stageOf(r.Phase), Step: step, Steps: r.reportedSteps, Fraction: r.done})
}

func (r *phaseRun) predict(ctx context.Context, step int, latents [][]float32, timestep []float32) ([][][]float32, error) {
	r.report(step, 0)
	inputs := slices.Concat(latents, [][]float32{timestep}, r.constants)
	r.constants = nil
	r.calls++
	passes := len(r.guidance.Passes)
	err := r.executor.Run(ctx, r.onDevice, r.step, executor.Call{
		Inputs:    inputs,
		AllowsNaN: true, // check looks at each stream by itself
		Scan:      func(i, at int, values []float32) { copy(r.estimates[i/passes][i%passes][at:], values) },
		Receive:   func(int, []float32) error { return nil },
		Progress:  func(fraction float64) { r.report(step, fraction) },
	})
	return r.estimates, err
}

func (r *phaseRun) check(stream int, x0 []float32) error {
	j := r.job
	if err := executor.CheckFinite(r.step.Stage, x0); err != nil {
		if stream != models.AudioStream || j.NoFrames {
			return err
		}
		clear(x0) // the video attends to the audio latent, so that has to stay finite for the video to finish
		r.item.AudioLost = r.item.AudioLost || (!j.keepsAudio() && !r.KeepsAudio)
		j.noticef("the model's estimate of the audio is not finite; the video goes on without it")
	}
	if r.window == 0 && r.index == 0 && r.calls == 1 {
		j.Trace.add("x0."+r.Streams[stream].Name, x0, []int{r.Tokens(stream), r.Streams[stream].Channels}, nil)
	}
	return nil
}

func (r *phaseRun) showStep(step int, sigmas []float64, latents, x0 [][]float32) (changed [][]float32, err error) {
	shown := Step{
		Stage: stageOf(r.Phase), Seed: r.item.Seed(), Step: r.stepsBefore + step + 1, Steps: r.stageSteps,
		Sigmas: sigmas, Latents: tensorsOf(r.Streams, latents), Denoised: tensorsOf(r.Streams, x0),
	}
	err = r.job.OnStep(shown)
	for _, latent := range shown.Latents {
		changed = append(changed, latent.Values)
	}
	return changed, err
}

func (r *phaseRun) showPreview(ctx context.Context, step int, x0 []float32) error {
	if step+1 < r.previewed+cmp.Or(r.job.PreviewInterval, 1) {
		return nil
	}
	r.previewed = step + 1
	frame := r.preview.Outputs[0]
	noise, err := drawDecoderNoise(r.preview, "", r.job.Seed)
	if err != nil {
		return err
	}
	return r.executor.Run(ctx, r.onDevice, r.preview, executor.Call{
		Inputs: append([][]float32{x0[:r.preview.Inputs[0].Len()]}, noise...),
		Receive: func(_ int, values []float32) error {
			return r.job.OnPreview(frames.Thumbnail(values, frame.Dim(2), frame.Dim(1), previewSide))
		},
	})
}
