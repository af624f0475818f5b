package wan

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/reel/reel/ggml"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/encoders/t5"
	"github.com/reel/reel/models/encoders/tokenizer"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/vae/wanvideo"
	"github.com/reel/reel/weights"
)

// The experts' folders in a diffusers pipeline. A model with one transformer has only the first.
const firstInPipeline, secondInPipeline = "transformer.", "transformer_2."

// transformerOf finds a set's transformer, or its low-noise one, and gives the channels of its latent, or 0.
func transformerOf(set *weights.Set) (prefix string, channels int) {
	for _, prefix := range []string{"", "model.diffusion_model.", "diffusion_model.", secondInPipeline, firstInPipeline} {
		has := func(name string) *ggml.Tensor {
			return cmp.Or(set.Tensors[prefix+name], set.Tensors[prefix+diffusersNames.Replace(name)])
		}
		if out := has("head.head.bias"); out != nil && has("blocks.0.cross_attn.norm_q.weight") != nil && has("time_projection.1.bias") != nil {
			return prefix, out.Len() / (patch * patch)
		}
	}
	return "", 0
}

func detect(set *weights.Set, channels int) (parts []models.Part) {
	if prefix, own := transformerOf(set); own == channels {
		if channels == wanvideo.Channels21 && prefix != secondInPipeline && expertOf(set) == models.HighNoise {
			parts = append(parts, highNoisePart)
		} else {
			parts = append(parts, models.Diffusion)
		}
	}
	if t5.IsUMT5(set) {
		parts = append(parts, models.TextEncoder)
	}
	if wanvideo.Detect(set) == channels {
		parts = append(parts, models.VAE)
	}
	return parts
}

func inFile(set *weights.Set, err error) error {
	if err == nil {
		return nil
	}
	return &models.FileError{Path: set.Path, Err: err}
}

func load(parts map[models.Part]*weights.Set) (_ models.Model, err error) {
	m, diffusion, text, vae := &model{}, parts[models.Diffusion], parts[models.TextEncoder], parts[models.VAE]
	if err := m.loadExperts(diffusion, parts[highNoisePart]); err != nil {
		return nil, err
	}
	if m.presets, err = m.presetsOf(diffusion); err != nil {
		return nil, inFile(diffusion, err)
	}
	if m.t5, err = t5.Load(text); err != nil {
		return nil, inFile(text, fmt.Errorf("%w; use UMT5-XXL", err))
	}
	if m.tokenizer, err = tokenizer.UnigramFromWeights(text); err != nil {
		return nil, inFile(text, err)
	}
	if m.vae, err = wanvideo.Load(vae); err != nil {
		return nil, inFile(vae, fmt.Errorf("%w; use the VAE of this Wan model", err))
	}
	for _, set := range parts { // other files may replace some parts of a folder or a checkpoint
		for part, prefix := range map[models.Part]string{models.TextEncoder: "text_encoder", models.VAE: "vae."} {
			if set != parts[part] {
				nn.Discard(set.Tensors, prefix)
			}
		}
		if set != diffusion && set != parts[highNoisePart] {
			nn.Discard(set.Tensors, firstInPipeline, secondInPipeline)
		}
	}
	return m, nil
}

var (
	version21Name = regexp.MustCompile(`wan[-_ ]?2[-_.]?1`)
	version22Name = regexp.MustCompile(`wan[-_ ]?2[-_.]?2|a14b`)
	mergedName    = regexp.MustCompile(`(^|[^a-z])aio([^a-z]|$)|all[-_ ]?in[-_ ]?one`) // both experts averaged into one
)

func (m *model) loadExperts(low, high *weights.Set) (err error) {
	if high == low {
		return inFile(high, errors.New("it is given as both experts; give the file with high_noise in its name as the high-noise one"))
	}
	prefix, channels := transformerOf(low)
	if m.low, m.kind, err = loadExpert(low, prefix, channels); err != nil {
		return inFile(low, err)
	}
	highPrefix := firstInPipeline
	switch {
	case high != nil:
		if expertOf(high) == models.LowNoise {
			return inFile(high, errors.New("by its name this is the low-noise expert; give the file with high_noise in its name as the high-noise one"))
		}
		nn.Discard(low.Tensors, firstInPipeline)
		if highPrefix, _ = transformerOf(high); highPrefix == secondInPipeline {
			highPrefix = firstInPipeline
			nn.Discard(high.Tensors, secondInPipeline)
		}
	case prefix == secondInPipeline:
		high = low
	case m.kind == heldFrame || titleMatches(low, mergedName):
		return nil
	case m.kind == joined || expertOf(low) == models.LowNoise || titleMatches(low, version22Name) || readIndex(low).Boundary != 0:
		return models.MissingPart{Part: highNoisePart}
	case m.low.Patches.Bias.Len() == width14B && prefix != firstInPipeline && !titleMatches(low, version21Name):
		return inFile(low, errors.New("nothing says whether this is Wan 2.1 or one expert of Wan 2.2; put wan2.1 in its name, or give the high-noise expert too"))
	default:
		return nil
	}
	var highKind kind
	if m.high, highKind, err = loadExpert(high, highPrefix, channels); err != nil {
		return inFile(high, err)
	}
	if highKind != m.kind {
		return inFile(high, fmt.Errorf("one expert is for text to video and the other for image to video; use the one that goes with %s", low.Path))
	}
	return inFile(high, m.checkExpertsDiffer())
}

// checkExpertsDiffer finds a copy under another name. Biases are never quantized.
func (m *model) checkExpertsDiffer() error {
	high, low, same := m.high.ForBlock.Bias.Data, m.low.ForBlock.Bias.Data, false
	err := ggml.ReadMapped(func() { same = len(high) > 0 && bytes.Equal(high, low) })
	if same {
		return errors.New("it has the same weights as the low-noise expert; download the high-noise one")
	}
	return err
}

// relatives are told by the beginnings of tensors' names. Running one as plain Wan would leave out what it is for.
var relatives = [][2]string{
	{"vace_", "Wan VACE"}, {"pose_patch_embedding.", "Wan Animate"}, {"audio_injector.", "Wan S2V"},
	{"control_adapter.", "Wan Fun Camera"}, {"ref_conv.", "Wan Fun Control"},
	{"img_emb.", "an image-to-video model of Wan 2.1"}, {"condition_embedder.image_embedder.", "an image-to-video model of Wan 2.1"},
}

func loadExpert(set *weights.Set, prefix string, channels int) (e *expert, k kind, err error) {
	for _, relative := range relatives {
		for name := range set.Tensors {
			if strings.HasPrefix(name, prefix+relative[0]) {
				return nil, 0, fmt.Errorf("this is %s, which reel does not run; use Wan 2.2 I2V-A14B, T2V-A14B or TI2V-5B", relative[1])
			}
		}
	}
	if set.Tensors[prefix+"proj_out.bias"] != nil {
		nn.Rename(set.Tensors, prefix, originalNames)
	}
	e = &expert{}
	for _, layer := range models.LayersOf(models.Diffusion, set.Tensors, prefix, bothNames) {
		if !strings.Contains(layer.Names[0], "coder.") { // of a VAE or a text encoder in the same file
			e.layers = append(e.layers, layer)
		}
	}
	if err := nn.Bind(set.Tensors, prefix, &e.transformer); err != nil {
		return nil, 0, err
	}
	e.addTable("head.modulation", &e.OutModulation)
	for i := range e.Blocks {
		e.addTable(fmt.Sprintf("blocks.%d.modulation", i), &e.Blocks[i].Modulation)
	}
	config := struct {
		HeadSize int `json:"attention_head_dim"`
		Blocks   int `json:"num_layers"`
	}{128, cmp.Or(blocksByWidth[e.Patches.Bias.Len()], len(e.Blocks))}
	if err := nn.ReadConfig(set.Config(prefix), &config); err != nil {
		return nil, 0, errors.New("its transformer's config.json cannot be read")
	}
	if len(e.Blocks) != config.Blocks {
		return nil, 0, fmt.Errorf("it has %d of its %d blocks; download all of it", len(e.Blocks), config.Blocks)
	}
	e.headSize = config.HeadSize
	switch in := e.Patches.Weight.Len() / max(e.Patches.Bias.Len()*patch*patch, 1); {
	case in == channels && channels == wanvideo.Channels22:
		k = heldFrame
	case in == 2*channels+frameRatio && channels == wanvideo.Channels21:
		k = joined
	case in != channels:
		return nil, 0, fmt.Errorf("it takes %d channels, as a control model does, which reel does not run; use a plain Wan model", in)
	}
	return e, k, nn.CheckRange("head size", 6, 1024, e.headSize)
}

// addTable lists a modulation table for LoRAs. It becomes one row, since files differ in having an outer axis of 1.
func (e *expert) addTable(name string, table **ggml.Tensor) {
	*table = (*table).Reshape(1, (*table).Len())
	e.layers = append(e.layers, models.Layer{Part: models.Diffusion, Names: bothNames(name), Weight: *table, Table: true})
}

const width14B = 5120

// blocksByWidth has the depths of the makers' models, so that one shard of several is not taken for the whole.
var blocksByWidth = map[int]int{1536: 30, 3072: 30, width14B: 40}
