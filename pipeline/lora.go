package pipeline

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/reel/reel/internal/fault"
	"github.com/reel/reel/models"
	"github.com/reel/reel/models/lora"
	"github.com/reel/reel/pipeline/internal/modelfiles"
	"github.com/reel/reel/pipeline/internal/settings"
	"github.com/reel/reel/weights"
)

// ParseLoRA reads FILE:WEIGHT, or FILE alone for a weight of 1.
func ParseLoRA(text string) (LoRA, error) {
	l, err := settings.ParseLoRA(text)
	return LoRA(l), err
}

func (l LoRA) weight() float64 { return settings.LoRA(l).Strength() }

func asLoRAs[To, From LoRA | settings.LoRA](from []From) (to []To) {
	for _, l := range from {
		to = append(to, To(l))
	}
	return to
}

// cutLoRATags takes the tags <lora:NAME:WEIGHT> out of a prompt.
func cutLoRATags(prompt, folder string) (text string, loras []LoRA, err error) {
	text, tagged, err := settings.CutTags(prompt, folder)
	return text, asLoRAs[LoRA](tagged), err
}

// FindLoRA returns the file that a LoRA's Path stands for. A path that exists is returned as it is. If Config.Model is
// a folder, any other relative path is looked for in its "loras" folder, and then in that one's subfolders. A name
// that is not there either is returned as it is, and one that several files have is an ErrRequest.
func (p *Pipeline) FindLoRA(name string) (string, error) {
	if !p.opened() {
		return "", ErrClosed
	}
	return modelfiles.FindLoRA(p.config.Model, name)
}

// findLoRAs replaces the names of the job's LoRAs with their paths. The caller's slices and Hires stay as they are.
func (p *Pipeline) findLoRAs(j *job) (err error) {
	j.LoRAs, err = p.withPaths(j.LoRAs)
	if err != nil || j.Hires == nil {
		return err
	}
	j.Hires = new(*j.Hires)
	j.Hires.LoRAs, err = p.withPaths(j.Hires.LoRAs)
	return err
}

// addEntryLoRAs adds the LoRAs that distill a model from the catalogue, unless the job asks for another preset than
// theirs, or has such a LoRA of its own, or the checkpoint's own preset is theirs already.
func (p *Pipeline) addEntryLoRAs(j *job, checkpointPreset string) {
	if own, _ := p.distillationOf(j); own != nil {
		return
	}
	for _, path := range p.files.LoRAs {
		preset := p.loraPresets.Of(p.model, path)
		if preset == nil || preset.Name == checkpointPreset || slices.ContainsFunc(j.LoRAs, func(l LoRA) bool { return l.Path == path }) {
			continue
		}
		if _, err := choice("preset", cmp.Or(j.Preset, preset.Name), []string{preset.Name}); err == nil {
			j.LoRAs = append(j.LoRAs, LoRA{Path: path})
		}
	}
}

func (p *Pipeline) withPaths(loras []LoRA) ([]LoRA, error) {
	loras = slices.Clone(loras)
	for i := range min(len(loras), settings.MaxLoRAs) { // openLoRAs refuses more
		path, err := p.FindLoRA(loras[i].Path)
		if err != nil {
			return nil, err
		}
		loras[i].Path = path
	}
	return loras, nil
}

// openLoRAs returns the changes that LoRAs make to the model. One with a weight of 0 is checked, and changes nothing.
// experts has, by a LoRA's index, the expert that the user has chosen for it.
func (p *Pipeline) openLoRAs(j *job, loras []LoRA, experts map[int]models.Expert) (all []lora.Change, err error) {
	if len(loras) > settings.MaxLoRAs {
		return nil, fault.Errorf(ErrRequest, "there are over %d LoRAs; use fewer", settings.MaxLoRAs)
	}
	notice := func(text string) { j.noticef("%s", text) }
	distilled := map[models.Expert]bool{}
	for i, l := range loras {
		weight := l.weight()
		if err := checkRange("the weight of a LoRA", &weight, -maxScale, maxScale); err != nil {
			return nil, err
		}
		set, err := p.openExtra(j, l.Path)
		if err != nil {
			return nil, fault.InFile(l.Path, err)
		}
		expert, layers, err := p.expertFor(j, set, experts[i], len(experts) > 0)
		if err != nil {
			return nil, err
		}
		changes, err := p.files.MatchLoRA(p.model, layers, set, float32(weight), notice)
		if err != nil {
			return nil, fault.InFile(l.Path, err)
		}
		if weight != 0 {
			all = append(all, changes...)
		}
		distilled[expert] = distilled[expert] || weight > 0 && p.model.PresetWith(set) != nil
	}
	if !distilled[""] && distilled[models.HighNoise] != distilled[models.LowNoise] {
		j.noticef("only one expert has a LoRA that distills it; add the other's, or give that expert its own steps and CFG scale")
	}
	return all, nil
}

// taggedExperts has the experts that the prompt's tags name. The tags' LoRAs come after the request's.
func (j *job) taggedExperts() map[int]models.Expert {
	experts := map[int]models.Expert{}
	for i, tag := range settings.Tags(j.Prompt) {
		if expert := settings.ExpertOf(tag); expert != "" {
			experts[len(j.LoRAs)+i] = expert
		}
	}
	return experts
}

// expertFor gives a LoRA to the expert that the user has chosen, or else that its name says. Any other changes the whole
// model, which is "", unless some tag names an expert: then it changes the low-noise one, as in sd-cli.
func (p *Pipeline) expertFor(j *job, lora *weights.Set, chosen models.Expert, someAreChosen bool) (models.Expert, []models.Layer, error) {
	mixture, ok := p.model.(models.Mixture)
	if !ok || !p.spec.Has(models.Experts) {
		if chosen != "" {
			return "", nil, p.refuse(models.Experts)
		}
		return "", p.model.Layers(), nil
	}
	if expert := cmp.Or(chosen, mixture.ExpertOf(lora)); expert != "" || someAreChosen {
		expert = cmp.Or(expert, models.LowNoise)
		return expert, mixture.LayersOf(expert), nil
	}
	j.noticef("the name of %s does not say which expert it is for, so it changes both; <lora:|high_noise|NAME:1> or |low_noise| in the prompt picks one",
		filepath.Base(lora.Path))
	return "", p.model.Layers(), nil
}

// openExtra maps a LoRA or an upscaler, and notes that the job uses it.
func (p *Pipeline) openExtra(j *job, path string) (*weights.Set, error) {
	set, err := p.extras.Open(path)
	if err != nil {
		return nil, err
	}
	j.opened = append(j.opened, set)
	return set, nil
}
