package pipeline

import (
	"slices"

	"github.com/reel/reel/internal/fault"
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
func (p *Pipeline) openLoRAs(j *job, loras []LoRA) (all []lora.Change, err error) {
	if len(loras) > settings.MaxLoRAs {
		return nil, fault.Errorf(ErrRequest, "there are over %d LoRAs; use fewer", settings.MaxLoRAs)
	}
	notice := func(text string) { j.noticef("%s", text) }
	for _, l := range loras {
		weight := l.weight()
		if err := checkRange("the weight of a LoRA", &weight, -maxScale, maxScale); err != nil {
			return nil, err
		}
		set, err := p.openExtra(j, l.Path)
		if err != nil {
			return nil, fault.InFile(l.Path, err)
		}
		changes, err := p.files.MatchLoRA(p.model, set, float32(weight), notice)
		if err != nil {
			return nil, fault.InFile(l.Path, err)
		}
		if weight != 0 {
			all = append(all, changes...)
		}
	}
	return all, nil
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
