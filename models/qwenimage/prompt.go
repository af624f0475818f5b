package qwenimage

import (
	"cmp"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/weights"
)

// template makes a prompt the user's turn of a chat, after any images.
type template struct {
	system string
	// skipped is the number of first tokens that the diffusion model does not see. 0 stands for the system's turn.
	skipped   int
	maxTokens int    // from the prompt's first on
	blank     string // stands for an empty prompt
}

// The system prompts are those that the models were trained with.
var (
	comprehend = template{system: "Comprehend and analyze the provided prompt.", maxTokens: 4096, blank: " "}
	describe   = template{
		system:  "Describe the image by detailing the color, shape, size, texture, quantity, text, spatial relationships of the objects and background:",
		skipped: 34, maxTokens: 1024,
	}
	instruct = template{
		system: "Describe the key features of the input image (color, shape, size, texture, objects, background), then explain how " +
			"the user's text instruction should alter or modify the image. Generate a new image that meets the user's requirements " +
			"while maintaining consistency with the original input where appropriate.",
		skipped: 64, maxTokens: 1024,
	}
)

// shown is an image in a prompt.
type shown struct {
	label  string // the text before it
	tokens int
}

// chat is a filled template.
type chat struct {
	models.Tokens
	skipped int
	starts  []int // of each image's run of tokens
}

func (p template) fill(t *tokenizer.BPE, images []shown, prompt string) (c chat) {
	system := "<|im_start|>system\n" + p.system + "<|im_end|>\n"
	c.Text, c.skipped = prompt, cmp.Or(p.skipped, len(t.Encode(system)))
	before := system + "<|im_start|>user\n"
	for _, image := range images {
		c.IDs = append(c.IDs, t.Encode(before+image.label+"<|vision_start|>")...)
		c.starts = append(c.starts, len(c.IDs))
		c.IDs = append(c.IDs, slices.Repeat([]int32{t.ID("<|image_pad|>")}, image.tokens)...)
		before = "<|vision_end|>"
	}
	limit := len(c.IDs) + len(t.Encode(before)) + p.maxTokens
	c.IDs = append(c.IDs, t.Encode(before+cmp.Or(prompt, p.blank)+"<|im_end|>\n<|im_start|>assistant\n")...)
	c.IDs, c.Dropped = c.IDs[:min(len(c.IDs), limit)], max(len(c.IDs)-limit, 0)
	return c
}

func (c chat) images(prompt models.Prompt) (images []qwenvl.Image) {
	for i, pixels := range prompt.Images {
		images = append(images, qwenvl.Image{At: c.starts[i], Pixels: pixels})
	}
	return images
}

func tokenizeWith(p template) func(*weights.Set, string) ([]int32, error) {
	return func(vocabulary *weights.Set, prompt string) ([]int32, error) {
		t, err := qwenvl.Tokenizer(vocabulary)
		if err != nil {
			return nil, err
		}
		return p.fill(t, nil, prompt).IDs, nil
	}
}
