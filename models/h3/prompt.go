package h3

import (
	"fmt"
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

// present returns the tokens that come before the prompt for images of these sizes: a label and a vision block for
// each. spans has the start and the end of each vision block.
func (m *model) present(sizes []models.Size) (ids []int32, spans [][2]int) {
	t := m.tokenizer
	for i, size := range sizes {
		ids = append(ids, t.Encode(fmt.Sprintf("<Picture %d>: ", i+1))...)
		start := len(ids)
		pads := slices.Repeat([]int32{t.ID("<|image_pad|>")}, m.qwen.ImageTokens(size.Width, size.Height))
		ids = slices.Concat(ids, []int32{t.ID("<|vision_start|>")}, pads, []int32{t.ID("<|vision_end|>")})
		spans = append(spans, [2]int{start, len(ids)})
	}
	return ids, spans
}

func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	var sizes []models.Size
	for _, pixels := range prompt.Images {
		sizes = append(sizes, models.Size{Width: pixels.Dim(2), Height: pixels.Dim(1)})
	}
	ids, spans := m.present(sizes)
	var images []qwenvl.Image
	for i, pixels := range prompt.Images {
		images = append(images, qwenvl.Image{At: spans[i][0] + 1, Pixels: pixels})
	}
	ids = append(ids, prompt.IDs...)
	if len(ids) == 0 { // the networks need a token
		ids = []int32{m.tokenizer.ID("<|endoftext|>")}
	}
	return []*ggml.Tensor{m.transformer.refineText(m.qwen.Hidden(ids, images, encoderLayers))}
}
