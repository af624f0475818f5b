package qwenimage

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const (
	patch             = 2   // latent cells along each side of a token
	encoderResolution = 384 // at which the text encoder sees references, from 2509 on
	maxReferences20B  = 10  // the makers advise up to three
)

type model20B struct {
	common
	variant     variant
	qwen        *qwenvl.Model25
	transformer *mmdit.Transformer
}

func (m *model20B) Spec() models.Spec {
	s := spec()
	switch m.variant {
	case textToImage:
		s.Inputs = slices.DeleteFunc(s.Inputs, func(role models.Role) bool { return role == models.RoleReference })
		s.Settings = slices.DeleteFunc(s.Settings, func(o models.Setting) bool { return o == models.ReferenceResolution })
		s.Instead = map[models.Feature]string{models.RoleReference: "use Qwen-Image-Edit or Qwen-Image 2.1, or give the image with --init-img"}
	case firstEdit:
		s.MaxReferences = 1
	default:
		s.MaxReferences = maxReferences20B
	}
	return s
}

func (m *model20B) Lacks(part models.Part) bool {
	return part == qwenvl.VisionPart && m.variant != textToImage && !m.qwen.HasVision()
}

var (
	fluxLayer = regexp.MustCompile(`double_blocks|[._](ff|ff_context|norm1|norm1_context)[._]`)
	loRABlock = regexp.MustCompile(`transformer_blocks[._](\d+)`)
)

// FitLoRA refuses those of FLUX, whose double-stream blocks have the same shapes. One that changes no other blocks is
// told by its names, or by changing exactly as many as FLUX.1 has.
func (m *model20B) FitLoRA(file *weights.Set, lora *weights.LoRA) error {
	const fluxDepth = 19
	blocks, last, isFlux := map[int]bool{}, 0, false
	for name := range lora.Updates {
		isFlux = isFlux || fluxLayer.MatchString(name) && !strings.Contains(name, "visual")
		if match := loRABlock.FindStringSubmatch(name); match != nil {
			number, _ := strconv.Atoi(match[1]) // the transformer refuses one that is too large
			blocks[number], last = true, max(last, number)
		}
	}
	if isFlux || len(blocks) == fluxDepth && last == fluxDepth-1 {
		return errors.New("it changes the layers of FLUX; use a LoRA that was trained for Qwen-Image")
	}
	return m.transformer.FitLoRA(file, lora)
}

func (m *model20B) Tokenize(prompt string) models.Tokens {
	return m.variant.template().fill(m.tokenizer, nil, prompt).Tokens
}

// EncodePrompt is for text alone. A recipe has its own, since the preset may name another variant.
func (m *model20B) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	return m.encodePrompt(m.variant, prompt)
}

func (m *model20B) encodePrompt(v variant, prompt models.Prompt) []*ggml.Tensor {
	images := make([]shown, len(prompt.Images))
	for i, pixels := range prompt.Images {
		images[i].tokens = m.qwen.ImageTokens(pixels.Dim(2), pixels.Dim(1))
		if v != firstEdit {
			images[i].label = fmt.Sprintf("Picture %d: ", i+1)
		}
	}
	c := v.template().fill(m.tokenizer, images, prompt.Text)
	states := m.qwen.Final(c.IDs, c.images(prompt))
	return []*ggml.Tensor{m.transformer.EmbedText(states.Slice(0, c.skipped, len(c.IDs)))}
}

func (m *model20B) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	v, isLightning := variantOf(params.Preset)
	references := imagemodel.References(m, inputs, func(own models.Size) models.Size { return m.ReferenceSize(own, params.ReferenceResolution) })
	switch {
	case len(references) > 0 && v == textToImage:
		return models.Recipe{}, fmt.Errorf("the preset %s takes no reference image; if this is a Qwen-Image-Edit model, add --preset %s, %s or %s",
			params.Preset.Name, edit2511, edit2509, firstEdit)
	case len(references) > 1 && v == firstEdit:
		return models.Recipe{}, fmt.Errorf("there are %d reference images; the first Qwen-Image-Edit takes one", len(references))
	case len(references) > 0 && !m.qwen.HasVision():
		return models.Recipe{}, models.MissingPart{Part: qwenvl.VisionPart}
	}
	s := m.shifting
	if isLightning {
		s = lightningShifting
	}
	recipe, err := imagemodel.PlanShifted(m, params, inputs, models.Phase{
		Conditions: references, Timestep: mmdit.Timestep(0), LatentFactor: onVelocity, NormPatch: patch,
		Denoise: func(step models.Step) [][]*ggml.Tensor { return m.denoise(step, references, v == edit2511) },
	}, func(size models.Size) float64 {
		return s.at(m.Streams(size)[models.VideoStream].Tokens / (patch * patch))
	}, s.Terminal)

	recipe.EncodePrompt = func(prompt models.Prompt) []*ggml.Tensor { return m.encodePrompt(v, prompt) }
	recipe.PromptForm = string(v)
	for _, reference := range references {
		if v != firstEdit {
			reference.Size = m.ReferenceSize(inputs[reference.Input].Size, encoderResolution)
		}
		recipe.PromptImages = append(recipe.PromptImages, reference.Excerpt)
	}
	return recipe, err
}

// centered lists the positions of an image's tokens, whose middle is at row and column 0.
func centered(frame, rows, columns int) []mmdit.Position {
	return mmdit.Grid(mmdit.Position{frame, rows/2 - rows, columns/2 - columns}, rows, columns)
}

// diagonal lists those of text, which count up on all axes.
func diagonal(first, tokens int) []mmdit.Position {
	positions := make([]mmdit.Position, tokens)
	for i := range positions {
		positions[i] = mmdit.Position{first + i, first + i, first + i}
	}
	return positions
}

func (m *model20B) denoise(step models.Step, references []models.Condition, cleanReferences bool) (estimates [][]*ggml.Tensor) {
	var images []mmdit.Position
	frame, firstText := 0, 0 // the text starts past the corners of all images
	pack := func(latent *ggml.Tensor, size models.Size) *ggml.Tensor {
		grid := m.Grid(size)
		rows, columns := grid[1]/patch, grid[2]/patch
		images = append(images, centered(frame, rows, columns)...)
		frame, firstText = frame+1, max(firstText, rows/2, columns/2)
		return mmdit.Pack(latent, grid[2])
	}
	packed := mmdit.Step{Image: pack(step.Latents[0], step.Size), Timestep: step.Timestep, CleanReferences: cleanReferences}
	for i, latent := range step.Conditions {
		packed.References = append(packed.References, pack(latent, references[i].Size))
	}
	for _, pass := range step.Passes {
		text := pass.Embeddings[0]
		packed.Passes = append(packed.Passes, mmdit.Pass{Text: text, Positions: append(diagonal(firstText, text.Dim(0)), images...)})
	}
	for _, x0 := range m.transformer.Denoise(packed) {
		estimates = append(estimates, []*ggml.Tensor{mmdit.Unpack(x0, m.Grid(step.Size)[2])})
	}
	return estimates
}
