// Package schedule gives the noise levels of a run: one for each step, falling from 1, and a final 0.
package schedule

import "math"

// Shifted bends a straight line by exp(shift), towards high noise, and stretches it so that the last step starts
// at terminal.
func Shifted(steps int, shift, terminal float64) []float64 {
	bent := func(i int) float64 {
		return math.Exp(shift) / (math.Exp(shift) + float64(steps)/float64(steps-i) - 1)
	}
	sigmas := make([]float64, steps+1)
	sigmas[0] = 1
	for i := 1; i < steps; i++ {
		sigmas[i] = 1 - (1-terminal)*(1-bent(i))/(1-bent(steps-1))
	}
	return sigmas
}

// Resampled follows a fixed schedule in another number of steps.
func Resampled(fixed []float64, steps int) []float64 {
	sigmas := make([]float64, steps+1)
	for i := range steps {
		at, fraction := math.Modf(float64(i*(len(fixed)-1)) / float64(steps))
		sigmas[i] = fixed[int(at)] + fraction*(fixed[int(at)+1]-fixed[int(at)])
	}
	return sigmas
}
