package zimage

// LatentFactor makes the model a models.Predictor: diffusers guides and normalizes Z-Image's velocity.
func (*model) LatentFactor(string, float64) float32 { return 1 }
