package h3

import (
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/encoders/tokenizer"
)

const (
	encoderLayers = 50   // the model reads Qwen3-VL's state after so many
	maxTokens     = 8192 // the model has no limit of its own
)

// extraTokens follow Qwen's last token in this order. The maker's tokenizer lists them without ids.
var (
	extraTokens = strings.Fields("<d> </d> <|cutoff|> <|lyrics_start|> <|lyrics_end|> <|caption_start|> <|caption_end|>")
	extraToken  = regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(strings.Join(extraTokens, " ")), " ", "|"))
)

func (m *model) Tokenize(prompt string) models.Tokens { return tokenize(m.tokenizer, prompt) }

// tokenize adds no template, start token or padding.
func tokenize(t *tokenizer.BPE, prompt string) models.Tokens {
	var ids []int32
	at := 0
	if last := t.ID("</think>"); last >= 0 && t.ID(extraTokens[0]) < 0 {
		for _, found := range extraToken.FindAllStringIndex(prompt, -1) {
			ids = append(ids, t.Encode(prompt[at:found[0]])...)
			ids = append(ids, last+1+int32(slices.Index(extraTokens, prompt[found[0]:found[1]])))
			at = found[1]
		}
	}
	ids = append(ids, t.Encode(prompt[at:])...)
	return models.Tokens{IDs: ids[:min(len(ids), maxTokens)], Dropped: max(0, len(ids)-maxTokens)}
}

// presentation is what comes before a prompt: a label for each input, and vision blocks for its pixels.
type presentation struct {
	ids    []int32
	spans  [][2]int // the start and the end of each vision block
	frames []int    // that each shows: an image, or two frames of a video
}

func (m *model) addLabel(p *presentation, label string) {
	p.ids = append(p.ids, m.tokenizer.Encode(label)...)
}

func (m *model) addVisionBlock(p *presentation, size models.Size, frames int) {
	t, start, pad := m.tokenizer, len(p.ids), "<|image_pad|>"
	if frames > 1 {
		pad = "<|video_pad|>"
	}
	pads := slices.Repeat([]int32{t.ID(pad)}, m.qwen.ImageTokens(size.Width, size.Height))
	p.ids = slices.Concat(p.ids, []int32{t.ID("<|vision_start|>")}, pads, []int32{t.ID("<|vision_end|>")})
	p.spans, p.frames = append(p.spans, [2]int{start, len(p.ids)}), append(p.frames, frames)
}

// EncodePrompt is for text alone. A recipe with inputs has its own.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	return m.encodePrompt(presentation{}, prompt)
}

// encodePrompt adds, to embeddings that show frames, those of the text alone for any later windows.
func (c *conditioning) encodePrompt(prompt models.Prompt) []*ggml.Tensor {
	embeddings := c.model.encodePrompt(c.presentation, prompt)
	if all := embeddings[0]; c.showsFrames {
		embeddings = append(embeddings, all.Slice(0, min(len(c.presentation.ids), all.Dim(0)-1), all.Dim(0)))
	}
	return embeddings
}

func (c *conditioning) embeddingsOf(pass models.Pass) *ggml.Tensor {
	if c.later {
		return pass.Embeddings[len(pass.Embeddings)-1]
	}
	return pass.Embeddings[0]
}

func (m *model) encodePrompt(before presentation, prompt models.Prompt) []*ggml.Tensor {
	var images []qwenvl.Image
	rest := prompt.Images
	for i, frames := range before.frames {
		images = append(images, qwenvl.Image{At: before.spans[i][0] + 1, Pixels: ggml.Concat(0, rest[:frames]...)})
		rest = rest[frames:]
	}
	ids := slices.Concat(before.ids, prompt.IDs)
	if len(ids) == 0 { // the networks need a token
		ids = []int32{m.tokenizer.ID("<|endoftext|>")}
	}
	return []*ggml.Tensor{m.transformer.refineText(m.qwen.Hidden(ids, images, encoderLayers))}
}
