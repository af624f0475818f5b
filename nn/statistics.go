package nn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/reel/reel/ggml"
)

// LatentStatistics returns the mean and the standard deviation [channels] of a VAE's latents: the file's tensors, or
// the config's lists if those are nil.
func LatentStatistics(channels int, mean, std *ggml.Tensor, listedMean, listedStd []float32) (_, _ *ggml.Tensor, err error) {
	switch {
	case mean != nil && std != nil && mean.Len() == channels && std.Len() == channels:
		return mean.Reshape(channels), std.Reshape(channels), nil
	case mean != nil || std != nil || len(listedMean) != channels || len(listedStd) != channels:
		return nil, nil, fmt.Errorf("its VAE lacks a latents_mean and a latents_std for its %d channels", channels)
	}
	err = cmp.Or(CheckRange("latents_mean", -1e3, 1e3, listedMean...), CheckRange("latents_std", 1e-6, 1e3, listedStd...))
	return ggml.Const(slices.Clone(listedMean), channels), ggml.Const(slices.Clone(listedStd), channels), err
}
