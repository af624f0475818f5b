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

// signal is α, of x = α·x0 + σ·noise.
func signal(sigma float64, flow bool) float64 {
	if flow {
		return 1 - sigma
	}
	return 1
}

// noiseRatio is σ/α, which for a flow is infinite at σ = 1.
func noiseRatio(sigma float64, flow bool) float64 { return sigma / signal(sigma, flow) }

// sigmaOf is the inverse of noiseRatio.
func sigmaOf(ratio float64, flow bool) float64 {
	if flow {
		return 1 / (1 + 1/ratio)
	}
	return ratio
}

// keeping is the detour that keeps a fraction of the noise's amplitude. kept gets the step's two noise ratios.
func keeping(from, to float64, flow bool, kept func(from, to float64) float64) detour {
	if to >= from {
		return detour{down: to}
	}
	fraction := kept(noiseRatio(from, flow), noiseRatio(to, flow))
	if fraction == 1 {
		return detour{down: to}
	}
	down := sigmaOf(fraction*noiseRatio(to, flow), flow)
	return detour{down, signal(to, flow) / signal(down, flow), to * math.Sqrt(1-fraction*fraction)}
}

// ddim is DDIM's η on the noise ratio, and so differs from ancestral only for a flow.
func ddim(from, to, eta float64, flow bool) detour {
	return keeping(from, to, flow, func(from, to float64) float64 {
		return math.Sqrt(max(0, 1-eta*eta*(1-to*to/(from*from))))
	})
}

// dpmSDE is the noise of SDE-DPM-Solver++ (Lu et al. 2022).
func dpmSDE(from, to, eta float64, flow bool) detour {
	return keeping(from, to, flow, func(from, to float64) float64 { return math.Pow(to/from, eta) })
}

// erScale is φ(x)/x, for the noise scale function that Cui et al. (2023) chose for ER-SDE-Solver.
func erScale(ratio float64) float64 { return math.Exp(math.Pow(ratio, 0.3)) + 10 }

func erSDE(from, to, _ float64, flow bool) detour {
	return keeping(from, to, flow, func(from, to float64) float64 { return erScale(to) / erScale(from) })
}

// erWeights has the second- and third-order terms of ER-SDE-Solver, in units of the signal. x0 is expanded in the noise
// ratio, with finite differences for its derivatives.
func erWeights(sigmas []float64, flow bool) (newer, older float64) {
	const points = 200 // of a left Riemann sum, as in other programs
	back := func(steps int) float64 { return noiseRatio(sigmas[len(sigmas)-1-steps], flow) }
	to, from, last := back(0), back(1), back(2)
	width := (from - to) / points
	first, second := to-from, (to-from)*(to-from)/2 // the weights of x0's two derivatives
	for i := range points {
		at := to + float64(i)*width
		area := width * to * erScale(to) / (at * erScale(at))
		first += area
		second += area * (at - from)
	}
	if len(sigmas) == 3 {
		return first / (from - last), 0
	}
	second /= (from - back(3)) / 2
	return (first + second) / (from - last), -second / (last - back(3))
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

// uniPCWeights is the corrector of UniPC (Zhao et al. 2023) with B(h) = e^h - 1, for the step between the last two
// sigmas. Its predictor is DPM-Solver++(2M), so this gives what to add to that step's result: the weights of the last
// two changes of x0, the newer first.
func uniPCWeights(sigmas []float64, flow bool) (newer, older float64) {
	n := len(sigmas)
	length := func(end int) float64 {
		return math.Log(noiseRatio(sigmas[end-1], flow) / noiseRatio(sigmas[end], flow))
	}
	fraction := 1 - sigmas[n-1]/sigmas[n-2]
	if n == 2 {
		return fraction / 2, 0
	}
	h := length(n - 1)
	r, b := length(n-2)/h, math.Expm1(-h)
	phi := -b/h - 1
	first, second := phi/b, (-2*phi/h-1)/b
	rho := (first - second) / (1 + r)
	return fraction * (first - rho), fraction * (rho - 0.5) / r
}

// resWeight is the second-order multistep exponential integrator of Zhang et al. (2023), whose time is -log σ.
func resWeight(last, this leg, _ bool) float64 {
	h := math.Log(this.from / this.to)
	phi1 := -math.Expm1(-h) / h
	return (1 - phi1) / (phi1 * math.Log(last.from/last.to))
}

// heunProbe averages the slopes at the two ends of an Euler step.
func heunProbe(this leg, _ bool) (sigma, weight float64) {
	return this.to, (this.from - this.to) / (2 * this.to)
}

// dpmProbe is DPM-Solver++(2S), which takes the whole step with the estimate halfway in the log of the noise ratio.
// For a flow's step from σ = 1 that is the start itself.
func dpmProbe(this leg, flow bool) (sigma, weight float64) {
	sigma = sigmaOf(math.Sqrt(noiseRatio(this.from, flow)*noiseRatio(this.to, flow)), flow)
	if sigma >= this.from {
		return this.from, 0
	}
	return sigma, 1 - this.to/this.from
}

// resProbe is the second-order single-step method of Zhang et al. (2023), with its probe halfway in -log σ.
func resProbe(this leg, _ bool) (sigma, weight float64) {
	h := math.Log(this.from / this.to)
	phi1 := -math.Expm1(-h) / h
	return math.Sqrt(this.from * this.to), 2 * (1 - phi1)
}
