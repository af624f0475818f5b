package pipeline

import (
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/pipeline/internal/guidance"
	"github.com/reel/reel/pipeline/internal/settings"
)

// Encoding is a request's prompts as the diffusion model takes them. It depends on the LoRAs, but not on size or
// seed, and can be used any number of times with the pipeline that made it.
type Encoding struct {
	pipeline *Pipeline
	contexts [][]*ggml.Tensor // of the prompt, then of the negative prompt if guidance needs it

	// What it was made from.
	prompt, negativePrompt string
	clipSkip               int
	loraFolder             string
	loras                  []weightedPath // those of the prompt's tags too
}

type weightedPath struct {
	path   string
	weight float64
}

func (p *Pipeline) newEncoding(j *job, contexts [][]*ggml.Tensor) *Encoding {
	return &Encoding{
		pipeline: p, contexts: contexts,
		prompt: j.Prompt, negativePrompt: *j.NegativePrompt, clipSkip: j.ClipSkip, loraFolder: j.LoRAFolder, loras: j.weightedLoRAs(),
	}
}

func (j *job) weightedLoRAs() (all []weightedPath) {
	for _, l := range slices.Concat(j.LoRAs, j.tagged) {
		all = append(all, weightedPath{l.Path, l.weight()})
	}
	return all
}

func (e *Encoding) check(p *Pipeline, j *job) error {
	switch {
	case e == nil || e.pipeline != p:
		return fault.Errorf(ErrRequest, "the encoding is not from this pipeline; call EncodePrompt")
	case guidance.NeedsNegative(j.rounds[0].guidance) && len(e.contexts) == 1:
		return fault.Errorf(ErrRequest, "the encoding has no negative prompt; call EncodePrompt with this CFG scale")
	}
	return nil
}

// adoptEncoding gives a request the prompts and the CLIP skip that its encoding stands for, so that the result's
// settings are those that made it. A prompt of the request's own keeps only its LoRA tags.
func (p *Pipeline) adoptEncoding(j *job) error {
	e := j.Encoding
	if e == nil || e.pipeline != p { // check refuses the second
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

// dropStaleEncoding has the prompts encoded again if the request has other LoRAs than its encoding was made with.
// The text stage runs part of the diffusion model, so the result would be a mix of both.
func (p *Pipeline) dropStaleEncoding(j *job) error {
	if e := j.Encoding; e != nil && e.pipeline == p && !slices.Equal(e.loras, j.weightedLoRAs()) {
		j.noticef("the request's encoding was made with other LoRAs, so its prompts are encoded again")
		j.Encoding = nil
	}
	return nil
}
