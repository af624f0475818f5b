package sd

import (
	"cmp"
	"slices"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
)

func (m *model) Tokenize(prompt string) models.Tokens { return m.vocabulary.Tokenize(prompt) }

func (m *model) maxClipSkip() int {
	if m.second != nil {
		return min(len(m.first.Layers), len(m.second.Layers))
	}
	return len(m.first.Layers)
}

// EncodePrompt gives the text states [tokens, width], for SDXL the pooled prompt, and then the tables of unet.project.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	var chunks, pooled []*ggml.Tensor
	for at := 0; at < len(prompt.IDs); at += clip.ChunkLength {
		states, summary := m.encodeChunk(prompt.IDs[at:][:clip.ChunkLength], prompt.ClipSkip)
		chunks = append(chunks, clip.Weigh(states, prompt.Weights[at:][:clip.ChunkLength]))
		if at == 0 && summary != nil {
			pooled = append(pooled, summary)
		}
	}
	embeddings := append([]*ggml.Tensor{ggml.Concat(0, chunks...)}, pooled...)
	if m.version == xl && prompt.Negative && clip.EndOf(prompt.IDs) == 1 { // it was trained with zeros for no prompt
		for i, t := range embeddings {
			embeddings[i] = ggml.Const(make([]float32, t.Len()), t.Shape...)
		}
	}
	return slices.Concat(embeddings, m.unet.project(embeddings[0]))
}

func pooledOf(embeddings []*ggml.Tensor) *ggml.Tensor { return embeddings[1] }

func (m *model) tablesOf(embeddings []*ggml.Tensor) []*ggml.Tensor {
	if m.version == xl {
		return embeddings[2:]
	}
	return embeddings[1:]
}

// encodeChunk takes SD 1's states from the last layer, and the others' from the one before, unless skip says.
func (m *model) encodeChunk(ids []int32, skip int) (states, pooled *ggml.Tensor) {
	pick := func(all []*ggml.Tensor, skip int) *ggml.Tensor { return all[len(all)-skip] }
	switch m.version {
	case v1:
		return m.first.Norm.Forward(pick(m.first.States(ids), cmp.Or(skip, 1))), nil
	case v2:
		cut := len(m.first.Layers) % 2 // many files leave out the last of the 24 layers
		return m.first.Norm.Forward(pick(m.first.States(clip.PadWithZeros(ids)), max(1, cmp.Or(skip, 2)-cut))), nil
	}
	skip, second := cmp.Or(skip, 2), m.second.States(clip.PadWithZeros(ids))
	return ggml.Concat(1, pick(m.first.States(ids), skip), pick(second, skip)), m.second.Pool(pick(second, 1), clip.EndOf(ids))
}
