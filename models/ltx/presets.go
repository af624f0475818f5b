package ltx

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// The two variants of the transformer, each with a preset of its name. Nothing in the weights tells them apart.
const (
	dev       = "dev"
	distilled = "distilled"
)

// The model reads this text, so a change to its spelling would change results.
const defaultNegativePrompt = "blurry, out of focus, low resolution, overexposed, underexposed, washed out colours, " +
	"grainy, flickering, camera shake, jittery motion, deformed face, distorted proportions, extra limbs, " +
	"malformed hands, compression artifacts, unreadable text, watermark, mismatched lip sync, muted audio, " +
	"robotic voice, distorted voice, echo, background hiss, audio out of sync"

func (m *model) Presets() []models.Preset {
	guided := models.Preset{
		Name: dev, Size: models.Size{Width: 768, Height: 512, Frames: 121, FPS: 24}, Steps: 30, Sampler: "euler",
		Schedule: ownSchedule, Shift: math.Exp(2.05), ImageCRF: 33, WantsHiresLoRA: true,
		Video:          models.Guidance{CFG: 3, STG: 1, Modality: 3, Rescale: 0.7},
		Audio:          models.Guidance{CFG: 7, STG: 1, Modality: 3, Rescale: 0.7},
		STGBlocks:      []int{28 * len(m.transformer.Blocks) / 48}, // block 28 of the 22B model, and at the same depth in any other
		NegativePrompt: defaultNegativePrompt,
	}
	fewSteps := distilledFrom(guided)
	if m.version == v25 {
		guided.ImageCRF, fewSteps.ImageCRF = 18, 18
		fewSteps.Sampler = ancestral
	}
	m.scheduler.apply(&guided)
	m.scheduler.apply(&fewSteps)
	if m.variant == distilled {
		return []models.Preset{fewSteps, guided}
	}
	presets := []models.Preset{guided, fewSteps}
	presets[0].Guessed = m.variant == ""
	return presets
}

func distilledFrom(p models.Preset) models.Preset {
	p.Name, p.Steps, p.WantsHiresLoRA = distilled, 8, false
	p.Sigmas = []float64{1, 0.99375, 0.9875, 0.98125, 0.975, 0.909375, 0.725, 0.421875, 0}
	p.Video, p.Audio = models.Unguided, models.Unguided
	return p
}

func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	if !isDistilledLoRA(lora) {
		return nil
	}
	presets := m.Presets()
	return &presets[slices.IndexFunc(presets, func(p models.Preset) bool { return p.Name == distilled })]
}

func (m *model) IDLabel() string { return m.idLabel }

func idLabel(set *weights.Set) string {
	if strings.Contains(set.Name(), "distil") {
		return distilled
	}
	return dev
}

var (
	devName       = regexp.MustCompile(`(^|[^a-z])dev(b?fp?\d|nvfp|mxfp|int\d|i?q\d|[^a-z]|$)`)
	undistilled   = regexp.MustCompile(`(^|[^a-z])(un|non|not|de)[-_ ]?distil`)
	distilledLoRA = regexp.MustCompile(`distill?(ed|ation)?(lora|[^a-z]|$)`)
	// A style may be named for the checkpoint that it goes with.
	forDistilled = regexp.MustCompile(`(^|[^a-z])(for|on|with)[-_ ](ltx[-_. \dvb]*)?distil`)
)

// variantOf goes by the file's name, and then by the title in its metadata. It is "" if neither tells.
func variantOf(set *weights.Set) string {
	for _, name := range models.Titles(set) {
		switch {
		case undistilled.MatchString(name), strings.HasPrefix(name, "transformer_full"): // its folder in diffusers' LTX-2.5
			return dev
		case strings.Contains(name, "distil"):
			return distilled
		case devName.MatchString(name):
			return dev
		}
	}
	return ""
}

// isDistilledLoRA recognizes the LoRA that turns dev into distilled. Under another name the official file still has
// a rank of 384 (450 for LTX-2.5) and changes the timestep embedding, which trainers of styles leave alone.
func isDistilledLoRA(set *weights.Set) bool {
	for _, name := range models.Titles(set) {
		if distilledLoRA.MatchString(name) && !undistilled.MatchString(name) && !forDistilled.MatchString(name) {
			return true
		}
	}
	timestep := set.Tensors["diffusion_model.adaln_single.linear.lora_A.weight"]
	if timestep == nil || len(timestep.Shape) != 2 {
		return false
	}
	return slices.ContainsFunc([]string{"384", "450"}, func(rank string) bool {
		return strconv.Itoa(timestep.Dim(0)) == rank || set.Text("lora_rank") == rank
	})
}
