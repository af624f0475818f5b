package pipeline

import (
	"math"
	"strconv"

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

// upgradeStrengths changes the flags of version 1 settings so that they give the sigmas that they gave then.
// That version rounded the strength of img2img, and that of hires, to a step.
func upgradeStrengths(flags map[string][]string) {
	number := func(name string, otherwise float64) float64 {
		if len(flags[name]) != 1 {
			return otherwise
		}
		value, err := strconv.ParseFloat(flags[name][0], 64)
		if err != nil {
			return math.NaN() // which fails the range checks below
		}
		return value
	}
	set := func(name string, value float64) { flags[name] = []string{strconv.FormatFloat(value, 'f', -1, 64)} }
	imageModel := flags["stg-scale"] == nil

	steps, strength := number("steps", 0), number("strength", 1)
	if imageModel && flags["init-img"] != nil && flags["sigmas"] == nil && steps >= 1 && strength >= 0 && strength < 1 {
		ran := max(math.Floor(steps*strength), 1)
		set("strength", min(ran/steps, 1-1e-9)) // at exactly 1, inpainting starts from noise alone
	}

	// A video model without a strength may have run its distilled second stage, which has not changed.
	if flags["hires"] == nil || flags["hires-sigmas"] != nil || (!imageModel && flags["hires-denoising-strength"] == nil) {
		return
	}
	steps, strength = number("hires-steps", steps), number("hires-denoising-strength", 0.7)
	if steps >= 1 && steps <= maxSteps && strength >= 0.01 && strength <= 1 {
		whole := min(int(float32(steps)/float32(strength)), maxSteps)
		ran := min(int(float32(whole)*float32(strength))+1, whole)
		set("hires-steps", float64(ran))
		set("hires-denoising-strength", float64(ran)/float64(whole))
	}
}
