package schedule

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A spacing gives the level of step i of n, for a model that was trained on a rising table of levels.
type spacing struct {
	name  string
	level func(trained []float64, i, n float64) float64
}

// lcmLevels is the number of evenly spaced levels that consistency models are distilled on.
const lcmLevels = 50

// The settings named are those of diffusers' EulerDiscreteScheduler.
var spacings = []spacing{
	{"discrete", func(trained []float64, i, n float64) float64 { // timestep_spacing="linspace"
		return between(trained, float64(len(trained)-1)*(1-i/max(1, n-1)))
	}},
	{"karras", func(trained []float64, i, n float64) float64 { // use_karras_sigmas
		const rho = 7
		top := trained[len(trained)-1]
		return top * math.Pow(1+i/max(1, n-1)*(math.Pow(trained[0]/top, 1.0/rho)-1), rho)
	}},
	{"exponential", func(trained []float64, i, n float64) float64 { // use_exponential_sigmas
		top := trained[len(trained)-1]
		return top * math.Pow(trained[0]/top, i/max(1, n-1))
	}},
	{"sgm_uniform", func(trained []float64, i, n float64) float64 { // as in stable-diffusion.cpp
		return between(trained, float64(len(trained)-1)*(1-i/n))
	}},
	{"simple", func(trained []float64, i, n float64) float64 { // as in stable-diffusion.cpp
		return trained[len(trained)-1-int(i)*len(trained)/int(n)]
	}},
	{"lcm", func(trained []float64, i, n float64) float64 { // LCMScheduler
		return trained[(lcmLevels-int(i*(lcmLevels/n)))*len(trained)/lcmLevels-1]
	}},
	{"trailing", func(trained []float64, i, n float64) float64 { // timestep_spacing="trailing"
		// The stride has the rounding error of numpy.arange's, which decides the halves.
		size := float64(len(trained))
		stride := size - (size - size/n)
		return trained[int(math.RoundToEven(size-float64(i*stride)))-1]
	}},
	{"beta", func(trained []float64, i, n float64) float64 { // Lee et al. (2024), as in stable-diffusion.cpp
		timestep := float64(len(trained)-1) * betaQuantile(1-i/n)
		if n <= 100 { // with more steps, whole timesteps would repeat
			timestep = math.Round(timestep)
		}
		return between(trained, timestep)
	}},
}

// betaQuantile inverts the distribution function of Beta(0.6, 0.6), which is symmetric about a half.
func betaQuantile(p float64) float64 {
	if p > 0.5 {
		return 1 - betaQuantile(1-p)
	}
	const a = 0.6
	integral := func(x float64) (sum float64) { // of (t·(1-t))^(a-1) from 0 to x, as a power series
		term := math.Pow(x, a)
		for k := 0.0; k < 50; k++ {
			sum += term / (a + k)
			term *= x * (k + 1 - a) / (k + 1)
		}
		return sum
	}
	target := 2 * p * integral(0.5)
	x := 0.0
	for step := 0.5; step > 1e-12; step /= 2 {
		if x+step <= 0.5 && integral(x+step) <= target {
			x += step
		}
	}
	return x
}

// AYS is the name of Aligned's schedule, which only some models have.
const AYS = "ays"

// Aligned is Align Your Steps (Sabour et al. 2024): the falling sigmas that were optimized for a model, the last of
// them its lowest, interpolated in their logarithms.
func Aligned(optimized []float64, steps int) []float64 {
	logs := make([]float64, len(optimized))
	for i, sigma := range optimized {
		logs[i] = math.Log(sigma)
	}
	sigmas := Resampled(logs, steps)
	for i := range steps {
		sigmas[i] = math.Exp(sigmas[i])
	}
	return sigmas
}

// Names lists what Named knows.
func Names() (names []string) {
	for _, s := range spacings {
		names = append(names, s.name)
	}
	return names
}

// MaxSteps is the most steps that Named takes.
func MaxSteps(name string, trained []float64) int {
	if name == "lcm" {
		return lcmLevels
	}
	return len(trained)
}

// Named spaces steps over the rising levels that a model was trained on, from the highest down.
func Named(name string, trained []float64, steps int) ([]float64, error) {
	at := slices.Index(Names(), name)
	if at < 0 {
		return nil, fmt.Errorf("there is no schedule %q; use one of %s", name, strings.Join(Names(), ", "))
	}
	most := MaxSteps(name, trained)
	if steps < 1 || steps > most {
		return nil, fmt.Errorf("the %s schedule takes from 1 to %d steps, not %d", name, most, steps)
	}
	sigmas := make([]float64, steps+1)
	for i := range steps {
		sigmas[i] = spacings[at].level(trained, float64(i), float64(steps))
	}
	return sigmas, nil
}

// FlowTable stands for the trained levels of a flow model: a line of 1000 up to 1, bent towards high noise.
// The shift is a factor, the exponential of Shifted's.
func FlowTable(shift float64) []float64 {
	table := make([]float64, 1000)
	for i := range table {
		table[i] = shift / (shift + float64(len(table)-1-i)/float64(i+1))
	}
	return table
}
