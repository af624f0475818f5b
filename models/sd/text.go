package sd

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
)

func (m *model) Tokenize(prompt string) models.Tokens { return m.vocabulary.Tokenize(prompt) }

func (m *model) encoders() []*clip.Encoder {
	if m.second == nil {
		return []*clip.Encoder{m.first}
	}
	return []*clip.Encoder{m.first, m.second}
}

func (m *model) maxClipSkip() int {
	if m.second != nil {
		return min(len(m.first.Layers), len(m.second.Layers))
	}
	return len(m.first.Layers)
}

// EncodePrompt gives the text states [tokens, width], for SDXL the pooled prompt, and then the tables of project: the
// UNet's, and any ControlNet's.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	var chunks, pooled []*ggml.Tensor
	for at := 0; at < len(prompt.IDs); at += clip.ChunkLength {
		states, summary := m.encodeChunk(prompt.IDs[at:][:clip.ChunkLength], prompt.Learned, prompt.ClipSkip)
		chunks = append(chunks, clip.Weigh(states, prompt.Weights[at:][:clip.ChunkLength]))
		if at == 0 && summary != nil {
			pooled = append(pooled, summary)
		}
	}
	embeddings := append([]*ggml.Tensor{ggml.Concat(0, chunks...)}, pooled...)
	if m.training.zerosEmpty && prompt.Negative && clip.EndOf(prompt.IDs) == 1 {
		for i, t := range embeddings {
			embeddings[i] = ggml.Const(make([]float32, t.Len()), t.Shape...)
		}
	}
	tables := project(m.unet.levels(), embeddings[0])
	if m.control != nil {
		tables = append(tables, project(m.control.levels(), embeddings[0])...)
	}
	return slices.Concat(embeddings, tables)
}

func pooledOf(embeddings []*ggml.Tensor) *ggml.Tensor { return embeddings[1] }

// promptsOf gives the cross-attention keys and values of the UNet and of the ControlNet.
func (m *model) promptsOf(passes []models.Pass) (unet, control *crossAttentionCache) {
	first := 1
	if m.version == xl {
		first = 2
	}
	end := first + len(tableWidths(m.unet.levels()))
	var own, others [][]*ggml.Tensor
	for _, pass := range passes {
		own, others = append(own, pass.Embeddings[first:end]), append(others, pass.Embeddings[end:])
	}
	return newPrompts(own), newPrompts(others)
}

// encodeChunk takes SD 1's states from the last layer, and the others' from the one before, unless skip says.
func (m *model) encodeChunk(ids []int32, learned []*ggml.Tensor, skip int) (states, pooled *ggml.Tensor) {
	if learned == nil {
		learned = make([]*ggml.Tensor, 2)
	}
	pick := func(all []*ggml.Tensor, skip int) *ggml.Tensor { return all[len(all)-skip] }
	switch m.version {
	case v1:
		return m.first.Norm.Forward(pick(m.first.StatesWith(ids, learned[0]), cmp.Or(skip, 1))), nil
	case v2:
		cut := len(m.first.Layers) % 2 // many files leave out the last of the 24 layers
		return m.first.Norm.Forward(pick(m.first.StatesWith(clip.PadWithZeros(ids), learned[0]), max(1, cmp.Or(skip, 2)-cut))), nil
	}
	skip, second := cmp.Or(skip, 2), m.second.StatesWith(clip.PadWithZeros(ids), learned[1])
	first := m.first.StatesWith(ids, learned[0])
	return ggml.Concat(1, pick(first, skip), pick(second, skip)), m.second.Pool(pick(second, 1), clip.EndOf(ids))
}
