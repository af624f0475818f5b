package flux

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/clip"
	"github.com/reel/reel/models/encoders/t5"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

const (
	latentChannels = 16
	patch          = 2 // latent pixels along each side of a token
	usualSide      = 1024
	// T5's ids are padded to these lengths. Nothing masks the padding, so they shape the image.
	devTokens, schnellTokens = 512, 256
)

type model struct {
	imagemodel.VAEs
	transformer    *mmdit.Transformer
	clip           *clip.Encoder
	clipVocabulary *tokenizer.BPE
	t5             *t5.Model
	t5Vocabulary   *tokenizer.Unigram

	scheduler mmdit.Scheduler
	presets   []models.Preset
	layers    []models.Layer
}

func (m *model) Presets() []models.Preset { return m.presets }
func (m *model) IDLabel() string          { return m.presets[0].Name }
func (m *model) Layers() []models.Layer   { return m.layers }

func (m *model) FitLoRA(file *weights.Set, lora *weights.LoRA) error {
	return m.transformer.FitLoRA(file, lora)
}

func (m *model) Spec() models.Spec {
	edits := slices.ContainsFunc(m.presets, func(p models.Preset) bool { return p.Name == "kontext" })
	return spec(m.transformer.GuidanceIn != nil, edits)
}

var devName = regexp.MustCompile(`flux[-_. ]?1?[-_. ]?(krea[-_. ]?)?dev`)

// presetsOf tells schnell by its tensors. Those of dev and Kontext are alike, so a file that is named as neither may be both.
func (m *model) presetsOf(set *weights.Set) []models.Preset {
	schnell := models.Preset{
		Name: "schnell", Size: models.Size{Width: usualSide, Height: usualSide, Frames: 1}, Steps: 4, Sampler: "euler",
		Schedule: imagemodel.Shifted, Shift: m.scheduler.ShiftAt(usualSide * usualSide / 256), Video: models.Unguided,
	}
	dev, kontext := schnell, schnell
	dev.Name, dev.Steps, dev.Embedded = "dev", 28, 3.5
	kontext.Name, kontext.Steps, kontext.Embedded = "kontext", 30, 2.5
	switch {
	case m.transformer.GuidanceIn == nil:
		return []models.Preset{schnell}
	case strings.Contains(set.Name(), "kontext") || strings.Contains(set.Text(weights.PipelineIndex), `"FluxKontext`):
		return []models.Preset{kontext}
	case devName.MatchString(set.Name()):
		return []models.Preset{dev}
	}
	return []models.Preset{dev, kontext}
}

var fewStepLoRA = regexp.MustCompile(`hyper|turbo|lightning|schnell`)

// PresetWith knows the LoRAs that distill dev by the steps in their names, and Turbo Alpha, which has 8.
func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	for _, name := range models.Titles(lora) {
		steps := models.StepsIn(name)
		if strings.Contains(name, "turbo-alpha") {
			steps = 8
		}
		if steps > 0 && fewStepLoRA.MatchString(name) {
			preset := m.presets[0]
			preset.Steps = steps
			return &preset
		}
	}
	return nil
}

// side is that of a token, in pixels.
func (m *model) side() int { return patch * m.Ratio() }

func (m *model) Fit(size models.Size) models.Size { return imagemodel.RoundUp(size, m.side()) }

// kontextSides are those of the references that Kontext was trained on, either way round.
var kontextSides = [][2]int{
	{672, 1568}, {688, 1504}, {720, 1456}, {752, 1392}, {800, 1328}, {832, 1248}, {880, 1184}, {944, 1104}, {1024, 1024},
}

// ReferenceSize is the trained size with the nearest aspect ratio, scaled from a resolution of 1024 to the one given.
func (m *model) ReferenceSize(own models.Size, resolution int) models.Size {
	var sizes []models.Size
	for _, sides := range kontextSides {
		sizes = append(sizes, models.Size{Width: sides[0], Height: sides[1]}, models.Size{Width: sides[1], Height: sides[0]})
	}
	aspect := func(s models.Size) float64 { return float64(s.Width) / float64(s.Height) }
	nearest := slices.MinFunc(sizes, func(a, b models.Size) int {
		return cmp.Compare(math.Abs(aspect(a)-aspect(own)), math.Abs(aspect(b)-aspect(own)))
	})
	scaled := func(side int) int { return max(side*cmp.Or(resolution, usualSide)/usualSide/m.side(), 1) * m.side() }
	return models.Size{Width: scaled(nearest.Width), Height: scaled(nearest.Height), Frames: 1}
}

// Tokenize gives T5's ids, and CLIP's as the pooled ones. CLIP reads only the prompt's first 75.
func (m *model) Tokenize(prompt string) models.Tokens {
	length := devTokens
	if m.transformer.GuidanceIn == nil {
		length = schnellTokens
	}
	tokens, v := tokenizeT5(m.t5Vocabulary, prompt, length), m.clipVocabulary
	ids := v.Encode(prompt)
	tokens.Pooled = slices.Repeat([]int32{v.ID("<|endoftext|>")}, clip.ChunkLength)
	tokens.Pooled[0] = v.ID("<|startoftext|>")
	copy(tokens.Pooled[1:clip.ChunkLength-1], ids)
	return tokens
}

// tokenizeT5 pads with zeros, and keeps the last token, </s>, of a prompt that is too long.
func tokenizeT5(vocabulary *tokenizer.Unigram, prompt string, length int) models.Tokens {
	ids, padded := vocabulary.Encode(prompt), make([]int32, length)
	kept := copy(padded, ids)
	padded[kept-1] = ids[len(ids)-1]
	return models.Tokens{IDs: padded, Dropped: len(ids) - kept}
}

// EncodePrompt gives the text's tokens, and CLIP's pooled output [1, width], which has no projection.
func (m *model) EncodePrompt(prompt models.Prompt) []*ggml.Tensor {
	states, end := m.clip.States(prompt.Pooled), clip.EndOf(prompt.Pooled)
	pooled := m.clip.Norm.Forward(states[len(states)-1].Slice(0, end, end+1))
	return []*ggml.Tensor{m.transformer.EmbedText(m.t5.Encode(prompt.IDs)), pooled}
}

func (m *model) Plan(params models.Params, inputs []models.Input) (models.Recipe, error) {
	references := imagemodel.References(m, inputs, func(own models.Size) models.Size { return m.ReferenceSize(own, params.ReferenceResolution) })
	if len(references) > 0 && params.Preset.Name != "kontext" {
		return models.Recipe{}, errors.New("only FLUX.1 Kontext takes a reference image, and nothing in this model or its name says that " +
			"it is Kontext; add --preset kontext if it is, or else use an init image, or put flux1-dev in the file's name")
	}
	network := models.Phase{
		Conditions: references, Timestep: mmdit.Timestep(params.Embedded),
		Denoise:      func(step models.Step) [][]*ggml.Tensor { return m.denoise(step, references) },
		LatentFactor: func(float64) float32 { return 1 }, // the model predicts the velocity
	}
	shift := func(size models.Size) float64 {
		return m.scheduler.ShiftAt(size.Width * size.Height / (m.side() * m.side()))
	}
	return imagemodel.PlanShifted(m, params, inputs, network, shift, m.scheduler.Terminal)
}

// denoise has all text at the origin. An image's first coordinate is 0, and a reference's 1.
func (m *model) denoise(step models.Step, references []models.Condition) (estimates [][]*ggml.Tensor) {
	var positions []mmdit.Position
	pack := func(latent *ggml.Tensor, size models.Size, number int) *ggml.Tensor {
		positions = append(positions, mmdit.Grid(mmdit.Position{number}, size.Height/m.side(), size.Width/m.side())...)
		return mmdit.Pack(latent, size.Width/m.Ratio())
	}
	inputs := mmdit.Step{Image: pack(step.Latents[0], step.Size, 0), Timestep: step.Timestep}
	for i, reference := range references {
		inputs.References = append(inputs.References, pack(step.Conditions[i], reference.Size, 1))
	}
	for _, pass := range step.Passes {
		text, pooled := pass.Embeddings[0], pass.Embeddings[1]
		all := append(make([]mmdit.Position, text.Dim(0)), positions...)
		inputs.Passes = append(inputs.Passes, mmdit.Pass{Text: text, Pooled: pooled, Positions: all})
	}
	for _, x0 := range m.transformer.Denoise(inputs) {
		estimates = append(estimates, []*ggml.Tensor{mmdit.Unpack(x0, step.Size.Width/m.Ratio())})
	}
	return estimates
}
