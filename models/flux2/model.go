package flux2

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwen"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

const (
	usualSide  = 1024
	textTokens = 512
	padToken   = "<|endoftext|>"
)

// hiddenStates are those of Qwen3 that each token of the text joins.
var hiddenStates = []int{9, 18, 27}

type model struct {
	autoencoder
	transformer *mmdit.Transformer
	qwen        *qwen.Model
	vocabulary  *tokenizer.BPE

	scheduler mmdit.Scheduler
	presets   []models.Preset
	isKV      bool
	layers    []models.Layer
}

func (m *model) Spec() models.Spec        { return spec(!m.isKV) }
func (m *model) Presets() []models.Preset { return m.presets }
func (m *model) IDLabel() string          { return m.presets[0].Name }
func (m *model) Layers() []models.Layer   { return m.layers }

func (m *model) FitLoRA(file *weights.Set, lora *weights.LoRA) error {
	return m.transformer.FitLoRA(file, lora)
}

var (
	baseName    = regexp.MustCompile(`(^|[^a-z])base([^a-z]|$)|klein_?base|(un|de)[-_ ]?distil`)
	kvName      = regexp.MustCompile(`(^|[^a-z])kv([^a-z]|$)`)
	publishedAs = regexp.MustCompile(`(^|--| )flux[-_. ]?2[-_. ]?klein[-_. ]?[49]b`)
)

// choosePresets goes by a folder's index, or else by the file's name, since the tensors of all variants are alike.
func (m *model) choosePresets(set *weights.Set) error {
	var index struct {
		Class     string `json:"_class_name"`
		Distilled bool   `json:"is_distilled"`
	}
	if nn.ReadConfig(set.Text(weights.PipelineIndex), &index) != nil {
		return errors.New("its model_index.json cannot be read")
	}
	distilled := models.Preset{
		Name: "distilled", Size: models.Size{Width: usualSide, Height: usualSide, Frames: 1}, Steps: 4, Sampler: "euler",
		Schedule: imagemodel.Shifted, Video: models.Unguided,
	}
	base := distilled
	base.Name, base.Steps, base.Video.CFG = "base", 50, 4
	m.presets = []models.Preset{distilled, base}
	for i, preset := range m.presets {
		m.presets[i].Shift = m.shiftAt(usualSide*usualSide/256, preset.Steps)
	}

	name := set.Name()
	m.isKV = kvName.MatchString(name) || strings.Contains(index.Class, "KV")
	isBase, isDistilled := baseName.MatchString(name), models.SaysDistilled(name)
	switch {
	case m.isKV:
	case index.Class != "" && index.Distilled:
	case index.Class != "", isBase && !isDistilled:
		slices.Reverse(m.presets)
	default:
		m.presets[0].Guessed = isBase || !isDistilled && !publishedAs.MatchString(name)
	}
	return nil
}

func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	return models.DistilledBy(lora, m.presets, "distilled")
}

// shiftAt follows the makers' fit of mu: a line in the tokens for 10 steps, one for 200, and linear between them.
// Large images take the second line for any number of steps.
func (m *model) shiftAt(tokens, steps int) float64 {
	few, many := 8.73809524e-5*float64(tokens)+1.89833333, 1.6927e-4*float64(tokens)+0.45666666
	if tokens > 4300 {
		return m.scheduler.ShiftFor(many)
	}
	return m.scheduler.ShiftFor(few + (many-few)*float64(steps-10)/190)
}

func (m *model) Fit(size models.Size) models.Size { return imagemodel.RoundUp(size, m.side()) }

// scaledReference gives an image the area of a square with the resolution as its side. By default it only shrinks it.
func (m *model) scaledReference(own models.Size, resolution int) models.Size {
	const longestSide = 8192
	side := float64(cmp.Or(resolution, usualSide))
	scale := math.Sqrt(side * side / float64(own.Width*own.Height))
	if resolution == 0 {
		scale = min(scale, 1)
	}
	scaled := func(n int) int { return min(max(int(float64(n)*scale), m.side()), longestSide) }
	return models.Size{Width: scaled(own.Width), Height: scaled(own.Height), Frames: 1}
}

// ReferenceSize is that of a reference after its crop to whole tokens.
func (m *model) ReferenceSize(own models.Size, resolution int) models.Size {
	size := m.scaledReference(own, resolution)
	size.Width -= size.Width % m.side()
	size.Height -= size.Height % m.side()
	return size
}

func (m *model) Tokenize(prompt string) models.Tokens { return tokenize(m.vocabulary, prompt) }

// tokenize makes the prompt the user's turn of a chat without thinking. One that is too long loses that turn's end too,
// as in diffusers.
func tokenize(vocabulary *tokenizer.BPE, prompt string) models.Tokens {
	ids := vocabulary.Encode("<|im_start|>user\n" + prompt + "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
	return models.Tokens{IDs: ids[:min(len(ids), textTokens)], Dropped: max(0, len(ids)-textTokens)}
}

// EncodePrompt keeps the states of the padding, since the transformer was trained to attend to them.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	padding := slices.Repeat([]int32{m.vocabulary.ID(padToken)}, textTokens-len(prompt.IDs))
	states := m.qwen.PaddedStates(prompt.IDs, padding, hiddenStates)
	return []*ggml.Tensor{m.transformer.EmbedText(ggml.Concat(1, states...))}
}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	references := imagemodel.References(m, inputs, func(own models.Size) models.Size { return m.scaledReference(own, params.ReferenceResolution) })
	network := models.Phase{
		Conditions: references, Timestep: mmdit.Timestep(0), InitIsMean: true,
		Denoise:      func(step models.Step) [][]*ggml.Tensor { return m.denoise(step, references) },
		LatentFactor: func(float64) float32 { return 1 }, // the model predicts the velocity
	}
	shift := func(size models.Size) float64 {
		return m.shiftAt(m.Streams(size)[models.VideoStream].Tokens, params.Steps)
	}
	recipe, err := imagemodel.PlanShifted(m, params, inputs, network, shift, m.scheduler.Terminal)
	if err == nil && params.Hires != nil {
		recipe.Phases[1].Upscale = func(tokens *ggml.Tensor) *ggml.Tensor { return m.upscale(tokens, params.Hires.Size) }
	}
	return recipe, err
}

// denoise counts the text along the last axis. The image's first coordinate is 0, and the references' are 10, 20 and so on.
func (m *model) denoise(step models.Step, references []models.Condition) (estimates [][]*ggml.Tensor) {
	positions := make([]mmdit.Position, textTokens)
	for i := range positions {
		positions[i][3] = i
	}
	sizes := []models.Size{step.Size}
	for _, reference := range references {
		sizes = append(sizes, reference.Size)
	}
	for i, size := range sizes {
		positions = append(positions, mmdit.Grid(mmdit.Position{10 * i}, size.Height/m.side(), size.Width/m.side())...)
	}
	inputs := mmdit.Step{Image: step.Latents[0], References: step.Conditions, Timestep: step.Timestep}
	for _, pass := range step.Passes {
		inputs.Passes = append(inputs.Passes, mmdit.Pass{Text: pass.Embeddings[0], Positions: positions})
	}
	for _, x0 := range m.transformer.Denoise(inputs) {
		estimates = append(estimates, []*ggml.Tensor{x0})
	}
	return estimates
}
