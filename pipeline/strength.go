package pipeline

import (
	"github.com/reel/reel/models/schedule"
)

// img2imgSigmas is the part of the request's schedule that its strength leaves.
func (j *job) img2imgSigmas(whole []float64) (sigmas []float64, firstStep float64) {
	return j.sigmaTable().Tail(whole, float64(j.Steps)**j.Strength)
}

// hiresSigmas has that many steps, which cover the last fraction, strength, of the request's kind of schedule.
func (j *job) hiresSigmas(steps int, strength float64) ([]float64, error) {
	table := j.sigmaTable()
	longest := min(schedule.MaxSteps(j.scheduleName(), table), maxSteps)
	return table.Refine(j.scheduled, steps, longest, strength)
}
