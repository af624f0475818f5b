package sd

import (
	"cmp"
	"slices"

	"github.com/reel/reel/models"
	"github.com/reel/reel/weights"
)

// The first three presets say what the UNet predicts. The others leave that to the checkpoint.
const (
	epsilon   = "epsilon"
	velocity  = "v-prediction"
	x0        = "x0"
	turbo     = "turbo"
	lightning = "lightning"
	hyper     = "hyper"
	dmd2      = "dmd2"
	lcm       = "lcm"
)

var (
	predictions = []string{epsilon, velocity, x0}
	presetNames = slices.Concat(predictions, []string{turbo, lightning, hyper, dmd2, lcm})
)

// prediction is epsilon, velocity or x0.
func (m *model) prediction(preset string) string {
	if slices.Contains(predictions, preset) {
		return preset
	}
	return m.training.prediction
}

// side is that of the images that the model was trained on.
func (m *model) side(preset string) int {
	switch {
	case m.version == xl && preset == turbo:
		return 512
	case m.latentSide > 0:
		return m.latentSide * m.Ratio()
	case m.version == xl:
		return 1024
	case m.version == v2 && m.prediction(preset) == velocity:
		return 768
	}
	return 512
}

func (m *model) IDLabel() string { return m.training.idLabel }

func (m *model) Presets() []models.Preset {
	t := &m.training
	suggested := cmp.Or(t.distilled.preset, t.prediction)
	presets := []models.Preset{m.preset(suggested, t.distilled)}
	for _, name := range presetNames {
		if name != suggested {
			presets = append(presets, m.preset(name, t.distilled))
		}
	}
	return presets
}

// PresetWith leaves a checkpoint that is distilled itself to its own recipe.
func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	for _, name := range models.Titles(lora) {
		if d := loraDistillation(name); d.preset != "" && m.training.distilled.preset == "" {
			return new(m.preset(d.preset, d))
		}
	}
	return nil
}

// The timesteps, of 1000, that the one-step UNets were trained at.
const dmd2Timestep, hyperTimestep = 399, 800

// preset follows each distillation's model card.
func (m *model) preset(name string, d distillation) models.Preset {
	if name == x0 && d.preset != "" { // epsilon and v-prediction stay the way out of a wrong guess at a distillation
		p := m.preset(d.preset, d)
		p.Name = name
		return p
	}
	trained, side := m.training.sigmas, m.side(name)
	p := models.Preset{
		Name: name, Size: models.Size{Width: side, Height: side, Frames: 1, FPS: 24}, Trained: trained,
		Steps: cmp.Or(d.steps, 4), Sampler: "euler", Schedule: "trailing", Video: models.Unguided,
	}
	if m.unet.Guidance != nil {
		p.Embedded = 8
	}
	// Align Your Steps' sigmas are from its paper, but start at the model's own highest, which zero terminal SNR raises.
	highest := trained[len(trained)-1]
	p.Aligned = []float64{highest, 6.475, 3.861, 2.697, 1.886, 1.396, 0.963, 0.652, 0.399, 0.152, 0.029}
	guided := models.Guidance{CFG: 7, Modality: 1}
	if m.version == xl {
		guided.CFG = 5
		p.Aligned = []float64{highest, 6.315, 3.771, 2.181, 1.342, 0.862, 0.555, 0.380, 0.234, 0.113, 0.029}
	}
	oneStepUNet := d.preset == name && d.steps == 1 && !d.isLoRA
	switch {
	case slices.Contains(predictions, name):
		p.Steps, p.Sampler, p.Schedule, p.Video = 20, "euler_a", "discrete", guided
	case name == turbo:
		p.Steps, p.Sampler = 1, "euler_a"
	case name == lcm:
		p.Sampler, p.Schedule = "lcm", "lcm"
	case name == dmd2 && oneStepUNet:
		p.Sampler, p.Sigmas = "lcm", []float64{trained[dmd2Timestep*len(trained)/1000], 0}
	case name == dmd2:
		p.Sampler = "lcm"
	case name == hyper && oneStepUNet:
		p.Sampler, p.Sigmas = "lcm", []float64{trained[hyperTimestep*len(trained)/1000], 0}
	case name == hyper && d.guided:
		p.Video = guided
	}
	return p
}
