package vulkan

import (
	"strings"
	"testing"

	"github.com/reel/reel/backends/gpu"
	"github.com/reel/reel/shaders"
)

func TestWavesKeepEachStreamsOrderAndItsWaits(t *testing.T) {
	// Capitals are on the main stream.
	var batch []gpu.Launch
	for _, name := range "ABabcCDdeE" {
		batch = append(batch, gpu.Launch{Kernel: &shaders.Kernel{Name: string(name)}, Side: name >= 'a'})
	}
	batch[5].After = new(4) // C needs c
	batch[7].After = new(6) // d needs D
	var got []string
	for _, wave := range inWaves(batch) {
		names := ""
		for _, launch := range wave {
			names += launch.Kernel.Name
		}
		got = append(got, names)
	}
	if want := "aA bB c C D dE e"; strings.Join(got, " ") != want {
		t.Errorf("got %q, not %q", got, want)
	}
}
