package pipeline

import (
	"cmp"

	"github.com/reel/reel/assets"
	"github.com/reel/reel/models"
)

func (p *Pipeline) resolvePreset(j *job) (err error) {
	presets, names := map[string]models.Preset{}, []string{}
	for _, preset := range p.model.Presets() {
		presets[preset.Name], names = preset, append(names, preset.Name)
	}
	j.Preset, err = choice("preset", cmp.Or(j.Preset, names[0]), names)
	if j.preset = presets[j.Preset]; p.files.demo {
		j.preset.Size.Width, j.preset.Size.Height, j.preset.Size.Frames = assets.DemoSide, assets.DemoSide, assets.DemoFrames
	}
	return err
}
