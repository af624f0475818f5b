package h3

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

// linearSchedule has evenly spaced times, bent by each stream's shift.
const linearSchedule = "linear"

var (
	usualSize = models.Size{Width: 864, Height: 480, Frames: 124, FPS: fps}
	fullSize  = models.Size{Width: 1344, Height: 768, Frames: 124, FPS: fps}
)

func basePreset() models.Preset {
	return models.Preset{
		Name: "base", Size: usualSize, Steps: 20, Sampler: "res_multistep", Schedule: linearSchedule, Shift: 12,
		Video: models.Unguided, Audio: models.Unguided,
	}
}

var fewSteps = regexp.MustCompile(`turbo|distil|lightning|lightx2v`)

// turboPreset is the recipe of a distilled file with this title.
func turboPreset(title string) models.Preset {
	turbo := basePreset()
	turbo.Name, turbo.Sampler, turbo.Steps = "turbo", "euler", cmp.Or(models.StepsIn(title), 8)
	if strings.Contains(title, "768p") {
		turbo.Size, turbo.Shift = fullSize, 6
	}
	return turbo
}

// readPresets starts with turbo if a checkpoint's name says so, and with the maker's recipe for a diffusers folder.
func (m *model) readPresets(set *weights.Set) error {
	shifts := [2]float64{12, 3}
	for i, folder := range []string{"scheduler", "audio_scheduler"} {
		config := struct {
			Shift      *float64
			Stochastic bool `json:"stochastic_sampling"`
		}{Shift: &shifts[i]}
		if err := nn.ReadConfig(set.Text(folder+"/scheduler_config.json"), &config); err != nil {
			return fmt.Errorf("its %s/scheduler_config.json cannot be read (%w)", folder, err)
		}
		if config.Stochastic {
			return fmt.Errorf("its %s has stochastic_sampling; turn that off, and sample with lcm", folder)
		}
	}
	base, full := basePreset(), basePreset()
	full.Name, full.Size, full.Steps, full.Sampler = "full", fullSize, 49, "euler"
	base.Shift, full.Shift, m.audioShift = shifts[0], shifts[0], shifts[1]
	switch name := set.Name(); {
	case fewSteps.MatchString(name):
		m.presets = []models.Preset{turboPreset(name), base, full}
	case set.Text("scheduler/scheduler_config.json") != "":
		m.presets = []models.Preset{full, base, turboPreset("")}
	default:
		m.presets = []models.Preset{base, full, turboPreset("")}
	}
	return nn.CheckRange("schedule's shift", 0.01, 100, shifts[:]...)
}

func (m *model) Presets() []models.Preset { return m.presets }

func (m *model) IDLabel() string { return "" }

// PresetWith knows a turbo LoRA by its name.
func (m *model) PresetWith(lora *weights.Set) *models.Preset {
	titles := models.Titles(lora)
	if at := slices.IndexFunc(titles, fewSteps.MatchString); at >= 0 {
		return new(turboPreset(titles[at]))
	}
	return nil
}
