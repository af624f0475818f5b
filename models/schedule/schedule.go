// Package schedule gives the noise levels of a run: one for each step, falling, and a final 0.
package schedule

import "math"

// Shifted bends a straight line by exp(shift), towards high noise, and stretches it so that the last step starts
// at terminal. A terminal of 0 leaves out the stretch.
func Shifted(steps int, shift, terminal float64) []float64 {
	bent := func(i int) float64 {
		return math.Exp(shift) / (math.Exp(shift) + float64(steps)/float64(steps-i) - 1)
	}
	sigmas := make([]float64, steps+1)
	sigmas[0] = 1
	for i := 1; i < steps; i++ {
		if sigmas[i] = bent(i); terminal > 0 {
			sigmas[i] = 1 - (1-terminal)*(1-bent(i))/(1-bent(steps-1))
		}
	}
	return sigmas
}

// Resampled follows a fixed schedule in another number of steps.
func Resampled(fixed []float64, steps int) []float64 {
	sigmas := make([]float64, steps+1)
	for i := range steps {
		sigmas[i] = between(fixed, float64(i*(len(fixed)-1))/float64(steps))
	}
	return sigmas
}

// between reads a table at a fractional index.
func between(table []float64, index float64) float64 {
	at := int(index)
	return table[at] + (index-float64(at))*(table[min(at+1, len(table)-1)]-table[at])
}
