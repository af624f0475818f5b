package zimage

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

// baseName fits the base model's files, whose names say so, or have nothing but a type after "Z-Image".
var baseName = regexp.MustCompile(`(^|[^a-z])base([^a-z]|$)|(^|--| )z[-_ ]?image([-_. ](b?fp?\d|i?q\d|ud-|gguf|safetensors)|$)`)

// presets goes by a folder's schedule, or else by the file's name, since nothing in the weights tells Turbo from
// the base model. Most fine-tunes are of Turbo.
func presets(set *weights.Set) ([]models.Preset, error) {
	turbo := models.Preset{Name: "turbo", Size: usualSize, Steps: 8, Sampler: "euler", Schedule: "simple", Shift: 3, Video: models.Unguided}
	base := turbo
	base.Name, base.Steps, base.Shift, base.Video.CFG = "base", 28, 6, 5

	var scheduler struct{ Shift float64 }
	if err := nn.ReadConfig(set.Text("scheduler/scheduler_config.json"), &scheduler); err != nil {
		return nil, fmt.Errorf("its scheduler_config.json cannot be read (%w)", err)
	}
	name := set.Name()
	both := []models.Preset{turbo, base}
	if scheduler.Shift == base.Shift || (scheduler.Shift == 0 && baseName.MatchString(name) && !strings.Contains(name, "turbo")) {
		slices.Reverse(both)
	}
	both[0].Shift = cmp.Or(scheduler.Shift, both[0].Shift)
	return both, nn.CheckRange("schedule's shift", 0.01, 100, both[0].Shift)
}

func (m *model) Presets() []models.Preset { return m.presets }

func (m *model) IDLabel() string { return m.presets[0].Name }

func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	return models.DistilledBy(lora, m.presets, "turbo")
}
