package qwenimage

import (
	"errors"
	"fmt"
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

// variant is what a 20B checkpoint was trained for, which its weights do not tell. It names the variant's preset too.
type variant string

const (
	unknownVariant variant = ""
	textToImage    variant = "base"
	firstEdit      variant = "edit"
	edit2509       variant = "edit-2509"
	edit2511       variant = "edit-2511" // modulates its references with the timestep 0
)

const (
	lightningSuffix = "-lightning"
	// cleanMarker is an empty tensor by which ComfyUI's files of 2511 are known.
	cleanMarker = "__index_timestep_zero__"
)

func (v variant) template() template {
	if v == textToImage || v == unknownVariant {
		return describe
	}
	return instruct
}

func variantOf(preset models.Preset) (v variant, isLightning bool) {
	name, isLightning := strings.CutSuffix(preset.Name, lightningSuffix)
	return variant(name), isLightning
}

// prefix20B leaves out ControlNets, which have the same blocks and no last layer.
func prefix20B(set *weights.Set) (string, bool) {
	prefix, ok := nn.Prefix(set.Tensors, "transformer_blocks.0.img_mod.1.bias", mmdit.Prefixes...)
	return prefix, ok && set.Tensors[prefix+"txt_norm.weight"] != nil && set.Tensors[prefix+"proj_out.bias"] != nil
}

func detect20B(set *weights.Set) []models.Part {
	_, hasTransformer := prefix20B(set)
	return partsOf(hasTransformer, qwenvl.Detect25(set), qwenvl.DetectVision25(set), imagemodel.DetectQwen(set, wanvideo.Channels21))
}

func load20B(parts map[models.Part]*weights.Set) (models.Model, error) {
	m := &model20B{}
	return m, m.loadParts(name20B, parts, m.loadTransformer, m.loadQwen, func(set *weights.Set) error { return m.qwen.LoadVision(set) })
}

func (m *model20B) loadTransformer(set *weights.Set) (err error) {
	prefix, _ := prefix20B(set)
	if set.Tensors[prefix+"time_text_embed.addition_t_embedding.weight"] != nil {
		return errors.New("it is Qwen-Image-Layered, which reel does not run")
	}
	if m.variant, err = variantIn(set, prefix); err != nil {
		return err
	}
	m.presets = presets20B(m.variant, models.Titles(set))
	nn.Discard(set.Tensors, cleanMarker, prefix+cleanMarker)
	m.transformer, m.layers, err = mmdit.Load(set, prefix, mmdit.Config{Axes: []int{16, 56, 56}, Theta: ropeTheta, Biases: true})
	if err != nil {
		return err
	}
	if t := m.transformer; t.GuidanceIn != nil || t.PooledIn != nil {
		return errors.New("it takes a guidance scale or a pooled embedding")
	}
	m.shifting, err = readShifting(set)
	return err
}

func (m *model20B) loadQwen(set *weights.Set) (err error) {
	var layers []models.Layer
	if m.qwen, layers, err = qwenvl.Load25(set); err != nil {
		return err
	}
	m.layers = slices.Concat(m.layers, layers)
	if want := m.transformer.TextWidth(); m.qwen.Width() != want {
		return fmt.Errorf("this Qwen2.5-VL has a width of %d, and the diffusion model needs %d (Qwen2.5-VL 7B has 3584)", m.qwen.Width(), want)
	}
	m.tokenizer, err = qwenvl.Tokenizer(set)
	return err
}

// variantIn goes by ComfyUI's marker, by a folder's settings, and last by the file's name.
func variantIn(set *weights.Set, prefix string) (variant, error) {
	var config struct {
		Clean bool `json:"zero_cond_t"`
	}
	var index struct {
		Class string `json:"_class_name"`
	}
	if errors.Join(nn.ReadConfig(set.Config(prefix), &config), nn.ReadConfig(set.Text(weights.PipelineIndex), &index)) != nil {
		return unknownVariant, errors.New("its config.json or its model_index.json cannot be read")
	}
	hasMarker := func(name string) bool { return set.Raw[name].Type != "" || set.Tensors[name] != nil }
	switch {
	case config.Clean || hasMarker(cleanMarker) || hasMarker(prefix+cleanMarker):
		return edit2511, nil
	case strings.Contains(index.Class, "EditPlus"):
		return edit2509, nil
	case strings.Contains(index.Class, "Edit"):
		return firstEdit, nil
	case index.Class != "":
		return textToImage, nil
	}
	return variantNamed(models.Titles(set)), nil
}

// The makers' files have no more than a type, or the name of a LoRA that is merged in, after the model's name.
const afterMakersName = `([-_. ](b?fp?\d|i?q\d|int\d|nvfp|ud-|lightning|gguf|safetensors)|$| )`

var (
	firstEditName = regexp.MustCompile(`qwen[-_ ]?image[-_ ]?edit` + afterMakersName)
	baseName      = regexp.MustCompile(`2512|qwen[-_ ]?image` + afterMakersName)
)

func variantNamed(titles []string) variant {
	switch title := titles[0]; { // converters put the architecture, which is the same for all, into the others
	case strings.Contains(title, "2511"):
		return edit2511
	case strings.Contains(title, "2509"):
		return edit2509
	case firstEditName.MatchString(title):
		return firstEdit
	case baseName.MatchString(title) && !strings.Contains(title, "edit"):
		return textToImage
	}
	return unknownVariant
}

// presets20B has the variant's own preset and its Lightning, or those of all variants if it is not known.
func presets20B(v variant, titles []string) (presets []models.Preset) {
	variants := []variant{v}
	if v == unknownVariant {
		variants = []variant{textToImage, edit2511, edit2509, firstEdit}
	}
	for _, own := range variants {
		guided := models.Preset{
			Name: string(own), Size: square(1024), Steps: 50, Sampler: "euler", Schedule: imagemodel.Shifted, Shift: usualShifting.at(4096),
			Video: models.Guidance{CFG: 4, Modality: 1}, NegativePrompt: " ",
		}
		if own == textToImage {
			guided.Size = square(1328)
		} else if own != firstEdit {
			guided.Steps = 40
		}
		lightning := guided
		lightning.Name, lightning.Steps, lightning.Shift, lightning.Video = guided.Name+lightningSuffix, 4, lightningShifting.Shift, models.Unguided
		if steps := lightningSteps(titles); steps > 0 {
			lightning.Steps = steps
			presets = append(presets, lightning, guided)
		} else {
			presets = append(presets, guided, lightning)
		}
	}
	presets[0].Guessed = v == unknownVariant
	return presets
}

// lightningSteps is 0 unless a file's name says that it is, or has merged, a LoRA that distills the model. "Lightning"
// alone may be what a style paints.
func lightningSteps(titles []string) int {
	for _, title := range titles {
		if steps := models.StepsIn(title); steps > 0 && (models.SaysDistilled(title) || strings.Contains(title, "qwen")) {
			return steps
		}
	}
	return 0
}

// PresetWith takes the variant from the LoRA's name if the model's does not say. Without either it is still a guess.
func (m *model20B) PresetWith(lora *weights.Set) *models.Preset {
	titles := models.Titles(lora)
	steps, v := lightningSteps(titles), m.variant
	if steps == 0 || !models.SaysDistilled(strings.Join(titles, " ")) {
		return nil
	}
	if v == unknownVariant {
		v = variantNamed(titles)
	}
	guessed := v == unknownVariant
	if guessed {
		v = textToImage
	}
	preset := m.presetNamed(string(v) + lightningSuffix)
	preset.Steps, preset.Guessed = steps, guessed
	return &preset
}
