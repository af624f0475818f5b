package vulkan

import (
	"testing"

	"github.com/reel/reel/backends/internal/testplan"
	"github.com/reel/reel/ggml/compiler"
	"github.com/reel/reel/internal/testenv"
)

func TestRunScales(t *testing.T) {
	for _, device := range devices(t) {
		for _, set := range device.kernelSets() {
			if set.Int8 == nil || set.Name == "coopmat2" { // which keeps the passes
				continue
			}
			t.Run(set.Name, func(t *testing.T) {
				testenv.LongOnSoftware(t, device.Description())
				backend := withSMs(openSet(t, device, set), 2)
				runProbesIn(t, compiler.Int8, backend, "feed-forward", "attention and its projection", "heads of 64 and their projection")
				testplan.RunsOfAnySize(t, backend, 19, 456) // in three plans
				testplan.FeedForwardInChunks(t, backend)
				testplan.QuantizedTwice(t, backend)
				if set.Matrix != nil && set.Matrix.Attention != nil {
					testplan.SpansBeforeConvrot(t, backend)
					testplan.JointAttention(t, backend)
				}
				t.Run("Intel's tiles", func(t *testing.T) {
					testplan.RunsOfAnySize(t, withSMs(openSet(t, device, set.tiledLike(t, "Arc B580")), 2), 19, 456)
				})
			})
		}
	}
}
