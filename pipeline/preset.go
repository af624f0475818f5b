package pipeline

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/pipeline/internal/settings"
)

// resolvePreset takes the preset that is asked for, else that of a distillation LoRA, else the checkpoint's.
func (p *Pipeline) resolvePreset(j *job) (err error) {
	presets, names := map[string]models.Preset{}, []string{}
	for _, preset := range p.model.Presets() {
		presets[preset.Name], names = preset, append(names, preset.Name)
	}
	suggested := presets[names[0]]
	if preset, lora := p.distillationOf(j); preset != nil {
		if j.Preset == "" && (suggested.Name != preset.Name || suggested.Guessed) {
			j.noticef("%s distills the model for few steps, so the preset is %s", filepath.Base(lora.Path), preset.Name)
		}
		suggested, presets[preset.Name], j.distillation = *preset, *preset, &lora
	}
	if j.Preset == "" && suggested.Guessed && !j.hasOwnRecipe() {
		return fault.Errorf(ErrRequest, "nothing in %s or its name says whether it is %s, and the wrong settings ruin the result; add --preset %s",
			p.files.Parts[models.Diffusion].Path, strings.Join(names, " or "), strings.Join(names, " or --preset "))
	}
	j.Preset, err = choice("preset", cmp.Or(j.Preset, suggested.Name), names)
	j.preset = presets[j.Preset]
	if p.files.Demo {
		j.preset.Size.Width, j.preset.Size.Height, j.preset.Size.Frames = assets.DemoSide, assets.DemoSide, assets.DemoFrames
	}
	return err
}

// hasOwnRecipe reports whether the user has set the steps or the guidance.
func (r *Request) hasOwnRecipe() bool {
	return r.Steps != 0 || len(r.Sigmas) > 0 || r.Guidance != Guidance{} || r.AudioGuidance != Guidance{}
}

// distillationOf finds the first stage's LoRA that distills the model, and its preset. Weights of one kind add up,
// and of several kinds the heaviest counts. A negative weight takes distillation away, and so asks for no preset.
func (p *Pipeline) distillationOf(j *job) (preset *models.Preset, lora LoRA) {
	_, tagged, _ := cutLoRATags(j.Prompt, j.LoRAFolder) // resolvePrompts reports a bad tag
	loras := slices.Concat(j.LoRAs, tagged)
	loras = loras[:min(len(loras), settings.MaxLoRAs)]
	presets, totals := make([]*models.Preset, len(loras)), map[string]float64{}
	for i, l := range loras {
		if l.weight() == 0 {
			continue
		}
		presets[i] = p.loraPresets.Of(p.model, l.Path)
		if presets[i] != nil {
			totals[presets[i].Name] += l.weight()
		}
	}
	heaviest := 0.0
	for i, candidate := range presets {
		if candidate != nil && totals[candidate.Name] > heaviest {
			heaviest = totals[candidate.Name]
			preset, lora = candidate, LoRA{loras[i].Path, new(heaviest)}
		}
	}
	return preset, lora
}
