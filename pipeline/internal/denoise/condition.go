package denoise

import "github.com/reel/reel/models"

// Noised gives a condition's latent at the condition's Sigma.
func (item *Item) Noised(latent []float32, c models.Condition) []float32 {
	if c.Sigma == 0 {
		return latent
	}
	noised, _ := Permute(item.startNoise.Normal(len(latent)), []int{len(latent) / c.Tokens, c.Tokens}, []int{1, 0})
	for i, clean := range latent {
		noised[i] = (1-c.Sigma)*clean + c.Sigma*noised[i]
	}
	return noised
}
