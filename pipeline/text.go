package pipeline

import (
	"context"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/pipeline/internal/guidance"
)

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
	return withJobs(ctx, p, jobs, func() ([]*Encoding, error) {
		text, err := p.planText(jobs...)
		if err != nil {
			return nil, err
		}
		return p.encodeText(ctx, text)
	})
}

// textGraph has all prompts of some jobs, each only once.
type textGraph struct {
	*graph
	jobs    []*job
	prompts [][]int // for each job, the first output of its prompt and of its negative prompt
	each    int     // outputs
}

// contextsOf picks a job's contexts from tensors that match the outputs.
func (t textGraph) contextsOf(job int, tensors []*ggml.Tensor) (contexts [][]*ggml.Tensor) {
	for _, first := range t.prompts[job] {
		contexts = append(contexts, tensors[first:][:t.each])
	}
	return contexts
}

func (p *Pipeline) planText(jobs ...*job) (t textGraph, err error) {
	type prompt struct {
		text     string
		negative bool
		clipSkip int
		changed  *job // by its LoRAs
	}
	known := map[prompt]int{}
	t.jobs, t.prompts = jobs, make([][]int, len(jobs))
	t.graph, err = p.compile(jobs[0], stageSpec{stage: StageText, precision: p.precision}, func(g *graph) {
		for n, j := range jobs {
			texts, changes := []string{j.text}, j.rounds[0].changes
			if guidance.NeedsNegative(j.rounds[0].guidance) {
				texts = append(texts, *j.NegativePrompt)
			}
			for i, text := range texts {
				key, tokens := prompt{text: text, negative: i > 0, clipSkip: j.ClipSkip}, p.model.Tokenize(text)
				if tokens.Dropped > 0 {
					j.noticef("a prompt is longer than the model's %d tokens; its last %d are left out", len(tokens.IDs), tokens.Dropped)
				}
				if tokens.Negative = key.negative; !key.negative {
					j.Trace.addTokens(tokens.IDs)
				}
				if changes != nil {
					key.changed = j
				}
				if _, ok := known[key]; !ok {
					context := lora.Apply(changes, p.model.Encode(tokens, j.ClipSkip))
					known[key], t.each, g.outputs = len(g.outputs), len(context), append(g.outputs, context...)
				}
				t.prompts[n] = append(t.prompts[n], known[key])
			}
		}
	})
	return t, err
}

func (p *Pipeline) encodeText(ctx context.Context, t textGraph) (encodings []*Encoding, err error) {
	contexts := make([]*ggml.Tensor, len(t.outputs))
	err = p.runOnce(ctx, t.jobs[0], t.graph, nil, func(i int, values []float32) error {
		contexts[i] = ggml.Const(slices.Clone(values), t.outputs[i].Shape...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for n, j := range t.jobs {
		e := p.newEncoding(j, t.contextsOf(n, contexts))
		for s, stream := range j.rounds[0].streams {
			j.Trace.add("context."+stream.Name, ggml.Reinterpret[float32](e.contexts[0][s].Data), e.contexts[0][s].Shape, nil)
		}
		encodings = append(encodings, e)
	}
	return encodings, nil
}
