package qwenimage

import (
	"errors"
	"slices"
	"strings"

	"github.com/reel/reel/models/mmdit"
	"github.com/reel/reel/weights"
)

// shifting is the settings of diffusers' FlowMatchEulerDiscreteScheduler.
type shifting mmdit.Scheduler

var (
	usualShifting     = shifting{Dynamic: true, BaseTokens: 256, BaseMu: 0.5, MaxTokens: 8192, MaxMu: 0.9, Terminal: 0.02}
	lightningShifting = shifting{Shift: 3}
)

// readShifting gives a folder's settings, or else the makers'.
func readShifting(set *weights.Set) (shifting, error) {
	config := set.Text("scheduler/scheduler_config.json")
	if config == "" {
		return usualShifting, nil
	}
	s, err := mmdit.ReadScheduler(set, false)
	if err == nil && s.Dynamic && strings.Contains(config, `"linear"`) {
		err = errors.New("its scheduler's time_shift_type is linear, and reel has only the exponential one")
	}
	return shifting(s), err
}

// at gives the shift for an image of that many tokens.
func (s shifting) at(tokens int) float64 { return mmdit.Scheduler(s).ShiftAt(tokens) }

// apply shifts and stretches sigmas that end with 0.
func (s shifting) apply(sigmas []float64, tokens int) []float64 {
	shift, steps := s.at(tokens), len(sigmas)-1
	sigmas = slices.Clone(sigmas)
	for i, sigma := range sigmas {
		sigmas[i] = shift * sigma / (1 + (shift-1)*sigma)
	}
	if last := sigmas[steps-1]; s.Terminal > 0 && last < 1 {
		for i, sigma := range sigmas[:steps] {
			sigmas[i] = 1 - (1-sigma)*(1-s.Terminal)/(1-last)
		}
	}
	return sigmas
}
