package qwenimage

import (
	"fmt"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
)

type model21 struct {
	common
	qwen        *qwenvl.Model
	transformer transformer
	// turboShifting applies to the turbo preset's sigmas. Only a folder's may change them.
	turboShifting shifting
}

func (*model21) Spec() models.Spec {
	s := spec()
	s.MaxReferences = 10
	return s
}

func (m *model21) Lacks(part models.Part) bool {
	return part == qwenvl.VisionPart && !m.qwen.HasVision()
}

func (m *model21) Tokenize(prompt string) models.Tokens {
	return comprehend.fill(m.tokenizer, nil, prompt).Tokens
}

// chatWith labels references of these sizes as the prompt may name them.
func (m *model21) chatWith(sizes []models.Size, prompt string) (chat, []shown) {
	images := make([]shown, len(sizes))
	for i, size := range sizes {
		images[i] = shown{fmt.Sprintf(" <image%d>", i+1), m.qwen.ImageTokens(size.Width, size.Height)}
	}
	if len(images) > 0 {
		images[0].label = strings.TrimSpace(images[0].label)
	}
	return comprehend.fill(m.tokenizer, images, prompt), images
}

// textRuns has the first and the end token of the text before each image, and of that after the last.
func textRuns(c chat, images []shown) (runs [][2]int) {
	first := c.skipped
	for i, image := range images {
		runs = append(runs, [2]int{first, c.starts[i]})
		first = c.starts[i] + image.tokens
	}
	return append(runs, [2]int{first, len(c.IDs)})
}

// EncodePrompt gives the tokens after the last reference. If there are any references, it then gives all the text before
// those. The references' own states are not needed, since their latents take their places.
func (m *model21) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	var sizes []models.Size
	for _, pixels := range prompt.Images {
		sizes = append(sizes, models.Size{Width: pixels.Dim(2), Height: pixels.Dim(1)})
	}
	c, images := m.chatWith(sizes, prompt.Text)
	states := m.qwen.Hidden(c.IDs, c.images(prompt), m.qwen.Depth())
	var texts []*ggml.Tensor
	for _, run := range textRuns(c, images) {
		texts = append(texts, states.Slice(0, run[0], run[1]))
	}
	embeddings := []*ggml.Tensor{m.transformer.embedText(texts[len(images)])}
	if len(images) > 0 {
		embeddings = append(embeddings, m.transformer.embedText(ggml.Concat(0, texts[:len(images)]...)))
	}
	return embeddings
}

// prefixOf lays out the references and the text before each.
func (m *model21) prefixOf(references []models.Condition) (prefix layout) {
	var sizes []models.Size
	for _, reference := range references {
		sizes = append(sizes, reference.Size)
	}
	for i, run := range textRuns(m.chatWith(sizes, ""))[:len(sizes)] {
		grid := m.Grid(sizes[i])
		prefix.addText(run[1] - run[0])
		prefix.addImage(grid[1], grid[2])
	}
	return prefix
}

func (m *model21) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	references := imagemodel.References(m, inputs, func(own models.Size) models.Size { return m.ReferenceSize(own, params.ReferenceResolution) })
	if len(references) > 0 && !m.qwen.HasVision() {
		return models.Recipe{}, models.MissingPart{Part: qwenvl.VisionPart}
	}
	prefix := m.prefixOf(references)
	network := models.Phase{
		Conditions: references, Timestep: mmdit.Timestep(0), LatentFactor: onVelocity,
		Denoise: func(step models.Step) [][]*ggml.Tensor { return m.denoise(step, prefix) },
	}
	if len(references) > 0 {
		network.Prefill = func(latents, embeddings []*ggml.Tensor) []*ggml.Tensor {
			return m.transformer.prefill(prefix, embeddings[1], latents)
		}
	}
	tokens := func(size models.Size) int { return m.Streams(size)[models.VideoStream].Tokens }
	if params.Preset.Sigmas != nil {
		params.Preset.Sigmas = m.turboShifting.apply(params.Preset.Sigmas, tokens(params.Size))
	}
	shift := func(size models.Size) float64 { return m.shifting.at(tokens(size)) }
	recipe, err := imagemodel.PlanShifted(m, params, inputs, network, shift, m.shifting.Terminal)
	for _, reference := range references {
		reference.Alpha = false
		recipe.PromptImages = append(recipe.PromptImages, reference.Excerpt)
	}
	return recipe, err
}

func (m *model21) denoise(step models.Step, prefix layout) (estimates [][]*ggml.Tensor) {
	var prompts []*ggml.Tensor
	for _, pass := range step.Passes {
		prompts = append(prompts, pass.Embeddings[0])
	}
	for _, x0 := range m.transformer.denoise(step.Latents[0], step.Timestep, m.Grid(step.Size)[2], prompts, prefix, step.Prefilled) {
		estimates = append(estimates, []*ggml.Tensor{x0})
	}
	return estimates
}
