package schedule

import (
	"math"
	"slices"
)

// minSigma stands for a sigma of 0 at the start of a step, which samplers divide by.
const minSigma = 1e-6

// Table is the sigma of each training timestep, rising. Schedules are interpolated in timesteps: halfway to Stable
// Diffusion's highest sigma, 14.6, lies a sigma that leaves almost nothing of an image.
type Table []float64

// timestep is fractional, and counts from 0 for no noise to len(t) for the highest sigma.
func (t Table) timestep(sigma float64) float64 {
	above, _ := slices.BinarySearch(t, sigma)
	if above == len(t) {
		return float64(len(t))
	}
	low := 0.0
	if above > 0 {
		low = t[above-1]
	}
	return float64(above) + (sigma-low)/(t[above]-low)
}

// lerp gives the sigma whose timestep is a fraction of the way from that of a to that of b.
func (t Table) lerp(a, b, fraction float64) float64 {
	from, to := t.timestep(a), t.timestep(b)
	timestep := from + fraction*(to-from)
	if timestep < 1 {
		return timestep * t[0]
	}
	return between(t, timestep-1)
}

// Snap removes the rounding error of a product such as 0.7·10 that is meant to be whole.
func Snap(x float64) float64 {
	if whole := math.Round(x); math.Abs(x-whole) < 1e-6 {
		return whole
	}
	return x
}

// Tail is the end of a schedule, for img2img. If the number of steps is not whole, the first step is the last part of
// one of the schedule's, and firstStep is that fraction. Otherwise it is 1.
func (t Table) Tail(sigmas []float64, steps float64) (tail []float64, firstStep float64) {
	steps = Snap(steps)
	count := max(int(math.Ceil(steps)), 1)
	tail = slices.Clone(sigmas[len(sigmas)-1-count:])
	firstStep = steps - float64(count-1)
	if firstStep < 1 {
		tail[0] = max(t.lerp(tail[1], tail[0], firstStep), minSigma)
	}
	return tail, firstStep
}

// Refine gives that many steps, which cover the last fraction, strength, of a longer schedule. whole makes a schedule
// of up to maxSteps. If steps/strength is not whole, the result lies between those of the two nearest lengths.
func (t Table) Refine(whole func(steps int) ([]float64, error), steps, maxSteps int, strength float64) ([]float64, error) {
	steps = min(steps, maxSteps)
	length := Snap(float64(steps) / strength)
	longest := maxSteps
	if steps == 1 { // many schedules have the same last step at every length
		longest = 1
	}
	tailOf := func(length int) ([]float64, error) {
		sigmas, err := whole(length)
		if err != nil {
			return nil, err
		}
		return sigmas[length-steps:], nil
	}
	// The result lies between two schedules, each of which is exact at one strength. The one for strength 0 is all zeros.
	n := min(int(length), longest)
	upper, err := tailOf(n)
	if err != nil || float64(n) == length {
		return upper, err
	}
	lower, lowerStrength := make([]float64, steps+1), 0.0
	if n < longest {
		lowerStrength = float64(steps) / float64(n+1)
		lower, err = tailOf(n + 1)
		if err != nil {
			return nil, err
		}
	}
	fraction := (strength - lowerStrength) / (float64(steps)/float64(n) - lowerStrength)
	sigmas := make([]float64, steps+1)
	for i := range steps {
		sigmas[i] = t.lerp(lower[i], upper[i], fraction)
	}
	return sigmas, nil
}
