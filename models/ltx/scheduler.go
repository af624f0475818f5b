package ltx

import (
	"fmt"
	"math"

	"github.com/reel/reel/models"
	"github.com/reel/reel/nn"
	"github.com/reel/reel/weights"
)

const ancestral = "euler_a"

// schedulerConfig is a diffusers folder's. It is the zero value for any other model.
type schedulerConfig struct {
	Class      string  `json:"_class_name"`
	Stochastic bool    `json:"stochastic_sampling"`
	Eta        float64 `json:"eta"`
	// With Dynamic, the log of the shift is linear in the number of tokens, through these two points.
	Dynamic    bool    `json:"use_dynamic_shifting"`
	BaseShift  float64 `json:"base_shift"`
	MaxShift   float64 `json:"max_shift"`
	BaseTokens float64 `json:"base_image_seq_len"`
	MaxTokens  float64 `json:"max_image_seq_len"`
}

func (c *schedulerConfig) read(set *weights.Set) error {
	text := set.Text("scheduler/scheduler_config.json")
	if text == "" {
		return nil
	}
	*c = schedulerConfig{Eta: 1, BaseShift: 0.95, MaxShift: 2.05, BaseTokens: 1024, MaxTokens: 4096}
	if err := nn.ReadConfig(text, c); err != nil {
		return fmt.Errorf("its scheduler_config.json cannot be read (%w)", err)
	}
	if c.sampler() == "" {
		return fmt.Errorf("its scheduler is %q, where LTX has FlowMatchEulerDiscreteScheduler or LTXEulerAncestralRFScheduler", c.Class)
	}
	if err := nn.CheckRange("scheduler's eta", 0, 1, c.Eta); err != nil {
		return err
	}
	return nn.CheckRange("schedule's shift", 0.01, 100, c.shift())
}

func (c *schedulerConfig) sampler() string {
	switch {
	case c.Class == "LTXEulerAncestralRFScheduler":
		return ancestral
	case c.Class != "FlowMatchEulerDiscreteScheduler":
		return ""
	case c.Stochastic:
		return "lcm"
	}
	return "euler"
}

// shift is that for 4096 tokens, which the official pipeline takes at every size.
func (c *schedulerConfig) shift() float64 {
	return math.Exp(c.BaseShift + (c.MaxShift-c.BaseShift)*(4096-c.BaseTokens)/(c.MaxTokens-c.BaseTokens))
}

// variant follows diffusers' converter, which turns the shift off for distilled weights.
func (c *schedulerConfig) variant() string {
	switch {
	case c.Class == "":
		return ""
	case c.Dynamic:
		return dev
	}
	return distilled
}

func (c *schedulerConfig) apply(preset *models.Preset) {
	if c.Class != "" {
		preset.Sampler = c.sampler()
	}
	if c.Dynamic {
		preset.Shift = c.shift()
	}
}

// ancestralSeedOffset gives the seed of LTX-2.5's ancestral noise.
const ancestralSeedOffset = 10000

// setSamplers adjusts a recipe whose preset has ancestral steps. They are for the first stage only.
func (m *model) setSamplers(recipe *models.Recipe, params models.Params) {
	if params.Sampler != ancestral || params.Preset.Sampler != ancestral {
		return
	}
	for i := range recipe.Phases {
		phase := &recipe.Phases[i]
		if phase.Hires {
			phase.Sampler = "euler"
			continue
		}
		phase.SamplerSeedOffset = ancestralSeedOffset
		if m.scheduler.Class != "" {
			phase.Eta = &m.scheduler.Eta
		}
	}
}
