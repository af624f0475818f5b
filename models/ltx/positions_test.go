package ltx

import (
	"slices"
	"testing"

	"github.com/reel/reel/models"
)

func TestAScaledControlVideoLiesOverTheVideo(t *testing.T) {
	size, scale := models.Size{Width: 128, Height: 64, Frames: 25, FPS: 1}, models.Control{Downscale: 2, TemporalScale: 2}
	seconds, y, x := videoPositions(size, []segment{{controlSize(size, scale), 0, scale}})
	const own = 4 * 2 * 4 // tokens
	// Its latent frames stand for frame 0, for 1 to 16 and for 17 to 32, and its two cells for 64x64 pixels each.
	if !slices.Equal(seconds[own:], []float32{0.5, 0.5, 9, 9, 25, 25}) || !slices.Equal(x[own:][:2], []float32{32, 96}) || y[own] != 32 {
		t.Errorf("its tokens are at %v s, %v across and %v down", seconds[own:], x[own:], y[own:])
	}
}
