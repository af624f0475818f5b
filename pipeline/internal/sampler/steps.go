package sampler

import "math"

// detour reaches a sigma by stepping to the lower one `down`, and then taking keep·x + up·noise.
type detour struct{ down, keep, up float64 }

// ancestral replaces a part of the noise. Without flow this is DDIM's η (Song et al. 2021).
func ancestral(from, to, eta float64, flow bool) detour {
	if eta <= 0 || to >= from {
		return detour{down: to}
	}
	if !flow {
		up := to * min(1, eta*math.Sqrt(1-to*to/(from*from)))
		return detour{math.Sqrt(max(0, to*to-up*up)), 1, up}
	}
	down := to * (1 + (to/from-1)*min(1, eta))
	keep := (1 - to) / (1 - down)
	return detour{down, keep, math.Sqrt(max(0, to*to-down*down*keep*keep))}
}

// resample replaces all of the noise, as consistency models are trained to (Luo et al. 2023).
func resample(_, to, _ float64, flow bool) detour {
	if flow {
		return detour{0, 1 - to, to}
	}
	return detour{0, 1, to}
}

// leg is the part of a step that removes noise.
type leg struct{ from, to float64 }

// dpmWeight is DPM-Solver++(2M) (Lu et al. 2022), whose time is the log of signal over noise. After a flow's step
// from σ = 1, which is infinitely long, it is 0.
func dpmWeight(last, this leg, flow bool) float64 {
	length := func(l leg) float64 {
		if flow {
			return math.Log(l.from/l.to) + math.Log((1-l.to)/(1-l.from))
		}
		return math.Log(l.from / l.to)
	}
	return length(this) / (2 * length(last))
}

// resWeight is the second-order multistep exponential integrator of Zhang et al. (2023), whose time is -log σ.
func resWeight(last, this leg, _ bool) float64 {
	h := math.Log(this.from / this.to)
	phi1 := -math.Expm1(-h) / h
	return (1 - phi1) / (phi1 * math.Log(last.from/last.to))
}
