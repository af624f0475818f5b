package pipeline

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/pipeline/internal/executor"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Encoding is a request's prompt embeddings. It depends on the LoRAs and on the References, but not on size or seed,
// and can be used any number of times with the pipeline that made it.
type Encoding struct {
	pipeline   *Pipeline
	embeddings [][]*ggml.Tensor // of the prompt, then of the negative prompt if guidance needs it

	custom bool // it is from NewEncoding, and has none of the fields below

	// What it was made from.
	prompt, negativePrompt string
	form                   string // the recipe's PromptForm
	clipSkip               int
	loraFolder             string
	loras                  []weightedPath // those of the prompt's tags too, and the textual inversions
	images                 [sha256.Size]byte
}

type weightedPath struct {
	path   string
	weight float64
}

// Embeddings gives copies of the tensors that the diffusion model takes, most of them [tokens, channels]. Their number
// and meaning are the family's. negative is nil unless the request's guidance needed it.
func (e *Encoding) Embeddings() (prompt, negative []Tensor) {
	if e == nil {
		return nil, nil
	}
	var both [2][]Tensor
	for i, embeddings := range e.embeddings {
		for _, t := range embeddings {
			both[i] = append(both[i], Tensor{slices.Clone(t.Shape), slices.Clone(ggml.Reinterpret[float32](t.Data))})
		}
	}
	return both[0], both[1]
}

// NewEncoding is the inverse of Encoding.Embeddings, and copies the values. negative may be nil if no CFG is used. A
// request with such an encoding takes it as it is, whatever its prompts, LoRAs and references, and refuses it before any
// work if the shapes do not suit the model.
func (p *Pipeline) NewEncoding(prompt, negative []Tensor) (*Encoding, error) {
	if !p.opened() {
		return nil, ErrClosed
	}
	if len(prompt) == 0 {
		return nil, fault.Errorf(ErrRequest, "the prompt has no embeddings")
	}
	e := &Encoding{pipeline: p, custom: true}
	for _, given := range [][]Tensor{prompt, negative} {
		var embeddings []*ggml.Tensor
		for _, t := range given {
			if err := t.check(); err != nil {
				return nil, err
			}
			embeddings = append(embeddings, ggml.Const(slices.Clone(t.Values), slices.Clone(t.Shape)...))
		}
		if embeddings != nil {
			e.embeddings = append(e.embeddings, embeddings)
		}
	}
	return e, nil
}

// checkShapes compares a program's own embeddings with the empty prompt's, and tries them in the job's first network.
func (e *Encoding) checkShapes(p *Pipeline, j *job) error {
	var least []*ggml.Tensor
	err := p.files.Build(func() {
		least = j.recipe.PromptEncoder(p.model)(models.Prompt{Tokens: p.model.Tokenize(""), Images: j.promptImageInputs()})
	})
	if err != nil {
		return err
	}
	fits := func(got, least *ggml.Tensor) bool {
		return len(got.Shape) == len(least.Shape) && got.Dim(-1) == least.Dim(-1) && got.Len() >= least.Len()
	}
	var passes []models.Pass
	for _, embeddings := range e.embeddings {
		if !slices.EqualFunc(embeddings, least, fits) {
			return fault.Errorf(ErrRequest, "the embeddings are %v; this model takes %v, perhaps with more tokens", shapesOf(embeddings), shapesOf(least))
		}
		passes = append(passes, models.Pass{Embeddings: embeddings})
	}
	phase := j.recipe.Phases[0]
	if err := ggml.Build(func() { phase.Denoise(phase.NewStep(passes...)) }); err != nil {
		return fault.Errorf(ErrRequest, "the embeddings do not fit the model (%w); it takes such shapes as %v", err, shapesOf(least))
	}
	return nil
}

func shapesOf(tensors []*ggml.Tensor) (shapes [][]int) {
	for _, t := range tensors {
		shapes = append(shapes, t.Shape)
	}
	return shapes
}

func (j *job) promptImageInputs() (images []*ggml.Tensor) {
	for _, excerpt := range j.recipe.PromptImages {
		images = append(images, newInput(1, excerpt.Size.Height, excerpt.Size.Width, 3))
	}
	return images
}

// EncodePrompt runs the text stage.
func (p *Pipeline) EncodePrompt(ctx context.Context, request Request) (*Encoding, error) {
	encodings, err := p.EncodePrompts(ctx, []Request{request})
	if err != nil {
		return nil, err
	}
	return encodings[0], nil
}

// EncodePrompts runs the text stage for several requests while the text encoder is on the device, and reports to the
// first one's Progress. For LTX-2.3 each distinct prompt takes 24 MiB of the host's memory.
func (p *Pipeline) EncodePrompts(ctx context.Context, requests []Request) (_ []*Encoding, err error) {
	if len(requests) == 0 {
		return nil, nil
	}
	jobs := make([]*job, len(requests))
	for i, r := range requests {
		r.Hires, r.Encoding = nil, nil
		if jobs[i], err = p.resolve(r); err != nil {
			return nil, err
		}
	}
	return withResolved(ctx, p, jobs, func() ([]*Encoding, error) {
		text, err := p.compileText(jobs...)
		if err != nil {
			return nil, err
		}
		return p.encodeText(ctx, text)
	})
}

// textGraph has all prompts of some jobs, each only once. Its inputs are the jobs' prompt images.
type textGraph struct {
	graph *executor.Graph

	jobs    []*job
	prompts [][][2]int // for each job, the first and the end output of its prompt and of its negative prompt
}

// embeddingsOf picks a job's embeddings from tensors that match the outputs.
func (t textGraph) embeddingsOf(job int, tensors []*ggml.Tensor) (embeddings [][]*ggml.Tensor) {
	for _, own := range t.prompts[job] {
		embeddings = append(embeddings, tensors[own[0]:own[1]])
	}
	return embeddings
}

func (p *Pipeline) compileText(jobs ...*job) (t textGraph, err error) {
	type promptKey struct {
		text, form string
		negative   bool
		clipSkip   int
		own        *job // if its LoRAs, inversions or images change the embeddings
	}
	outputsOf := map[promptKey][2]int{}
	t.jobs, t.prompts = jobs, make([][][2]int, len(jobs))
	spec := executor.Spec{OnePass: len(jobs) == 1 && len(jobs[0].promptTexts()) == 1 && len(jobs[0].recipe.PromptImages) == 0}
	t.graph, err = p.compile(jobs[0], StageText, spec, func() (inputs, outputs []*ggml.Tensor) {
		for n, j := range jobs {
			images := j.promptImageInputs()
			inputs = append(inputs, images...)
			for i, text := range j.promptTexts() {
				prompt := models.Prompt{Tokens: p.tokenize(j, text), Images: images, Negative: i > 0, ClipSkip: j.ClipSkip}
				if !prompt.Negative {
					j.Trace.addTokens(prompt.IDs)
				}
				key := promptKey{text: text, form: j.recipe.PromptForm, negative: prompt.Negative, clipSkip: j.ClipSkip}
				if j.changes != nil || j.inversions != nil || images != nil {
					key.own = j
				}
				if _, ok := outputsOf[key]; !ok {
					embeddings := lora.Apply(j.changes, j.recipe.PromptEncoder(p.model)(prompt))
					outputsOf[key] = [2]int{len(outputs), len(outputs) + len(embeddings)}
					outputs = append(outputs, embeddings...)
				}
				t.prompts[n] = append(t.prompts[n], outputsOf[key])
			}
		}
		return inputs, outputs
	})
	return t, err
}

// promptTexts has the prompt, and the negative prompt if guidance needs it.
func (j *job) promptTexts() []string {
	if j.needsNegative(j.windows) {
		return []string{j.text, *j.NegativePrompt}
	}
	return []string{j.text}
}

func (p *Pipeline) tokenize(j *job, text string) models.Tokens {
	var tokens models.Tokens
	if j.inversions != nil {
		tokens = p.model.(models.Inverter).TokenizeWith(text, j.inversions)
	} else {
		tokens = p.model.Tokenize(text)
	}
	if tokens.Dropped > 0 {
		j.noticef("a prompt is longer than the model's %d tokens; its last %d are left out", len(tokens.IDs), tokens.Dropped)
	}
	return tokens
}

// openInversions reads the job's textual inversions, and tells of those that are given or mentioned in vain.
func (p *Pipeline) openInversions(j *job) error {
	var names []string
	prompts := j.text + "\n" + *j.NegativePrompt
	for _, path := range j.Embeddings {
		set, err := p.openExtra(j, path)
		if err != nil {
			return fault.InFile(path, err)
		}
		inversion, err := p.model.(models.Inverter).ReadInversion(set)
		if err != nil {
			return fault.InFile(path, fault.Errorf(ErrModel, "%s: %w; use a textual inversion that was trained for this model", set.Path, err))
		}
		if slices.Collect(models.Mentions(prompts, inversion.Names)) == nil {
			j.noticef("the textual inversion %s has no effect unless a prompt has that name", inversion.Names[0])
		}
		j.inversions, names = append(j.inversions, inversion), append(names, inversion.Names...)
	}
	unknown := strings.Count(prompts, models.InversionPrefix)
	for m := range models.Mentions(prompts, names) {
		unknown -= strings.Count(prompts[m.Start:m.End], models.InversionPrefix)
	}
	if unknown > 0 && p.spec.Has(models.TextualInversion) {
		j.noticef("a prompt has %q before no textual inversion's name, so that is plain text; give their folder with --embd-dir", models.InversionPrefix)
	}
	return nil
}

// encodeText gives each job's encoding.
func (p *Pipeline) encodeText(ctx context.Context, t textGraph) (encodings []*Encoding, err error) {
	var images [][]float32
	for _, j := range t.jobs {
		images = append(images, j.promptImages...)
	}
	outputs, err := p.compute(ctx, t.jobs[0], t.graph, images)
	if err != nil {
		return nil, err
	}
	tensors := make([]*ggml.Tensor, len(outputs))
	for i, values := range outputs {
		tensors[i] = ggml.Const(values, t.graph.Outputs[i].Shape...)
	}
	for n, j := range t.jobs {
		e := &Encoding{
			pipeline: p, embeddings: t.embeddingsOf(n, tensors),
			prompt: j.Prompt, negativePrompt: *j.NegativePrompt, clipSkip: j.ClipSkip, form: j.recipe.PromptForm,
			loraFolder: j.LoRAFolder, loras: j.weightedLoRAs(), images: j.promptImagesHash(),
		}
		streams := j.recipe.Phases[0].Streams
		for s, embedding := range e.embeddings[0][:min(len(e.embeddings[0]), len(streams))] {
			j.Trace.add("context."+streams[s].Name, ggml.Reinterpret[float32](embedding.Data), embedding.Shape, nil)
		}
		encodings = append(encodings, e)
	}
	return encodings, nil
}

func (j *job) weightedLoRAs() (all []weightedPath) {
	for _, l := range slices.Concat(j.LoRAs, j.tagged) {
		all = append(all, weightedPath{l.Path, l.weight()})
	}
	for _, path := range j.Embeddings {
		all = append(all, weightedPath{path, 1})
	}
	return all
}

func (j *job) promptImagesHash() [sha256.Size]byte {
	data := ggml.Reinterpret[byte](slices.Concat(j.promptImages...))
	for _, in := range j.inputs {
		if in.isReference() { // a prompt may list references of which it sees no pixels
			data = fmt.Append(data, in.Role, in.HasAudio)
		}
	}
	for _, image := range j.recipe.PromptImages { // one color has the same values in any shape
		data = fmt.Append(data, image.Size)
	}
	return sha256.Sum256(data)
}

func (e *Encoding) check(p *Pipeline, j *job) error {
	switch {
	case e.pipeline != p:
		return fault.Errorf(ErrRequest, "the encoding is not from this pipeline; call EncodePrompt")
	case j.needsNegative(j.windows) && len(e.embeddings) == 1:
		return fault.Errorf(ErrRequest, "the encoding has no negative prompt; call EncodePrompt with this CFG scale")
	case e.custom:
		return e.checkShapes(p, j)
	}
	return nil
}

// adoptEncoding gives a request the prompts and the CLIP skip that its encoding stands for, so that the result's
// settings are those that made it. A prompt of the request's own keeps only its LoRA tags.
func (p *Pipeline) adoptEncoding(j *job) error {
	e := j.Encoding
	if e == nil || e.custom || e.pipeline != p { // check refuses the last
		return nil
	}
	j.NegativePrompt, j.ClipSkip = new(e.negativePrompt), e.clipSkip
	if j.Prompt == "" {
		j.Prompt, j.LoRAFolder = e.prompt, e.loraFolder
	}
	text := settings.WithoutTags(e.prompt)
	if settings.WithoutTags(j.Prompt) != text {
		j.noticef("the request's encoding is of another prompt, and the result follows the encoding")
		j.Prompt = text + strings.Join(settings.Tags(j.Prompt), "")
	}
	return nil
}

// dropStaleEncoding has the prompts encoded again if the job has other LoRAs or prompt images than its encoding was
// made with. The result would otherwise be a mix of both.
func (p *Pipeline) dropStaleEncoding(j *job) {
	switch e := j.Encoding; {
	case e == nil || e.custom || e.pipeline != p:
	case !slices.Equal(e.loras, j.weightedLoRAs()):
		j.noticef("the request's encoding was made with other LoRAs or textual inversions, so its prompts are encoded again")
		j.Encoding = nil
	case e.images != j.promptImagesHash():
		j.noticef("the request's encoding was made with other reference images, so its prompts are encoded again")
		j.Encoding = nil
	case e.form != j.recipe.PromptForm:
		j.noticef("the request's encoding was made with another preset, so its prompts are encoded again")
		j.Encoding = nil
	}
}
