package qwenimage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/qwenvl"
	"github.com/reel/reel/models/imagemodel"
	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/wanvideo"
	"github.com/reel/reel/weights"
)

const turbo = "turbo"

var turboSigmas = []float64{1, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568, 0}

func prefix21(set *weights.Set) (string, bool) {
	return nn.Prefix(set.Tensors, "txt_in.text_norm.weight", mmdit.Prefixes...)
}

func detect21(set *weights.Set) []models.Part {
	_, hasTransformer := prefix21(set)
	return partsOf(hasTransformer, qwenvl.Detect(set), qwenvl.DetectVision(set), imagemodel.DetectQwen(set, wanvideo.ChannelsRGBA))
}

func load21(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model21{}
	return m, m.loadParts(name21, parts, m.loadTransformer, m.loadQwen, func(set *weights.Set) error { return m.qwen.LoadVision(set) })
}

// swiGLUNames are the layers whose rows ComfyUI's gate_up has, in order.
var swiGLUNames = []string{"gate_layer", "proj"}

// splitSwiGLU cuts each gate_up in two, which copies nothing and lets each matmul keep its own epilogue.
func splitSwiGLU(tensors nn.Tensors, prefix string) {
	for name, t := range maps.Clone(tensors) {
		mlp, fused := strings.CutSuffix(name, "gate_up.weight")
		if !fused || !strings.HasPrefix(name, prefix) || len(t.Shape) != 2 || t.Dim(0)%2 != 0 {
			continue
		}
		for i, layer := range swiGLUNames {
			tensors[mlp+layer+".weight"] = weights.RowRange(t, i*t.Dim(0)/2, (i+1)*t.Dim(0)/2)
		}
		delete(tensors, name)
	}
}

// layers21 lists the layers that a LoRA can change, with the SwiGLU's under the fused name too.
func layers21(tensors nn.Tensors, prefix string) (layers []models.Layer) {
	for _, layer := range models.LayersOf(models.Diffusion, tensors, prefix, func(name string) []string { return []string{name} }) {
		layers = append(layers, layer)
		block, name, _ := strings.Cut(layer.Names[0], "img_mlp.")
		if i := slices.Index(swiGLUNames, name); i >= 0 {
			layer.Names, layer.Piece, layer.Pieces = []string{block + "img_mlp.gate_up"}, i, len(swiGLUNames)
			layers = append(layers, layer)
		}
	}
	return layers
}

func (m *model21) loadTransformer(set *weights.Set) error {
	t := &m.transformer
	prefix, _ := prefix21(set)
	splitSwiGLU(set.Tensors, prefix)
	m.layers = layers21(set.Tensors, prefix)
	if err := nn.Bind(set.Tensors, prefix, t); err != nil {
		return err
	}
	size := t.Blocks[0].QueryNorm.Len()
	config := struct {
		Layers int     `json:"num_layers"`
		Axes   [3]int  `json:"axes_dims_rope"`
		Eps    float64 `json:"eps"`
		Causal bool    `json:"causal_condition"`
	}{len(t.Blocks), [3]int{size / 8, size * 7 / 16, size * 7 / 16}, normEps, true}
	if err := nn.ReadConfig(set.Config(prefix), &config); err != nil {
		return errors.New("its transformer's config.json cannot be read")
	}
	axes := config.Axes[:]
	switch {
	case config.Layers != len(t.Blocks):
		return fmt.Errorf("it has %d of its %d blocks", len(t.Blocks), config.Layers)
	case config.Eps != normEps || !config.Causal:
		return errors.New("its config.json has another eps or causal_condition than the published model's")
	}
	t.config = mmdit.Config{Axes: axes, Theta: ropeTheta}
	return cmp.Or(mmdit.CheckAxes(axes, size), m.readPresets(set))
}

func (m *model21) loadQwen(set *weights.Set) (err error) {
	var layers []models.Layer
	if m.qwen, layers, err = qwenvl.Load(set); err != nil {
		return err
	}
	m.layers = slices.Concat(m.layers, layers)
	if want := m.transformer.TextNorm.Len(); m.qwen.Width() != want {
		return fmt.Errorf("this Qwen3-VL has a width of %d, and the diffusion model needs %d (Qwen3-VL 8B has 4096)", m.qwen.Width(), want)
	}
	m.tokenizer, err = qwenvl.Tokenizer(set)
	return err
}

var baseName21 = regexp.MustCompile(`(^|[^a-z])base([^a-z]|$)|qwen[-_ ]?image[-_ ]?2[-_.]?1` + afterMakersName)

// readPresets goes by a folder's sample_sigmas, or else by the file's name, since nothing in the weights tells Turbo.
func (m *model21) readPresets(set *weights.Set) (err error) {
	base := models.Preset{
		Name: "base", Size: square(1024), Steps: 40, Sampler: "euler", Schedule: imagemodel.Shifted, Shift: usualShifting.at(4096), Video: models.Unguided,
	}
	distilled := base
	distilled.Name, distilled.Sigmas = turbo, turboSigmas
	m.turboShifting = shifting{Shift: 1}
	if m.shifting, err = readShifting(set); err != nil {
		return err
	}
	var index struct {
		Sigmas []float64 `json:"sample_sigmas"`
	}
	inFolder := set.Text(weights.PipelineIndex) != ""
	if err := nn.ReadConfig(set.Text(weights.PipelineIndex), &index); err != nil {
		return fmt.Errorf("its %s cannot be read (%w)", weights.PipelineIndex, err)
	}
	if len(index.Sigmas) > 0 {
		distilled.Sigmas = append(index.Sigmas, 0)
		m.shifting, m.turboShifting = usualShifting, m.shifting
	}
	distilled.Steps = len(distilled.Sigmas) - 1
	for i, sigma := range distilled.Sigmas[:distilled.Steps] {
		if sigma > 1 || sigma <= distilled.Sigmas[i+1] || i == models.MaxSteps {
			return fmt.Errorf("its sample_sigmas do not fall from at most 1 to above 0, in up to %d steps", models.MaxSteps)
		}
	}

	m.presets = []models.Preset{base, distilled}
	if len(index.Sigmas) > 0 || (!inFolder && models.SaysDistilled(set.Name())) {
		slices.Reverse(m.presets)
	} else {
		m.presets[0].Guessed = !inFolder && !baseName21.MatchString(set.Name())
	}
	return nil
}

func (m *model21) PresetWith(lora *weights.Set) *models.Preset {
	return models.DistilledBy(lora, m.presets, turbo)
}
