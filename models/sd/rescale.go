package sd

// LatentFactor makes the model a models.Predictor: diffusers rescales the UNet's output, whichever kind that is.
func (m *model) LatentFactor(preset string, sigma float64) float32 {
	level := m.Level(preset, sigma)
	return level[len(level)-2]
}
