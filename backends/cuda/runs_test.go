package cuda

import (
	"testing"

	"github.com/reel/reel/backends/internal/testplan"
)

func TestRunScalesOnEmulator(t *testing.T) {
	t.Run("sm80", func(t *testing.T) { testRunScales(t, emulate(t, rtx3090)) })
	t.Run("sm75", func(t *testing.T) { testRunScales(t, emulate(t, rtx2080Ti)) })
}

func testRunScales(t *testing.T, device Device) {
	device.sms = 2
	backend := open(t, device)
	width := 128
	if device.Major == 9 { // the least that Hopper's kernel takes
		width = 4096
	}
	testplan.RunsOfAnySize(t, backend, width, 6)
	testplan.FeedForwardInChunks(t, backend, max(width, 512))
	testplan.QuantizedTwice(t, backend, width)
	if device.KernelSets()[device.set].Name != "sm75" {
		testplan.SpansBeforeConvrot(t, backend)
	}
}
