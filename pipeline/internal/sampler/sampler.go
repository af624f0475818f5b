// Package sampler walks latents down a schedule of noise levels.
package sampler

// Denoiser estimates the clean latents, one for each stream, from latents at a noise level. Its result is valid
// until it is called again.
type Denoiser func(step int, latents [][]float32, sigma float64) ([][]float32, error)

// Euler moves the latents in place, straight towards each estimate.
func Euler(latents [][]float32, sigmas []float64, denoise Denoiser) error {
	for step, sigma := range sigmas[:len(sigmas)-1] {
		clean, err := denoise(step, latents, sigma)
		if err != nil {
			return err
		}
		share := float32((sigma - sigmas[step+1]) / sigma)
		for s, latent := range latents {
			for i, v := range latent {
				latent[i] = v + share*(clean[s][i]-v)
			}
		}
	}
	return nil
}
