package models

// Predictor is a Model whose reference implementation rescales guidance on the network's prediction, such as the noise
// or the velocity. Guidance of any other model is rescaled on x0.
type Predictor interface {
	// LatentFactor is the a of x0 = a·latent + b·prediction.
	LatentFactor(preset string, sigma float64) float32
}
